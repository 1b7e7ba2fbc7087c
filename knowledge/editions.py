"""Telling which version of a document is in force."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import PurePosixPath
from typing import Any

from cragway.knowledge.documents import Passage
from cragway.knowledge.formats.tables import cells

HEAD_CHARS = 600  # A document states its own status near the top.


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = _pattern(r"(?<![\d£$€¥￥])(?:19|20)\d\d(?![\d元])")
_DATES = [
    _pattern(r"(?P<year>\d{4})\s*[-/.年]\s*(?P<month>\d\d?)(?:\s*[-/.月]\s*(?P<day>\d\d?))?(?!\d)"),
    _pattern(rf"{_MONTH}\s+(?P<day>\d\d?)(?:st|nd|rd|th)?,?\s+(?P<year>\d{{4}})"),
    _pattern(rf"(?:(?P<day>\d\d?)(?:st|nd|rd|th)?[\s-]+)?{_MONTH},?[\s-]+(?P<year>\d{{4}})"),
    _pattern(
        f"(?P<year>{_YEAR.pattern})"
    ),  # 01/02/2024 has no sure month, so only its year counts.
]
_EFFECTIVE = _pattern(
    r"(?:^|[.|;]\s*|\bthis \w+ (?:is |takes |comes )?)"
    r"(?:effective|effect|in force|into force|valid from|applies from)(?: date| from| on| as of)?"
    r"\W{1,3}([^\n|;]{4,24})"
    r"|(?:生效|施行|实施|执行)(?:日期|时间)\W{1,3}([^\n|｜；]{4,16})"
    r"|自?(\d{4}年[^\n，。]{0,10})起?(?:正式|开始)?(?:生效|施行|实施|执行)"
)
_ENDED = r"(?:superseded|obsolete|withdrawn|archived|retired|deprecated|expired|repealed|replaced)"
_ENDED_ZH = "已?(?:废止|作废|失效|过期|停用|归档)"
_SELF = r"\bthis (?:version|edition|document|policy|page|procedure|guide|handbook|manual)"
_SELF_ZH = "本(?:版本?|办法|制度|规定|文件|文档|手册|规程|细则)"
_STATUS_ENDED = _pattern(f"{_ENDED}|{_ENDED_ZH}")
_HEAD_ENDED = _pattern(
    rf"(?:^|\n|[|｜]\s*)(?:status|状态)\s*[:：]\s*(?:{_ENDED}|{_ENDED_ZH})(?!.*\n(?:status|状态))"
    rf"|{_SELF} (?:is|was|has been) (?:now )?(?:{_ENDED}|no longer in force)(?! (?:when|if|each))"
    rf"|(?:^|\n)superseded(?: by|[:.\n])"
    rf"|{_SELF_ZH}已(?:于[^，。]{{4,14}}|经)?(?:{_ENDED_ZH}|被.{{0,30}}[取替]代)"
)
_TITLE_ENDED = _pattern(
    rf"[(\[（【]\s*(?:superseded|obsolete|withdrawn|archived|{_ENDED_ZH})\s*[)\]）】]"
)
_REPLACES = _pattern(
    rf"(?:{_SELF}|(?:^|[.\n|])\s*(?:it)?) ?(?:supersedes|replaces):? ([^\n]+?)(?:\.\s|\.?$|\n)"
    r"|(?:取代|替代|代替)\s*《([^》]+)》|《([^》]+)》[^，。]{0,12}(?:同时|即行)(?:废止|作废)"
)
_PARTLY = _pattern(r"\b(?:section|clause|paragraph|part|chapter|appendix|table)s?\b")
_VERSION = _pattern(
    r"(?:(?<![a-z])(?:version|revision|rev|v)|版本号?|第(?=\d+版))[ .:：]{0,2}(\d+(?:\.\d+)*)"
)
_RULE_BOOK = _pattern(
    r"\b(?:policy|handbook|procedures?|guidelines?|rules|terms|price ?list|rates)\b"
    "|办法|制度|规定|守则|细则|规程|员工手册|价目"
)
_MARKS = _pattern(
    rf"{_VERSION.pattern}|{_YEAR.pattern}(?:[-_.]\d\d){{0,2}}|年?[新旧]?版|修订|现行|历史|{_ENDED_ZH}"
    rf"|(?<![a-z])(?:{_ENDED}|archives?|old|new|current|final|edition|revised)(?![a-z])|[\W_]"
)
_ASKS_FOR_OLD = _pattern(
    r"\b(?:old|previous|earlier|former|superseded) (?:\w+ )?(?:version|edition|policy|rules?)\b"
    "|旧版|老版|上一版|旧的?(?:办法|制度|规定|政策)"
)


@dataclass(frozen=True)
class Edition:
    """What a document says of its own standing."""

    document: str
    title: str
    family: str
    """The same for all versions of one document: its path and title, less dates and numbers."""
    effective: str
    """An ISO date, or empty."""
    version: Sequence[int]
    ended: bool
    replaces: Sequence[str]


def edition_of(passages: Sequence[Passage], *, named_by_path: bool) -> Edition | None:
    """None for a document that shows no sign of having versions."""
    first = passages[0]
    title = first.headings[0] if first.headings else ""
    path = str(PurePosixPath(first.document).with_suffix("")) if named_by_path else ""
    # A register lists other things' statuses and dates, a row each, so rows do not count.
    prose = (s for p in passages[:2] for s in p.strips if not cells(s))
    head = "".join(prose)[:HEAD_CHARS]
    metadata = {re.sub(r"\W", "_", key.lower()): value for key, value in first.metadata.items()}
    stated = _EFFECTIVE.search(head)
    name = f"{title} {path}".replace("_", " ")
    rule_book = _RULE_BOOK.search(name)
    effective = _date(
        _first(metadata, "effective", "effective_date", "effective_from", "valid_from")
        or ("".join(stated.groups("")) if stated else "")
    ) or (_date(_first(metadata, "date") or name) if rule_book else "")
    # Elsewhere a version number is often a product's, and both versions are in use.
    numbered = _VERSION.search(f"v{_first(metadata, 'version')} {name} {head}")
    version = [int(n[:9]) for n in numbered[1].split(".")] if numbered and rule_book else []
    ended = bool(
        _STATUS_ENDED.fullmatch(_first(metadata, "status"))
        or _first(metadata, "superseded_by")
        or _HEAD_ENDED.search(head)
        or _TITLE_ENDED.search(title)
    )
    listed = metadata.get("supersedes") or metadata.get("replaces") or []
    replaces = [str(item) for item in (listed if isinstance(listed, list) else [listed])]
    claims = ("".join(claim.groups("")) for claim in _REPLACES.finditer(head))
    replaces += [claim for claim in claims if not _PARTLY.search(claim)]
    if not (effective or version or ended or replaces or rule_book):
        return None
    family = f"{_MARKS.sub('', path)}|{_MARKS.sub('', title)}".casefold() if title or path else ""
    return Edition(first.document, title, family, effective, version, ended, replaces)


def _first(metadata: Mapping[str, Any], *keys: str) -> str:
    return next((str(metadata[key]).strip() for key in keys if metadata.get(key)), "")


def _date(text: str) -> str:
    for pattern in _DATES:
        if found := pattern.search(text):
            parts = found.groupdict()
            month = (parts.get("month") or "1").lower()
            number = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
            with suppress(ValueError):
                return date(int(parts["year"]), number, int(parts.get("day") or 1)).isoformat()
    return ""


def _squeeze(text: str) -> str:
    return re.sub(r"^the |[\W_]", "", text.casefold())


class Editions:
    """The versions in one knowledge base."""

    def __init__(self, editions: Iterable[Edition]) -> None:
        self._families: dict[str, list[Edition]] = defaultdict(list)
        self._replacers: dict[str, list[Edition]] = defaultdict(list)
        titled: dict[str, list[str]] = defaultdict(list)
        editions = list(editions)
        for edition in editions:
            self._families[edition.family or edition.document].append(edition)
            titled[_squeeze(edition.title)].append(edition.document)
        for edition in editions:
            for claim in edition.replaces:
                name = re.split(r",| dated | of \d| in full| with effect| from \d", claim)[0]
                for document in {claim, *titled.get(_squeeze(name) or "|", ())}:
                    if document != edition.document:
                        self._replacers[document].append(edition)
        self._families = {
            key: family for key, family in self._families.items() if family[1:] or family[0].ended
        }

    def not_in_force(self, question: str, today: date) -> set[str]:
        """The documents to leave out. A question may ask for an old version, by year or as such."""
        now = today.isoformat()
        out = {
            document
            for document, replacers in self._replacers.items()
            if any(other.effective <= now and not other.ended for other in replacers)
        }
        years = set(_YEAR.findall(question))
        for family in self._families.values():
            live = [e for e in family if not e.ended and e.document not in out]
            current = _latest([e for e in live if e.effective <= now] or live)
            others = [e for e in family if e not in current]
            wanted = current
            if years and not any(years & _years(e) for e in current):
                then = [e for e in family if "" < e.effective[:4] <= max(years)]
                wanted = [e for e in others if years & _years(e)] or _latest(then) or current
            elif not years and _ASKS_FOR_OLD.search(question):
                wanted = _latest([e for e in others if e.effective <= now]) or current
            out |= {e.document for e in family}
            out -= {e.document for e in wanted}
        return out


def _years(edition: Edition) -> set[str]:
    return set(_YEAR.findall(f"{edition.title} {edition.effective}"))


def _latest(editions: list[Edition]) -> list[Edition]:
    """All that no other is known to follow, by date or else by version number."""
    newest = max((e.effective for e in editions), default="")
    editions = [e for e in editions if e.effective in ("", newest)]
    highest = max((list(e.version) for e in editions), default=[])
    return [e for e in editions if list(e.version) in ([], highest)]
