"""The policy schema, and how layers of it merge."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from cragway.config.errors import InvalidInputError, describe
from cragway.config.files import parse_yaml

Route = Literal["direct", "single", "multi"]
Probability = Annotated[float, Field(ge=0, le=1)]
Layer = dict[str, Any]
"""What one policy file or key sets, by dotted path."""

BUILT_IN = "built-in"
RETRIEVING: tuple[Route, ...] = ("single", "multi")


def _domain(text: str) -> str:
    name = text.strip().lower().removeprefix("*.").strip(".")
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
        raise ValueError("give a bare domain, such as example.com")
    return name.encode("idna").decode()


Domain = Annotated[str, AfterValidator(_domain)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Thresholds(_Part):
    correct: Probability = Field(0.7, description="At or above this confidence: correct.")
    incorrect: Probability = Field(0.3, description="Below this confidence: incorrect.")


class RouteThresholds(_Part):
    correct: Probability | None = None
    incorrect: Probability | None = None


class DirectRoute(_Part):
    enabled: bool = True


class Tuned(RouteThresholds):
    """What `cragway tune` chose. It speaks only for a threshold that still has that value."""

    evaluator: str | None = Field(None, max_length=200)


class SingleRoute(_Part):
    thresholds: RouteThresholds = RouteThresholds()
    tuned: Tuned = Tuned()


class MultiRoute(SingleRoute):
    enabled: bool = True
    max_hops: int = Field(3, ge=1, le=6)


class Routes(_Part):
    direct: DirectRoute = DirectRoute()
    single: SingleRoute = SingleRoute()
    multi: MultiRoute = MultiRoute()


class Web(_Part):
    mode: Literal["never", "when_incorrect", "when_unsure"] = "never"
    allow_domains: list[Domain] = []
    deny_domains: list[Domain] = []
    blocked_terms: list[Annotated[str, Field(pattern=r"\S")]] = []


class Judge(_Part):
    mode: Literal["never", "when_unsure", "always"] = "when_unsure"
    criteria: str = Field("", max_length=2000)


class Log(_Part):
    text: bool = Field(True, description="Keep questions and evidence in the decision log.")


class Policy(_Part):
    """How one knowledge base is answered. A key that is left out is inherited."""

    format: Literal[1] = 1
    thresholds: Thresholds = Thresholds()
    routes: Routes = Routes()
    max_rewrites: int = Field(1, ge=0, le=5)
    refine: bool = Field(True, description="Give only the useful strips of a passage as evidence.")
    web: Web = Web()
    judge: Judge = Judge()
    log: Log = Log()
    abstain_message: str | None = Field(None, max_length=2000)

    def thresholds_for(self, *routes: Route) -> Thresholds:
        """The strictest of the routes' thresholds: an escalated question has taken two."""
        own = [getattr(self.routes, route).thresholds for route in routes]
        correct, incorrect = (
            max(base if (value := getattr(t, name)) is None else value for t in own)
            for name, base in self.thresholds
        )
        return Thresholds(correct=correct, incorrect=incorrect)

    def tuned_with(self) -> set[str]:
        """The evaluators whose confidences its thresholds were chosen for."""
        routes = (self.routes.single, self.routes.multi)
        return {route.tuned.evaluator for route in routes if route.tuned.evaluator}

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        routes = {f" on the {route} route": self.thresholds_for(route) for route in RETRIEVING}
        for where, pair in ({"": self.thresholds} | routes).items():
            if pair.incorrect > pair.correct:
                raise ValueError(
                    f"thresholds.incorrect ({pair.incorrect}) is above "
                    f"thresholds.correct ({pair.correct}){where}"
                )
        return self


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nest(layer: Layer) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for path, value in layer.items():
        *parents, leaf = path.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    return tree


DEFAULTS: Layer = dict(flatten(Policy().model_dump()))


def parse_layer(text: str) -> Layer:
    return checked(as_layer(parse_yaml(text)))


def as_layer(tree: Any) -> Layer:
    """Whatever it sets, known or not."""
    if not isinstance(tree, dict | None):
        raise InvalidInputError("a policy is a mapping, such as `thresholds: {correct: 0.8}`")
    layer: Layer = {}
    for path, value in flatten(tree or {}):
        if path in layer:
            raise InvalidInputError(f"the key {path!r} is given twice")
        layer[path] = value
    return layer


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Policy.model_json_schema()


def checked(layer: Layer) -> Layer:
    """Refuse unknown paths, and drop sections that were left empty."""
    for path, value in layer.items():
        inner = [known for known in DEFAULTS if known.startswith(f"{path}.")]
        if inner and value not in (None, {}):
            raise InvalidInputError(f"{path} is a section; set a key in it, such as {inner[0]}")
        if not inner and path not in DEFAULTS:
            from difflib import get_close_matches

            hint = "".join(
                f"; did you mean {near}?" for near in get_close_matches(path, DEFAULTS, 1)
            )
            raise InvalidInputError(f"unknown key {path}{hint}")
    return {path: value for path, value in layer.items() if path in DEFAULTS}


def merge(layers: Sequence[tuple[str, Layer]]) -> tuple[Policy, dict[str, str]]:
    """The policy from named layers, lowest first, and the layer that each value came from."""
    values, origins = dict(DEFAULTS), dict.fromkeys(DEFAULTS, BUILT_IN)
    for name, layer in layers:
        # A layer's own thresholds outrank the per-route ones that it would inherit.
        cleared = {
            f"routes.{route}.{path}": None
            for route in RETRIEVING
            for path in layer
            if path.startswith("thresholds.")
        }
        for path, value in (cleared | layer).items():
            if path in layer or values[path] is not None:
                values[path], origins[path] = value, name
    try:
        policy = Policy.model_validate(nest(values))
    except ValidationError as error:
        raise InvalidInputError(describe(error.errors())) from None
    if stale := {path: None for path in _outdated(values) if values[path] is not None}:
        policy = Policy.model_validate(nest(values | stale))
    return policy, origins


def _outdated(values: Layer) -> Iterator[str]:
    """The records of tuning that no longer hold, however a threshold came to change."""
    for route in (f"routes.{name}" for name in RETRIEVING):
        gone = [
            f"{route}.tuned.{name}"
            for name in ("correct", "incorrect")
            if (tuned := values[f"{route}.tuned.{name}"]) is None
            or tuned != values[f"{route}.thresholds.{name}"]
        ]
        yield from [*gone, f"{route}.tuned.evaluator"] if len(gone) == 2 else gone
