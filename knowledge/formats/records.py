"""JSON Lines."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from cragway.config.errors import InvalidInputError
from cragway.config.files import decode

_FORM = "JSON Lines has one whole object on each line, and nothing else"


def records(data: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with its line number."""
    for number, line in enumerate(decode(data).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = from_json(line, allow_inf_nan=True)
        except ValueError as error:
            cause = str(error).replace("recursion limit exceeded", "nested too deeply")
            raise InvalidInputError(f"line {number} is not JSON: {cause}; {_FORM}") from None
        if not isinstance(record, dict):
            raise InvalidInputError(f"line {number} is not a JSON object; {_FORM}")
        yield number, record
