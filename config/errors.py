"""Errors, split by who must act. Abstaining is a result, never one of these."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

MAX_PROBLEMS = 10
MAX_PLACE_CHARS = 200


class CragwayError(Exception):
    """A failure whose message is fit to show to a user."""

    code = "error"


class InvalidInputError(CragwayError):
    """The caller must change the request, the arguments or a file."""

    code = "invalid_input"


class UnknownKnowledgeBaseError(InvalidInputError):
    code = "unknown_knowledge_base"

    @classmethod
    def named(cls, name: str) -> Self:
        """The same for one that is absent and one that the caller may not use."""
        return cls(
            f"there is no knowledge base {name!r}; `cragway kb list` shows them, "
            f"and `cragway ingest {name} PATH` creates one"
        )


class ConfigurationError(CragwayError):
    """The operator must change a setting, a policy or an index."""

    code = "misconfigured"


class OtherEmbedderError(ConfigurationError):
    """An index holds the vectors of another embedder than the one in use."""


class OutageError(CragwayError):
    """Something that Cragway depends on failed. The same request may work later."""

    code = "unavailable"


def describe(problems: Iterable[Mapping[str, Any]]) -> str:
    """Pydantic's list of problems as one line, without the values, which may be private."""
    parts: list[str] = []
    for problem in problems:
        if len(parts) == MAX_PROBLEMS:
            parts.append("and more")
            break
        where = ".".join(map(str, problem["loc"]))[:MAX_PLACE_CHARS]
        what = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            what = "unknown key"
        parts.append(f"{where}: {what}" if where else what)
    return "; ".join(parts)
