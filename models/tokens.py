"""Texts as a model's input: their tokens, cut to its window, between its markers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sentencepiece import SentencePieceProcessor

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Span = tuple[int, int]
Split = Callable[[str], tuple[list[int], list[Span]]]
"""A text's token ids, and where each token lies in it."""
Slot = tuple[int | None, int, int]
"""A place in the input: which text goes there, or else a marker's id; and the token type."""

PIECES = "spm"


@dataclass(frozen=True)
class Tokens:
    ids: list[int]
    types: list[int]
    last: range
    """The places of the last text's tokens."""
    spans: list[Span]
    """Where each of those lies in that text."""

    def __len__(self) -> int:
        return len(self.ids)


def arrange(texts: Sequence[str], split: Split, slots: Sequence[Slot], limit: int) -> Tokens:
    """The first text of a pair may take half of the window."""
    room, kept = limit - (len(slots) - len(texts)), []
    for number, text in enumerate(texts):
        whole, spans = split(text)
        kept.append(whole[: room // (len(texts) - number)])
        room -= len(kept[-1])
    ids: list[int] = []
    types: list[int] = []
    for which, marker, kind in slots:
        part = [marker] if which is None else kept[which]
        if which == len(texts) - 1:
            last = range(len(ids), len(ids) + len(part))
        ids += part
        types += [kind] * len(part)
    return Tokens(ids, types, last, spans[: len(last)])


@cache
def load_split(file: Path) -> Split:
    if file.suffix == f".{PIECES}":
        return partial(_pieces, SentencePieceProcessor(str(file)))
    from tokenizers import Tokenizer

    return partial(_encoding, Tokenizer.from_file(str(file)))


def _encoding(tokenizer: "Tokenizer", text: str) -> tuple[list[int], list[Span]]:
    encoding = tokenizer.encode(text, add_special_tokens=False)
    return encoding.ids, encoding.offsets


def _pieces(processor: SentencePieceProcessor, text: str) -> tuple[list[int], list[Span]]:
    """As in `tokenizers`, a span leaves out the space before it, and a piece that is only that
    space lies on the next character."""
    found: Any = processor.encode(text, return_type="offset_mapping")
    spans = []
    for start, end in found["offsets"]:
        first = min(end - len(text[start:end].lstrip()), len(text) - 1)
        spans.append((first, max(end, first + 1)))
    return found["ids"], spans
