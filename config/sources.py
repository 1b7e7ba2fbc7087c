"""Choosing the source of live configuration."""

from cragway.config.settings import Settings
from cragway.config.source import FileSource, Source


def open_source(settings: Settings) -> Source:
    home = settings.home
    if not settings.consul:
        return FileSource(home / "policies", home / "snapshots" / "files")
    from cragway.config.consul_source import ConsulSource

    return ConsulSource(
        settings.consul, home / "snapshots", lambda: [p.name for p in home.glob("indexes/[!.]*")]
    )
