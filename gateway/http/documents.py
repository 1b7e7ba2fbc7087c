"""Adding, replacing and deleting documents."""

from fastapi import APIRouter

router = APIRouter(prefix="/v1/kb", tags=["documents"])
