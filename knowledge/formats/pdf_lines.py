"""The program that runs PDFium. For each PDF on standard input, it prints a line of JSON for each
page, and then an empty line. A line with its size and its limits goes before each PDF.

PDFium unpacks a page in one call that nothing can limit or interrupt, so it runs in a process
that the system limits. It imports nothing of Cragway's, so as to start quickly.
"""

import ctypes
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median_low
from typing import Any

import pypdfium2
from pypdfium2 import raw

GUTTER = 0.6  # In line heights. A space is about 0.25, and a table's padding about 1.

_WORD = re.compile(r"\S+")
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")


def main() -> None:
    for header in sys.stdin.buffer:
        size, max_bytes, max_seconds = map(int, header.split())
        _limit(max_bytes, int(time.process_time()) + max_seconds)
        _read(sys.stdin.buffer.read(size))
        print(flush=True)


def _limit(max_bytes: int, max_seconds: int) -> None:
    if sys.platform == "linux":
        import resource

        limits = {resource.RLIMIT_DATA: max_bytes, resource.RLIMIT_CPU: max_seconds}
        for kind, wanted in (limits | {resource.RLIMIT_CORE: 0}).items():
            hard = resource.getrlimit(kind)[1]
            soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(kind, (soft, hard))


def _read(data: bytes) -> None:
    try:
        with closing(pypdfium2.PdfDocument(data)) as pdf:
            print(json.dumps({"pages": len(pdf)}), flush=True)
            for page in pdf:
                with closing(page):
                    lines = list(_lines(page.get_textpage()))
                    scanned = not lines and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
                print(json.dumps({"lines": lines, "scanned": scanned}), flush=True)
    except pypdfium2.PdfiumError as error:
        locked = error.err_code == raw.FPDF_ERR_PASSWORD
        cause = "protected by a password" if locked else f"damaged or unreadable .pdf file: {error}"
        print(json.dumps({"error": cause}))


def _lines(page: pypdfium2.PdfTextPage) -> Iterator[tuple[int, float, list[list[Any]]]]:
    """Each line's size and top, and the text, left, right and font of each part between gaps."""
    handle, box, font = page.raw, raw.FS_RECTF(), ctypes.create_string_buffer(256)
    heights: list[float] = []

    def measure(position: int) -> int:
        index: int = max(raw.FPDFText_GetCharIndexFromTextIndex(handle, position), 0)
        raw.FPDFText_GetLooseCharBox(handle, index, box)
        heights.append(box.top - box.bottom)
        return index

    offset = 0
    for line in page.get_text_range().split("\r\n"):
        units = _ASTRAL.sub("..", line)  # PDFium counts in UTF-16.
        parts: list[list[Any]] = []
        start = 0
        heights.clear()
        for word, place in zip(_WORD.finditer(line), _WORD.finditer(units), strict=True):
            index = measure(offset + place.start())
            if not parts or box.left - parts[-1][2] > max(heights[-2:]) * GUTTER:
                font.value, start = b"", word.start()
                raw.FPDFText_GetFontInfo(handle, index, font, len(font), None)
                parts.append([start, box.left, 0, font.value.decode("latin-1")])
            measure(offset + place.end() - 1)
            parts[-1][0], parts[-1][2] = slice(start, word.end()), box.right
        if parts:  # A ligature, bullet or footnote mark has a height of its own.
            yield round(median_low(heights)), box.top, [[line[at], *rest] for at, *rest in parts]
        offset += len(units) + 2


if __name__ == "__main__":
    main()
