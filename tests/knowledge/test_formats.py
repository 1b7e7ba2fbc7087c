import datetime
import io
import json
import os

import docx
import openpyxl
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate

from cragway.config.errors import InvalidInputError
from cragway.knowledge.formats.markdown import read_markdown
from cragway.knowledge.formats.tables import cells
from cragway.knowledge.sources import survey

ROWS = "Site: Leeds; Cap: 1,200\nSite: York; Cap: 90"


def shown(passages):
    return [(passage.title, passage.text) for passage in passages]


def saved(document):
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_markdown(read, save):
    text = (
        "---\nowner: Finance\n---\n# Travel\n\n## Caps\n\nUse **one** [form](https://example.com/f)"
        " for <name>.<!-- draft -->\n\n| Site | Cap |\n|-|-|\n| Leeds | 1,200 |\n| York | 90 |\n"
    )
    passages = read("travel.MD", save(text))
    assert shown(passages) == [
        ("Travel > Caps", f"Use one form (https://example.com/f) for <name>.\n{ROWS}")
    ]
    assert passages[0].metadata == {"owner": "Finance"}


def test_plain_text_keeps_inline_marks(read):
    assert shown(read("box_sizes.txt", "It is 2*3*4 cm,\n    or `so`.")) == [
        ("box sizes", "It is 2*3*4 cm, or `so`.")
    ]


def test_html(read):
    page = """<title>Intranet</title><nav>Home</nav><script>x()</script><h1>Travel</h1><h2>Caps</h2>
    <div>Café <b>rates</b> apply.<p hidden>Old.</p></div><table><tr><th>Area<th>Site<th>Cap
    <tr><td rowspan=2>North<td>Leeds<td>120<tr><td>York<td>90</table>"""
    rows = "Area: North; Site: Leeds; Cap: 120\nArea: North; Site: York; Cap: 90"
    assert shown(read("a.html", page)) == [("Travel > Caps", f"Café rates apply.\n{rows}")]


@pytest.mark.parametrize(
    "text",
    [
        'Site,Cap\nLeeds,"1,200"\nYork,90',
        "\ufeffSite;Cap\r\nLeeds;1,200\r\n;\r\nYork;90\r\n",
        "\n\nSite\tCap\nLeeds\t1,200\n\nYork\t90\n",
        "sep=;\nSite;Cap\nLeeds;1,200\nYork;90",
        'Site, Cap,\n"Leeds", "1,200",\nYork, 90,',
    ],
)
def test_csv_as_people_save_it(read, text):
    assert read("caps.csv", text)[0].text == ROWS


@pytest.mark.parametrize("title", ["Hotel caps\n\n", "Hotel caps;\n;\n"])
def test_a_title_above_the_header(read, title):
    assert (
        read("caps.csv", f"{title}Site;Cap\nLeeds;1,200\nYork;90")[0].text == f"Hotel caps\n{ROWS}"
    )


def test_export_notes_and_a_header_of_two_rows(read):
    notes = read("a.csv", "Exported,3 May\nBy,Finance\n\nSite,Cap,Band\nYork,90,B")
    assert notes[0].text == "Exported 3 May\nBy Finance\nSite: York; Cap: 90; Band: B"
    grouped = read("a.csv", "Site,Hotel,,Meals\n,Low,High,\nYork,60,90,30\nHull,50,70,25")
    assert grouped[0].strips[0] == "Site: York; Hotel Low: 60; Hotel High: 90; Meals: 30\n"


def test_every_row_of_a_long_table_keeps_its_header(read):
    passages = read("a.csv", "Part,Price\n" + "".join(f"P{n},{n}\n" for n in range(300)))
    assert len(passages) > 3
    assert [s.strip() for p in passages for s in p.strips] == [
        f"Part: P{n}; Price: {n}" for n in range(300)
    ]


def test_xlsx_shows_cells_as_formatted(read):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "Rates"
    for row in (
        ["Our rates"],
        [],
        ["From", "Share", "Fee"],
        [datetime.date(2026, 2, 1), 0.15, 12.5],
    ):
        sheet.append(row)
    sheet["B4"].number_format, sheet["C4"].number_format = "0%", '"£"0.00'
    secret = book.create_sheet("Salaries")
    secret.append(["Hidden"])
    secret.sheet_state = "hidden"
    assert shown(read("a.xlsx", saved(book))) == [
        ("Rates", "Our rates\nFrom: 2026-02-01; Share: 15%; Fee: £12.5")
    ]


def test_docx(read):
    document = docx.Document()
    document.add_heading("Travel", 0)
    document.add_heading("Caps", 1)
    document.add_paragraph("Book early.")
    table = document.add_table(3, 2)
    for cell, text in zip(
        table._cells, ["Site", "Cap", "Leeds", "1,200", "York", "90"], strict=True
    ):
        cell.text = text
    assert shown(read("a.docx", saved(document))) == [("Travel > Caps", f"Book early.\n{ROWS}")]


def test_pdf_headings_and_wrapped_lines(read):
    styles, file = getSampleStyleSheet(), io.BytesIO()
    long = "Book through the portal well before you plan to travel, " * 3 + "and keep Receipts."
    parts = [
        ("Travel", "h1"),
        ("Booking", "h2"),
        (long, "Normal"),
        ("Taxis", "h2"),
        ("After nine.", "Normal"),
    ]
    SimpleDocTemplate(file).build([Paragraph(text, styles[style]) for text, style in parts])
    passages = read("a.pdf", file.getvalue())
    assert shown(passages) == [("Travel > Booking", long), ("Travel > Taxis", "After nine.")]


def scanned_pdf():
    file = io.BytesIO()
    canvas = Canvas(file)
    canvas.drawImage(ImageReader(Image.new("L", (9, 9))), 0, 0)
    canvas.save()
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "text"),
    [
        ("a.html", "10<sup>6</sup> on the 1<sup>st</sup>", "10^6 on the 1st"),
        ("a.md", "Up to 10<sup>-6</sup>", "Up to 10^-6"),
        ("a.html", "Carry <del>five</del> four.", "Carry ~~five~~ four."),
        ("a.html", "<table><tr><th>Name<td>Ann<tr><th>Site<td>York", "Name: Ann\nSite: York"),
        ("a.html", "<table><tr><th>A<th>B<tr><th>x<p>y<td><dl><dt>k<dd>v</dl>", "A: x y; B: k v"),
        ("a.html", "<ol start=3><li>Ask.<li> <p>Go.</p><li value=9>Up.", "3. Ask.\n4. Go.\n9. Up."),
        ("a.html", "<ol reversed><li>Ask.<li>Go.</ol><ol type=a><li>Up.", "2. Ask.\n1. Go.\nUp."),
        (
            "a.md",
            "Hours\n|A|B|\n|-|-|\n|x|Mon|Tue|\n|y|Wed||",
            "Hours\nA: x; B: Mon|Tue\nA: y; B: Wed",
        ),
        ("a.txt", "A | B\n--|--\nx | 1 | 2", "A: x; B: 1 | 2"),
        ("a.md", "四天[^1]\n\n[^1]: 须经批准\n\n[a]: /b", "四天[^1]\n[^1]: 须经批准"),
    ],
)
def test_markup_that_carries_meaning(read, name, data, text):
    assert read(name, data)[0].text == text


def test_docx_powers_and_table_parts_in_content_controls(read):
    word = docx.Document()
    word.add_paragraph("10").add_run("6").font.superscript = True
    table = word.add_table(3, 2)
    places = [cell for row in table.rows for cell in row.cells]
    for cell, text in zip(places, ["Site", "Cap", "Leeds", "1,200", "York", "90"], strict=True):
        cell.text = text
    for part in (places[2]._tc, table.rows[2]._tr):
        part.addprevious(control := parse_xml(f"<w:sdt {nsdecls('w')}><w:sdtContent/></w:sdt>"))
        control[0].append(part)
    assert read("a.docx", saved(word))[0].text == f"10^6\n{ROWS}"


def test_json_lines(read):
    record = {"id": 7, "Title": "Fees", "text": "Line\u2028one.", "team": "ops"}
    (passage,) = read("a.jsonl", f"\n{json.dumps(record, ensure_ascii=False)}\r\n")
    assert (passage.document, passage.title, passage.metadata) == ("7", "Fees", {"team": "ops"})


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", "年假".encode("gbk"), "not UTF-8"),
        ("a.csv", "a,b".encode("utf-16-le"), "not UTF-8"),
        ("a.csv", 'a,b\n1,"2\n3,4', "quotation marks"),
        ("a.pdf", scanned_pdf(), "scanned"),
        ("a.pdf", Canvas(None, encrypt="secret").getpdfdata(), "protected by a password"),
        ("a.pdf", b"%PDF-1.4 broken", "damaged"),
        ("a.docx", b"not a zip", "not an Office file"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n{"id": 2', "line 2 is not JSON"),
        ("a.jsonl", '{"text": "a"}', 'line 1 needs an "id"'),
        ("a.jsonl", '[{"id": 1, "text": "a"}]', "one whole object on each line"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_file_names_its_cause(read, name, data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(name, data)


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        (",GBP,%", "Site: York; Cap (GBP): 90; Tax (%): 20"),
        ("Units,(£'000),-", "Site: York; Cap (£'000): 90; Tax: 20"),
        ("Hull,none yet,ask", "Site: Hull; Cap: none yet; Tax: ask"),
        (",n/a,n/a", "Cap: n/a; Tax: n/a"),
        (",5,6", "Cap: 5; Tax: 6"),
    ],
)
def test_a_row_of_units_joins_the_header_and_a_row_of_data_does_not(read, units, expected):
    assert read("a.csv", f"Site,Cap,Tax\n{units}\nYork,90,20")[0].strips[0].strip() == expected


def test_a_sparse_row_of_groups_tells_columns_apart(read):
    [passage] = read("a.csv", ",Hotel,,Meals,\nSite,Low,High,Low,High\nYork,60,90,10,30")
    assert [*cells(passage.text).values()] == ["York", "60", "90", "10", "30"]
    assert "Hotel High: 90; Meals Low: 10" in passage.text
    assert cells("Note: this is prose.") == {}


def test_a_csv_row_may_be_longer_than_a_field(read):
    passages = read("a.csv", f"A,B\n{'x ' * 40_000},{'y ' * 40_000}")
    assert "; B: y" in "".join(passage.text for passage in passages)


def test_a_deep_list_loses_nothing_after_it(read):
    text = "".join(f"{'  ' * n}- Level {n}\n" for n in range(12)) + "\nThe end."
    for name in ("a.md", "a.txt"):
        assert read(name, text)[0].text.endswith("Level 11\nThe end.")
    assert read("a.txt", "- " * 80 + "Dashes.\n\nThe end.")[0].text.endswith("Dashes.\nThe end.")


def test_broken_front_matter_is_kept_as_text_with_a_warning():
    content = read_markdown(b"---\ntitle: Leave: the rules\n---\nText.")
    assert (content.metadata, len(content.blocks)) == ({}, 2)
    assert "front matter was read as text" in content.warning
    assert not read_markdown(b"---\n*Just* words.\n\n---\nText.").warning


def test_docx_cells_merged_down_a_long_table_and_a_text_box(read):
    def cell(text, merge=""):
        return f"<w:tc><w:tcPr>{merge}</w:tcPr><w:p><w:r><w:t>{text}</w:t></w:r></w:p></w:tc>"

    rows = [cell("Area") + cell("Site"), cell("North", '<w:vMerge w:val="restart"/>') + cell("A")]
    rows += [cell("", "<w:vMerge/>") + cell("B")] * 1100
    table = f"<w:tbl {nsdecls('w')}><w:tr>{'</w:tr><w:tr>'.join(rows)}</w:tr></w:tbl>"
    box = "<w:txbxContent><w:p><w:r><w:t>Boxed.</w:t></w:r></w:p></w:txbxContent>"
    boxed = (
        f"<w:p {nsdecls('w')} xmlns:mc='http://schemas.openxmlformats.org/markup-compatibility/2006'>"
        f"<w:r><mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback>"
        "</mc:AlternateContent></w:r></w:p>"
    )
    document = docx.Document()
    document.element.body.extend([parse_xml(boxed), parse_xml(table)])
    passages = read("a.docx", saved(document))
    assert (passages[0].strips[0], passages[-1].strips[-1]) == (
        "Boxed.\n",
        "Area: North; Site: B\n",
    )


def test_an_id_from_a_data_frame(read):
    assert read("a.jsonl", '{"id": 7.0, "text": "One."}')[0].document == "7"


def test_hidden_files_and_links_that_leave_the_folder_are_left_out(tmp_path):
    docs = tmp_path / "docs"
    for name in (
        "docs/a.md",
        "docs/sub/b.md",
        "docs/.git/c.md",
        "docs/.d.md",
        "docs/~$e.docx",
        "out/f.md",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("Text.")
    for link, target in {
        "f.md": "../out/f.md",
        "out": "../out",
        "d.md": ".d.md",
        "loop": ".",
        "same.md": "a.md",
    }.items():
        (docs / link).symlink_to(target)
    os.mkfifo(docs / "pipe.txt")
    found = survey([docs])
    assert [source.id for source in found.sources] == ["a.md", "same.md", "sub/b.md"]
    assert found.failed == {docs / "pipe.txt": "not a regular file"}
