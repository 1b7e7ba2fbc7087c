"""One question from start to finish, and the Python API."""

from cragway.config.errors import CragwayError
from cragway.config.settings import Settings
from cragway.router.api import AsyncCragway, Cragway
from cragway.router.contract import Draft, Evidence, Query, Result

__all__ = [
    "AsyncCragway",
    "Cragway",
    "CragwayError",
    "Draft",
    "Evidence",
    "Query",
    "Result",
    "Settings",
]
