"""Tables in PDFs, and the limits on what they unpack to."""

import io
import zlib

import pytest
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from cragway.config.errors import InvalidInputError
from cragway.knowledge.formats import pdf, pdf_process


def pdf_table(rows, bold=0):
    file, style = io.BytesIO(), [("FONT", (0, bold), (-1, bold), "Helvetica-Bold")]
    table = Table(rows, style=[("ALIGN", (1, 1), (1, -1), "RIGHT"), *style * (bold is not None)])
    SimpleDocTemplate(file).build([table, Paragraph("Caps are in pounds.")])
    return file.getvalue()


def test_pdf_table_rows_carry_their_header(read):
    rows = [
        ["Site name", "2024", "Notes"],
        ["Leeds North", "1,200", "Book well\nin advance"],
        ["Bath", "", "Closed"],
        ["York", "90", "None"],
    ]
    assert read("a.pdf", pdf_table(rows))[0].text.splitlines() == [
        "Site name: Leeds North; 2024: 1,200; Notes: Book well in advance",
        "Site name: Bath; Notes: Closed",
        "Site name: York; 2024: 90; Notes: None",
        "Caps are in pounds.",
    ]


@pytest.mark.parametrize(
    ("rows", "bold"),
    [
        ([["Ann", "Baker", "Leeds"]] * 4, None),
        ([["Ann", "Baker", "Leeds"]] * 4, 1),
        ([["Total", "12", "30"], *[["York", "5", "9"]] * 3], 0),
        ([["Leave", "Travel"], *[["Ask first", "Keep receipts"]] * 3], 0),
        ([["Leave", "Travel", "Pay"], *[["a line of running prose"] * 3] * 3], 0),
    ],
)
def test_pdf_columns_without_a_sure_header_stay_plain(read, rows, bold):
    [passage] = read("a.pdf", pdf_table(rows, bold))
    assert passage.text.split() == " ".join([*map(" ".join, rows), "Caps are in pounds."]).split()


def packed_pdf(content, pages=1):
    stream = zlib.compress(content, 1)
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (pages, b"3 0 R " * pages),
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R>>",
        b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(stream), stream),
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % pair for pair in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>"


@pytest.mark.parametrize(
    ("limit", "value", "repeats", "pages", "cause"),
    [
        ("MAX_MEMORY", 100_000_000, 1_000_000, 1, "limit of 100 MB of memory"),
        ("SECONDS", 1, 10_000, 10_000, "take over 1 s"),
        ("MAX_PAGES", 2, 1, 3, "3 pages; the limit is 2"),
        ("MAX_CELLS", 2, 1, 3, "limit of 2 lines"),
        ("MAX_CHARS", 10, 1, 3, "limit of 10 characters"),
    ],
)
def test_what_a_pdf_unpacks_to_is_limited(read, monkeypatch, limit, value, repeats, pages, cause):
    monkeypatch.setattr(pdf if hasattr(pdf, limit) else pdf_process, limit, value)
    content = b"BT /F 9 Tf (Leave) Tj ET " + b"0 0 m 9 9 l S\n" * repeats
    with pytest.raises(InvalidInputError, match=cause):
        read("a.pdf", packed_pdf(content, pages))
    monkeypatch.undo()
    assert read("b.pdf", packed_pdf(b"BT /F 9 Tf (Next) Tj ET"))[0].text.strip() == "Next"


def test_short_files_share_a_process_which_may_die_between_them(read, monkeypatch):
    monkeypatch.setattr(pdf_process, "KEEP_SECONDS", 60)

    def process_that_reads(word):
        assert read("a.pdf", packed_pdf(b"BT /F 9 Tf (%s) Tj ET" % word.encode()))[0].text == word
        return pdf_process._idle[-1].process

    first = process_that_reads("One")
    assert process_that_reads("Two") is first
    first.kill()
    first.wait()
    assert process_that_reads("Three") is not first
