"""Markdown, and plain text, which gets Markdown's blocks but keeps every inline character."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, reference
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode

from cragway.config.errors import InvalidInputError
from cragway.config.files import decode, parse_yaml
from cragway.knowledge.documents import Block, Content, Heading, Paragraph, Row
from cragway.knowledge.formats.allowance import Allowance
from cragway.knowledge.formats.html import html_blocks
from cragway.knowledge.formats.tables import labelled
from cragway.knowledge.text import is_power

MAX_DEPTH = 100  # A level of a list counts twice.
# The inline parser copies a paragraph at each mark in it. This much copying takes about 0.1 s.
MAX_MARKS_TIMES_CHARS = 1_000_000_000

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_INLINE_TAG = re.compile(r"<!--|</?(?:a|b|br|code|em|i|img|kbd|span|strong|su[bp]|u)\b", re.I)
_FIRST_KEY = re.compile(r"\s*[\w-]+:\s")
_OVER_A_LIMIT = re.compile("aliases are not supported|nested deeper than|the limit is")
_MARKS = "\n!#$%&*+-:<=>@[\\]^_`{}~"
_markdown = MarkdownIt("commonmark", {"maxNesting": MAX_DEPTH}).enable("table").disable("inline")
_spans = MarkdownIt("commonmark")
_plain = MarkdownIt("zero", {"maxNesting": MAX_DEPTH}).disable("inline")
_plain.enable(["heading", "lheading", "list", "table", "fence", "hr"])


def _link_definition(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A footnote with no space in it, as any in Chinese, would pass for one and be dropped."""
    footnote = state.src.startswith("[^", state.bMarks[line] + state.tShift[line])
    return not footnote and reference(state, line, end, silent)


def _whole_table(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """The parser drops cells beyond the header's. Here they stay, in the last one."""
    first, columns = len(state.tokens), 0
    found = table(state, line, end, silent)
    for index, token in enumerate(state.tokens[first:], first):
        columns += token.type == "th_open"
        if token.type == "tr_close" and (last := state.tokens[index - 2]).map:
            cells = escapedSplit(getLine(state, last.map[0]).strip().removeprefix("|"))
            if "".join(cells[columns:]).strip():
                last.content = "|".join(cells[columns - 1 :]).strip().removesuffix("|").strip()
    return found


_markdown.block.ruler.at("reference", _link_definition)
for _parser in (_markdown, _plain):
    _parser.block.ruler.at("table", _whole_table, {"alt": ["paragraph", "reference"]})


def read_markdown(data: bytes) -> Content:
    text, metadata, warning = _front_matter(decode(data))
    title = str(metadata.pop("title", None) or "")
    references: dict[str, Any] = {}
    tokens = _markdown.parse(text, references)
    for token in tokens:
        if token.type == "inline" and _affordable(token.content):
            token.children = _spans.parseInline(token.content, references)[0].children
    if _too_deep(tokens):
        raise InvalidInputError(f"lists, quotes or emphasis nested {MAX_DEPTH} levels deep")
    blocks = list(_blocks(SyntaxTreeNode(tokens), Allowance(len(data))))
    return Content(blocks, title, metadata, warning)


def _front_matter(text: str) -> tuple[str, dict[str, Any], str]:
    """The text after it, its values, and any warning. Ordinary text between two rules stays."""
    if not (front := _FRONT_MATTER.match(text)):
        return text, {}, ""
    try:
        parsed = parse_yaml(front[1])
    except InvalidInputError as error:
        if not _FIRST_KEY.match(front[1]):
            return text, {}, ""
        if _OVER_A_LIMIT.search(str(error)):
            raise InvalidInputError(f"front matter: {error}") from None
        return text, {}, f"its front matter was read as text, not as metadata: {error}"
    if not isinstance(parsed, dict):
        return text, {}, ""
    return text[front.end() :], {str(key): value for key, value in parsed.items()}, ""


def _affordable(paragraph: str) -> bool:
    return sum(map(paragraph.count, _MARKS)) * len(paragraph) <= MAX_MARKS_TIMES_CHARS


def _too_deep(tokens: list[Token]) -> bool:
    """At its limit the parser drops the rest of the text without a word."""
    depth = max(accumulate(token.nesting for token in tokens), default=0)
    return depth >= MAX_DEPTH or any(_too_deep(t.children) for t in tokens if t.children)


def read_text(data: bytes) -> Content:
    return Content(text_blocks(decode(data)))


def text_blocks(text: str) -> list[Block]:
    tokens = _plain.parse(text)
    if _too_deep(tokens):  # Then its dashes were never meant as lists.
        return [Paragraph(part) for part in text.split("\n\n")]
    return list(_blocks(SyntaxTreeNode(tokens), Allowance(len(text))))


def _blocks(parent: SyntaxTreeNode, allowance: Allowance) -> Iterator[Block]:
    for node in parent.children:
        if node.type == "heading":
            yield Heading(int(node.tag[1]), _inline(node, allowance))
        elif node.type == "paragraph":
            numbered = parent.type == "list_item" and parent.info and not node.previous_sibling
            yield Paragraph((f"{parent.info}. " if numbered else "") + _inline(node, allowance))
        elif node.type in ("fence", "code_block"):
            yield Row(node.content)
        elif node.type == "html_block":
            yield from html_blocks(node.content, allowance)
        elif node.type == "table":
            rows = [row for part in node.children for row in part.children]
            header, *body = [[_inline(cell, allowance) for cell in row.children] for row in rows]
            yield from labelled(header, body, allowance)
        else:
            yield from _blocks(node, allowance)


def _inline(node: SyntaxTreeNode, allowance: Allowance) -> str:
    if node.type == "inline" and not node.children:  # Its marks were left as they are.
        return node.content
    if node.type in ("softbreak", "hardbreak"):
        return "\n"
    if node.type == "html_inline" and _INLINE_TAG.match(node.content):
        return " " if node.content.lower().startswith("<br") else ""
    if node.type in ("text", "code_inline", "html_inline"):  # `<name>` is often a placeholder.
        return node.content
    parts = [_inline(child, allowance) for child in node.children]
    for index, child in enumerate(node.children[:-1]):
        if child.type == "html_inline" and child.content == "<sup>" and is_power(parts[index + 1]):
            parts[index] = "^"
    text = "".join(parts)
    target = str(node.attrs.get("href", "")) if node.type == "link" else ""
    allowance.spend(len(target))
    return f"{text} ({target})" if target.startswith("http") and target != text else text
