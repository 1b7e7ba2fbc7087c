"""Knowledge base names, which become folder names and policy keys."""

import re

from cragway.config.errors import InvalidInputError

_NAME = re.compile(r"\w[\w.-]{0,63}")


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{name[:80]!r} is not a knowledge base name: use up to 64 letters, digits, "
            "'_', '-' or '.', and start with a letter or digit"
        )
    if name == "defaults":
        raise InvalidInputError(
            "the name 'defaults' is kept for the policy that all others inherit"
        )
    return name
