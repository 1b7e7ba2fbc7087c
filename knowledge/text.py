"""Sentences and search terms, in English and Chinese."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate

from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
WIDE = f"{HAN}\u3000-\u303f\uff00-\uffef"
HAN_WIDTH = 3  # A Chinese character costs about as many tokens as three Latin ones.
ALIKE = 0.4  # The likeness at which one sentence is another's look-alike.
GIST_WIDTH = 500  # About 120 tokens, which is all that the embedder reads.

_HAN_RUN = re.compile(f"[{HAN}]+")
_WRAPPED = re.compile(f"(?<=[{WIDE}]) ?\n ?(?=[{WIDE}])")
_SENTENCE_END = re.compile(
    rf"[。！？][。！？”’」』）》\"]*\s*|(?<=[{HAN}])[!?][!?”’\"]*\s*|[.!?][\"'”’)\]]*\s+"
)
_ABBREVIATION = re.compile(
    r"(?:\b(?:[A-Z]|Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Rev|Gen|Lt|Col|Capt|[Vv]s|e\.g|i\.e|cf)|^\d+)$"
)
_BEFORE_NUMBER = re.compile(
    r"\b(?:nos?|fig|art|sec|ext|tel|approx|max|min|vol|pp?|ca?|rs|jan|feb|aug|sept?|oct|nov|dec)$",
    re.IGNORECASE,
)
_PAUSES = [re.compile(pattern) for pattern in (r"[;；]\s*", r"[，、]|[,:]\s+", r"\s+")]

_STOP_TEXT = """a about am an and any are as at be been but by can could did do does for from had
has have he her his how i if in into is it its me my of on or our please s she should so t than
that the their them then there these they this those to us was we were what when where which who
whom whose why will with would you your"""
_HAN_STOP = re.compile("请问|什么|怎么样?|如何|多少|哪[个些里儿]?|[的了吗呢啊呀吧啥咋我你是]")
_latin = (
    TextAnalyzerBuilder(Tokenizer.simple())
    .filter(Filter.remove_long(64))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.custom_stopword(_STOP_TEXT.split()))
    .filter(Filter.stemmer("english"))
    .build()
)


def is_chinese(text: str) -> bool:
    return bool(_HAN_RUN.search(text))


def width(text: str) -> int:
    """Length in Latin characters."""
    return len(text) + (HAN_WIDTH - 1) * sum(map(len, _HAN_RUN.findall(text)))


def unwrap(text: str) -> str:
    """One line with single spaces. Chinese lines join without one."""
    return " ".join(_WRAPPED.sub("", text).split())


def is_power(raised: str) -> bool:
    """Whether a superscript needs a ^ before it, so that a million does not read as 106."""
    return raised.lstrip("-−+").isdecimal()


def sentences(text: str) -> list[str]:
    """Split one paragraph. The pieces keep their trailing space, so they join to the original."""
    pieces, start = [], 0
    for stop in _SENTENCE_END.finditer(text):
        before = text[max(start, stop.start() - 8) : stop.start()]
        after = text[stop.end() : stop.end() + 1]
        if stop.group().startswith(".") and (
            after.islower()
            or _ABBREVIATION.search(before)
            or (after.isdigit() and _BEFORE_NUMBER.search(before))
        ):
            continue
        pieces.append(text[start : stop.end()])
        start = stop.end()
    return [*pieces, text[start:]] if start < len(text) else pieces


def shorten(text: str, limit: int) -> Iterator[str]:
    """Cut a run-on text into pieces no wider than `limit`, at the strongest pauses it has."""
    start = 0
    while start < len(text):
        window = text[start : start + limit]
        while (excess := width(window) - limit) > 0:
            window = window[: -max(1, excess // HAN_WIDTH)]
        if start + len(window) < len(text):
            found = (list(pause.finditer(window, len(window) // 3)) for pause in _PAUSES)
            window = window[: next((pauses[-1].end() for pauses in found if pauses), None)]
        yield window
        start += len(window)


def asks(sentence: str) -> bool:
    return "?" in sentence or "？" in sentence


def gist(message: str) -> str:
    """Of a long message: its first sentence and those that ask, then those nearest its ends."""
    if width(message) <= GIST_WIDTH:
        return message
    pieces = [piece for whole in sentences(message) for piece in shorten(whole, GIST_WIDTH // 2)]
    count = len(pieces)
    # A follow-up comes first, before the earlier questions that were added to it.
    leading = [index == 0 or asks(piece) for index, piece in enumerate(pieces)]
    ranked = sorted(range(count), key=lambda i: (not leading[i], min(i, count - 1.5 - i)))
    totals = accumulate(width(pieces[index]) for index in ranked)
    kept = (index for index, total in zip(ranked, totals, strict=True) if total <= GIST_WIDTH)
    return "".join(pieces[index] for index in sorted(kept)).strip()


def keywords(text: str) -> list[str]:
    """The words that carry meaning, as they were typed."""
    return [word for word in re.findall(r"\w[\w'’%-]*", _HAN_STOP.sub(" ", text)) if terms(word)]


def terms(text: str) -> list[str]:
    """Stemmed words, and Chinese characters with their bigrams, which need no dictionary."""
    text = unicodedata.normalize("NFKC", text)
    found = _latin.analyze(_HAN_RUN.sub(" ", text))
    for run in _HAN_RUN.findall(_HAN_STOP.sub(" ", text)):
        found += [*run, *(run[i : i + 2] for i in range(len(run) - 1))]
    return found


def likeness(one: str, other: str) -> float:
    """The share of their terms that two texts have in common."""
    ours, theirs = set(terms(one)), set(terms(other))
    return len(ours & theirs) / max(len(ours | theirs), 1)
