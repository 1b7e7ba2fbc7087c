"""Keeping a document's text from acting as markup in a chat front end, which renders Markdown."""

import re

from markdown_it import MarkdownIt

# An escaped character, which stays as it is; or the mark that opens an image or a tag.
_MARK = re.compile(r"\\.|((?<=!)\[|<(?=[A-Za-z/!?]))")
_CODE = ("code_inline", "code_block", "fence")
_parser = MarkdownIt("commonmark").enable("table")


def inert(text: str) -> str:
    """A tag would vanish, and an image's address could carry the evidence to whoever planted it.

    A backslash shows inside code, so a text whose only such marks are there is left alone.
    """
    if not (marks := _count(text)):
        return text
    tokens = (token for block in _parser.parse(text) for token in block.children or [block])
    if marks == sum(_count(token.content) for token in tokens if token.type in _CODE):
        return text
    return _MARK.sub(lambda found: f"\\{found[1]}" if found[1] else found[0], text)


def _count(text: str) -> int:
    return sum(map(bool, _MARK.findall(text)))
