"""Choosing the source of live configuration."""

from cragway.config.settings import Settings
from cragway.config.source import FileSource, Source


def open_source(settings: Settings) -> Source:
    return FileSource(settings.home / "policies")
