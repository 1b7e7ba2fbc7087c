"""Adding, replacing and deleting documents."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator
from pydantic_core import to_json

from cragway.config.names import check_name
from cragway.gateway.http.context import AnyCaller, Gateway
from cragway.gateway.http.errors import RefusedError
from cragway.knowledge import uploads
from cragway.knowledge.shelf import Entry
from cragway.knowledge.sources import MAX_ID_CHARS
from cragway.router import AsyncCragway

router = APIRouter(prefix="/v1/kb", tags=["documents"])

MAX_DOCUMENTS = 1000
MAX_TEXT_CHARS = 2_000_000
MAX_METADATA_BYTES = 16_000  # Each passage carries a copy.
_FILE_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}


class Document(BaseModel):
    model_config = ConfigDict(extra="forbid")

    title: str = Field("", max_length=1000)
    text: str = Field(max_length=MAX_TEXT_CHARS)
    metadata: dict[str, JsonValue] = {}

    @field_validator("metadata")
    @classmethod
    def _small(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if (size := len(to_json(metadata))) > MAX_METADATA_BYTES:
            raise ValueError(f"{size:,} bytes; the limit is {MAX_METADATA_BYTES:,}")
        return metadata

    def entry(self, id_: str) -> Entry:
        return uploads.from_text(id_, self.title, self.text, self.metadata)


class NamedDocument(Document):
    id: str = Field(max_length=MAX_ID_CHARS)


class Batch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    documents: list[NamedDocument] = Field(min_length=1, max_length=MAX_DOCUMENTS)


class Stored(BaseModel):
    documents: dict[str, uploads.Change] = Field(description="What became of each, by its id.")
    warnings: list[str]


async def _writable(kb: str, caller: AnyCaller) -> str:
    caller.require("ingest", kb)
    return check_name(kb)


Writable = Annotated[str, Depends(_writable)]


@contextmanager
def _statuses() -> Iterator[None]:
    try:
        yield
    except uploads.IdClashError as error:
        raise RefusedError(409, error.code, str(error)) from None
    except uploads.UnknownDocumentError as error:
        raise RefusedError(404, error.code, str(error)) from None


async def _put(
    gateway: AsyncCragway, kb: str, entries: Sequence[Entry], warning: str = ""
) -> Stored:
    with _statuses():
        changes = await gateway.parts.stores.put(kb, gateway.parts.centre.snapshot(), entries)
    return Stored(documents=changes, warnings=[warning] if warning else [])


@router.post("/{kb}/documents")
async def put_documents(name: Writable, batch: Batch, gateway: Gateway) -> Stored:
    """Add or replace several documents. If one is invalid, none is stored."""
    entries = (each.entry(each.id) for each in batch.documents)
    return await _put(gateway, name, await asyncio.to_thread(uploads.within_limit, entries))


@router.put("/{kb}/documents/{id:path}")
async def put_document(name: Writable, id: str, document: Document, gateway: Gateway) -> Stored:
    """Add or replace one document. The first one creates the knowledge base."""
    return await _put(gateway, name, [await asyncio.to_thread(document.entry, id)])


@router.put("/{kb}/files/{id:path}", openapi_extra={"requestBody": _FILE_BODY})
async def put_file(name: Writable, id: str, request: Request, gateway: Gateway) -> Stored:
    """Add or replace one document from a file's bytes. The id's ending says how to read them."""
    entry, warning = await asyncio.to_thread(uploads.from_file, id, await request.body())
    return await _put(gateway, name, [entry], warning)


@router.delete("/{kb}/documents/{id:path}", status_code=204)
async def delete_document(name: Writable, id: str, gateway: Gateway) -> None:
    """Delete a document that was sent as text or as a file."""
    with _statuses():
        await gateway.parts.stores.drop(name, gateway.parts.centre.snapshot(), id)
