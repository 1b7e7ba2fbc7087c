"""Metadata filters as cluster queries. They pass exactly what `Condition.matches` passes."""

import hashlib
import math
import re
import struct
from collections.abc import Sequence

from cragway.config.errors import InvalidInputError
from cragway.knowledge.filters import SEPARATOR, Condition, Filter, as_number, tag
from cragway.knowledge.vectors import Json

MAX_PATTERNS = 256  # Each is a clause, and the words of a search may take 512 of Lucene's 1,024.
MAX_PATTERN_CHARS = 200  # Lucene refuses to compile much longer ones.
NOTHING: Json = {"match_none": {}}

_WILDCARDS = {"contains": "{}*{}*", "starts_with": "{}{}*", "ends_with": "{}*{}", "exists": "{}*"}
_BOUNDS = {"<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


def numbers(tags: Sequence[str]) -> list[str]:
    """The tags that hold numbers or dates, spelt so that they sort by value within each key."""
    parts = (text.partition(SEPARATOR) for text in tags)
    valued = ((key + SEPARATOR, as_number(value)) for key, _, value in parts)
    return [_sortable(prefix, number) for prefix, number in valued if not math.isnan(number)]


def _sortable(prefix: str, number: float) -> str:
    [bits] = struct.unpack(">Q", struct.pack(">d", number + 0.0))  # Adding 0 turns -0 into 0.
    ordered = bits ^ (2**64 - 1 if number < 0 else 2**63)
    key = hashlib.blake2b(prefix.encode(errors="replace"), digest_size=8).hexdigest()
    return f"{key}{ordered:016x}"


def combine(wanted: Filter, queries: Sequence[Json]) -> Json:
    """`queries` holds what meets each condition, before any negation."""
    clauses = [
        {"bool": {"must_not": [query]}} if condition.negated else query
        for condition, query in zip(wanted.conditions, queries, strict=True)
    ]
    return {"bool": {"filter": clauses}} if wanted.match == "all" else _any(clauses)


def passing(wanted: Filter) -> Json:
    if sum(len(c.wanted) for c in wanted.conditions if c.operator != "is") > MAX_PATTERNS:
        raise InvalidInputError(
            f"a filter on a cluster may hold {MAX_PATTERNS} values, beside those of `is`"
        )
    return combine(wanted, [_meeting(condition) for condition in wanted.conditions])


def _meeting(condition: Condition) -> Json:
    prefix = tag(condition.key, "")
    if condition.operator == "is":
        return {"terms": {"tag": [prefix + value for value in condition.wanted]}}
    if bound := _BOUNDS.get(condition.operator):
        far = ("gte", -math.inf) if bound.startswith("l") else ("lte", math.inf)
        limits = (n for n in map(as_number, condition.wanted) if not math.isnan(n))
        ranges = ({end: _sortable(prefix, n) for end, n in (far, (bound, at))} for at in limits)
        return _any([{"range": {"number": ends}} for ends in ranges])
    values = [""] if condition.operator == "exists" else condition.wanted
    if any(len(prefix + value) > MAX_PATTERN_CHARS for value in values):
        raise InvalidInputError(
            f"on a cluster, a key and value for `{condition.operator}` may have "
            f"{MAX_PATTERN_CHARS} characters together"
        )
    patterns = (_WILDCARDS[condition.operator].format(_text(prefix), _text(v)) for v in values)
    return _any([{"wildcard": {"tag": {"value": pattern}}} for pattern in patterns])


def _text(literal: str) -> str:
    return re.sub(r"[\\*?]", r"\\\g<0>", literal)


def _any(queries: Sequence[Json]) -> Json:
    return {"bool": {"should": queries, "minimum_should_match": 1}} if queries else NOTHING
