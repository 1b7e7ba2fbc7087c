"""Files that are too big, too deep, or small and made to unfold: read in a process with a cap."""

import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import docx
import openpyxl
import pytest

# The caps on memory and processor time are many times what reading these files takes.
READ = """
import json, resource, sys
from pathlib import Path
from cragway.config.errors import InvalidInputError
from cragway.knowledge.formats import markdown, office
from cragway.knowledge.sources import survey

def outcome(file):
    found = survey([file])
    try:
        passages = [p for source in found.sources for p in source.passages(source.content())]
    except InvalidInputError as error:
        return str(error)
    return found.failed.get(file) or f"read, ending in {passages[-1].text[-30:]}"

held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + 300_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
print(json.dumps({file.name: outcome(file) for file in Path(sys.argv[1]).iterdir()}))
"""
UNFOLDS = "unfold to over"
SPAN = '<w:tcPr><w:gridSpan w:val="2000000000"/></w:tcPr>'
WORD = "word/document.xml"


def office(document, part, opening, inner):
    """An empty document, with some XML put in after an opening tag."""
    empty, file = io.BytesIO(), io.BytesIO()
    document.save(empty)
    with zipfile.ZipFile(empty) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        for name in sorted(old.namelist(), key=part.__eq__):
            data = old.read(name)
            new.writestr(name, data.replace(opening, opening + inner) if name == part else data)
    return file.getvalue()


def word(body):
    return office(docx.Document(), WORD, b"<w:body>", body.encode())


def sheet(rows):
    book = openpyxl.Workbook()
    book.active.append(["Site"])
    return office(book, "xl/worksheets/sheet1.xml", b"</row>", rows.encode())


def cell(column, row):
    return f'<row r="{row}"><c r="{column}{row}"><v>7</v></c></row>'


def stating(size, data):
    """The archive, with another size for its last part, and the checksum of that many bytes."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        checksum = zlib.crc32(archive.read(WORD)[:size])
    changed, entry = bytearray(data), data.rindex(b"PK\x01\x02")
    struct.pack_into("<I", changed, entry + 16, checksum)
    struct.pack_into("<I", changed, entry + 24, size)
    return bytes(changed)


def aliases():
    levels = (f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
    return f"---\na0: &a0 x\n{''.join(levels)}---\nText."


def record(**fields):
    return json.dumps({"id": 1, "text": "Text."} | fields)


CASES = {
    "huge.txt": (lambda: "", "the limit is 200,000,000"),
    "bomb.docx": (lambda: word(" " * 21_000_000), "ZIP bomb"),
    "bomb.xlsx": (lambda: sheet(" " * 21_000_000), "ZIP bomb"),
    "vast.docx": (lambda: stating(600_000_000, word("")), "the limit is 500,000,000"),
    "understated.docx": (lambda: stating(1000, word(" " * 1_000_000)), "damaged"),
    "tags.docx": (lambda: word("<" * 5_000_001), "5,000,000 tags"),
    "span.docx": (lambda: word(f"<w:tbl><w:tr><w:tc>{SPAN}</w:tc></w:tr></w:tbl>"), UNFOLDS),
    "wide.xlsx": (lambda: sheet("".join(cell("XFD", n) for n in range(2, 5000))), UNFOLDS),
    "tall.xlsx": (lambda: sheet(cell("A", 2_000_000_000)), UNFOLDS),
    "corner.xlsx": (lambda: sheet(cell("XFD", 1_048_576)), "read, ending in 7"),
    "header.csv": (lambda: f"{'h' * 100_000},b\n" + "1,2\n" * 20_000, UNFOLDS),
    "spans.html": (
        lambda: "<table><tr>" + "<td colspan=100 rowspan=100>a" * 5000 + "<tr>" * 100,
        UNFOLDS,
    ),
    "links.md": (lambda: f"[a]: http://a/{'b' * 50_000}\n\n" + "[a]\n\n" * 10_000, UNFOLDS),
    "metadata.jsonl": (lambda: record(text="Go on. " * 30_000, a="b" * 10**6), "of metadata"),
    "deep.jsonl": (lambda: '{"a":' * 100_000, "nested too deeply"),
    "deep.html": (lambda: "<div>" * 100_000, "depth"),
    "quotes.md": (lambda: ">" * 100_000, "nested 100 levels"),
    "emphasis.md": (lambda: "*a " * 2000 + "b* " * 2000, "nested 100 levels"),
    "aliases.md": (aliases, "front matter: invalid YAML: aliases are not supported"),
    "deep-front.md": (lambda: f"---\na: {'[' * 5000}\n---\n", "nested deeper than 16"),
    "long-front.md": (lambda: f"---\na: {'b' * 70_000}\n---\n", "the limit is 64,000"),
    "line.csv": (lambda: "a" * 5_000_000, "field limit"),
    "line.md": (lambda: "a-b: `c` [" * 150_000 + " End.", "End."),
    "line.txt": (lambda: "a-b: c " * 200_000 + "End.", "End."),
    "line.html": (lambda: "<script></script>word " * 50_000 + "End.", "End."),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, (make, _) in CASES.items():
        (folder / name).write_bytes(data.encode() if isinstance(data := make(), str) else data)
    with (folder / "huge.txt").open("wb") as sparse:
        sparse.truncate(10**10)
    done = subprocess.run([sys.executable, "-c", READ, folder], capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_it_is_read_or_refused_with_the_cause_under_a_cap(outcomes, name):
    assert CASES[name][1] in outcomes[name]
