"""HTML: the visible text, less navigation."""

from collections.abc import Iterator

from lxml import etree
from lxml.html import HtmlElement, HTMLParser, document_fromstring

from cragway.config.errors import InvalidInputError
from cragway.config.files import decode
from cragway.knowledge.documents import Block, Content, Heading, Paragraph, Row, title_of
from cragway.knowledge.formats.allowance import CELL_CHARS, Allowance
from cragway.knowledge.formats.tables import grid_blocks
from cragway.knowledge.text import is_power, unwrap

_UNSEEN_TAGS = ("script", "style", "template", "noscript", "nav", "svg")
_HIDDEN = "//body/descendant::*[@hidden or contains(translate(@style, ' ', ''), 'display:none')]"
# Each row is a heading cell and its value, or one cell, as in a box of facts.
_NAMES_AND_VALUES = ".//tr[th and td] and not(.//tr[*[2]][*[3] or not(th/following-sibling::td)])"
_INLINE_TAGS = """a abbr b bdi big br cite code del em font i img ins kbd label mark q s samp small
span strike strong sub sup time tt u var wbr"""
_INLINE = frozenset(_INLINE_TAGS.split())
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
MAX_SPAN = 100


def read_html(data: bytes) -> Content:
    page = _parse(decode(data))
    blocks = _body(page, Allowance(len(data)))
    return Content(blocks, title_of(Content(blocks), page.findtext("head/title") or ""))


def html_blocks(fragment: str, allowance: Allowance) -> list[Block]:
    return _body(_parse(fragment), allowance)


def _body(page: HtmlElement, allowance: Allowance) -> list[Block]:
    return [block for body in page.iter("body") for block in _blocks(body, allowance)]


def _parse(text: str) -> HtmlElement:
    parser = HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
    try:
        page = document_fromstring(text.encode(), parser)
    except etree.ParserError:  # Nothing but white space and comments.
        return HtmlElement()
    if fatal := parser.error_log.filter_from_fatals():  # The parser drops what follows.
        cause = fatal[0].message.partition(", use XML_PARSE_HUGE")[0].strip()
        raise InvalidInputError(f"invalid HTML: {cause}")
    for element in [*page.iter(*_UNSEEN_TAGS), *page.xpath(_HIDDEN)]:
        # Emptied, not dropped: joining the text around each would take quadratic time.
        element.clear(keep_tail=True)
        element.tag = "span"
    for element in page.iter("ol"):
        _number(element)
    for element in page.iter("br"):
        element.tail = "\n" + (element.tail or "")
    for element in page.iter("p", "li", "div", "dt", "dd", "h4", "h5", "h6"):
        _surround(element, "\n", "\n")
    for element in page.iter("del", "s", "strike"):  # As in Markdown, lest it read as still true.
        if element.text_content().strip():
            _surround(element, "~~", "~~")
    for element in page.iter("sup"):
        if is_power(element.text or ""):
            _surround(element, "^", "")
    return page


def _number(ordered: HtmlElement) -> None:
    """Text elsewhere may refer to "step 3". A list that counts in letters is left as it is."""
    if ordered.get("type", "1") != "1":
        return
    items, step = ordered.findall("li"), -1 if "reversed" in ordered.attrib else 1
    number = _integer(ordered, "start", len(items) if step < 0 else 1)
    for item in items:
        number = _integer(item, "value", number)
        opening = item[0] if not (item.text or "").strip() and item.find("p") in item[:1] else item
        if item.text_content().strip():
            _surround(opening, f"{number}. ", "")
        number += step


def _integer(element: HtmlElement, name: str, default: int) -> int:
    value = element.get(name, "").strip()[:9]
    return int(value) if value.isdecimal() else default


def _surround(element: HtmlElement, before: str, after: str) -> None:
    element.text, element.tail = before + (element.text or ""), after + (element.tail or "")


def _blocks(parent: HtmlElement, allowance: Allowance) -> Iterator[Block]:
    run = [parent.text or ""]
    for child in parent:
        if child.tag in _INLINE and all(inner.tag in _INLINE for inner in child.iter()):
            run += [child.text_content(), child.tail or ""]
            continue
        if text := "".join(run).strip():
            yield Paragraph(text)
        run = [child.tail or ""]
        if child.tag in _HEADINGS:
            yield Heading(_HEADINGS[str(child.tag)], child.text_content())
        elif child.tag == "pre":
            yield Row(child.text_content())
        elif child.tag == "table" and not child.xpath(".//table | .//h1 | .//h2 | .//h3"):
            yield from (Paragraph(caption.text_content()) for caption in child.iter("caption"))
            if child.xpath(_NAMES_AND_VALUES):
                pairs = allowance.rows(_grid(child, allowance))
                yield from (Row(unwrap(": ".join(dict.fromkeys(pair)))) for pair in pairs)
            else:
                yield from grid_blocks(_grid(child, allowance), allowance)
        else:  # A table that holds tables or headings only lays out the page.
            yield from _blocks(child, allowance)
    if text := "".join(run).strip():
        yield Paragraph(text)


def _grid(table: HtmlElement, allowance: Allowance) -> Iterator[list[str]]:
    """A cell that spans rows or columns repeats in each, so that values stay under their header."""
    rows = list(table.iter("tr"))
    grid: list[dict[int, str]] = [{} for _ in rows]
    for index, row in enumerate(rows):
        column = 0
        for cell in row.iterchildren("td", "th"):
            while column in grid[index]:
                column += 1
            columns = range(column, column + _span(cell, "colspan"))
            spanned = dict.fromkeys(columns, cell.text_content())
            for below in grid[index : index + _span(cell, "rowspan")]:
                allowance.spend(CELL_CHARS * len(spanned))
                below.update(spanned)
    return ([cells.get(c, "") for c in range(max(cells, default=-1) + 1)] for cells in grid)


def _span(cell: HtmlElement, name: str) -> int:
    return min(max(_integer(cell, name, 1), 1), MAX_SPAN)
