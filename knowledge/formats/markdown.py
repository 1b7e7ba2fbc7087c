"""Markdown, and plain text, which gets Markdown's blocks but keeps every inline character."""

import re
from collections.abc import Iterator
from contextlib import suppress

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from cragway.config.errors import InvalidInputError
from cragway.config.files import decode, parse_yaml
from cragway.knowledge.documents import Block, Content, Heading, Paragraph, Row
from cragway.knowledge.formats.html import html_blocks
from cragway.knowledge.formats.tables import labelled

_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_INLINE_TAG = re.compile(r"<!--|</?(?:a|b|br|code|em|i|img|kbd|span|strong|su[bp]|u)\b", re.I)
_markdown = MarkdownIt("commonmark").enable("table")
_plain = MarkdownIt("zero").enable(["heading", "lheading", "list", "table", "fence", "hr"])


def read_markdown(data: bytes) -> Content:
    text, metadata = decode(data), {}
    if front := _FRONT_MATTER.match(text):
        # Between two rules there may be ordinary text instead, which stays in the document.
        with suppress(InvalidInputError):
            if isinstance(parsed := parse_yaml(front[1]), dict):
                metadata = {str(key): value for key, value in parsed.items()}
                text = text[front.end() :]
    title = str(metadata.pop("title", None) or "")
    return Content(list(_blocks(SyntaxTreeNode(_markdown.parse(text)))), title, metadata)


def read_text(data: bytes) -> Content:
    return Content(text_blocks(decode(data)))


def text_blocks(text: str) -> list[Block]:
    return list(_blocks(SyntaxTreeNode(_plain.parse(text))))


def _blocks(parent: SyntaxTreeNode) -> Iterator[Block]:
    for node in parent.children:
        if node.type == "heading":
            yield Heading(int(node.tag[1]), _inline(node))
        elif node.type == "paragraph":
            numbered = parent.type == "list_item" and parent.info and not node.previous_sibling
            yield Paragraph((f"{parent.info}. " if numbered else "") + _inline(node))
        elif node.type in ("fence", "code_block"):
            yield Row(node.content)
        elif node.type == "html_block":
            yield from html_blocks(node.content)
        elif node.type == "table":
            rows = [row for part in node.children for row in part.children]
            header, *body = [[_inline(cell) for cell in row.children] for row in rows]
            yield from labelled(header, body)
        else:
            yield from _blocks(node)


def _inline(node: SyntaxTreeNode) -> str:
    if node.type in ("softbreak", "hardbreak"):
        return "\n"
    if node.type == "html_inline" and _INLINE_TAG.match(node.content):
        return " " if node.content.lower().startswith("<br") else ""
    if node.type in ("text", "code_inline", "html_inline"):  # `<name>` is often a placeholder.
        return node.content
    text = "".join(map(_inline, node.children))
    target = str(node.attrs.get("href", "")) if node.type == "link" else ""
    return f"{text} ({target})" if target.startswith("http") and target != text else text
