"""A LangChain retriever and an agent tool, over a gateway in this process or a running server."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, Literal, Self

import httpx2
from langchain_core.callbacks import (
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForRetrieverRun,
)
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import ArgsSchema, BaseTool, ToolException
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from cragway.config.errors import (
    ConfigurationError,
    CragwayError,
    InvalidInputError,
    OutageError,
    UnknownKnowledgeBaseError,
)
from cragway.config.settings import Seconds, Url
from cragway.knowledge.filters import Filter
from cragway.router.api import AsyncCragway, Cragway, as_query
from cragway.router.contract import Query, Result
from cragway.router.display import SEARCH_DESCRIPTION, briefing

_RESULT = TypeAdapter(Result)
_ERRORS: dict[str, type[CragwayError]] = {
    "too_large": InvalidInputError,
    "rate_limited": OutageError,
    "overloaded": OutageError,
    **{kind.code: kind for kind in (InvalidInputError, UnknownKnowledgeBaseError, OutageError)},
}


class _Search(BaseModel):
    """Where to search. Give either `gateway` or `url`."""

    model_config = ConfigDict(arbitrary_types_allowed=True, hide_input_in_errors=True)

    gateway: Cragway | AsyncCragway | None = None
    url: Url | None = None
    api_key: SecretStr | None = None
    timeout: Seconds = 70  # Past the server's default deadline, so that its own reply comes first.
    kb: str | list[str] | None = None
    filter: Filter | dict[str, Any] | None = Field(None, union_mode="left_to_right")
    web: bool = True

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.gateway is None) == (self.url is None):
            raise ValueError("give either `gateway=Cragway()` or the `url` of a running server")
        return self

    def _query(self, question: str) -> Query:
        return as_query(question, kb=self.kb, filter=self.filter, web=self.web)

    def _retrieve(self, query: Query) -> Result:
        if isinstance(self.gateway, AsyncCragway):
            raise InvalidInputError("an AsyncCragway serves only `ainvoke`; Cragway serves both")
        if self.gateway:
            return self.gateway.retrieve(query)
        with self._reaching():
            return self._read(httpx2.post(**self._request(query)))

    async def _aretrieve(self, query: Query) -> Result:
        if isinstance(self.gateway, AsyncCragway):
            return await self.gateway.retrieve(query)
        if self.gateway:
            return await asyncio.to_thread(self.gateway.retrieve, query)
        with self._reaching():
            # LangChain never closes a retriever, so no connection outlives the call.
            async with httpx2.AsyncClient() as client:
                return self._read(await client.post(**self._request(query)))

    def _request(self, query: Query) -> dict[str, Any]:
        key = self.api_key.get_secret_value().strip() if self.api_key else ""
        return {
            "url": f"{self.url}/v1/retrieve",
            "json": query.model_dump(mode="json", exclude_none=True),
            "headers": {"Authorization": f"Bearer {key}".encode()} if key else {},
            "timeout": self.timeout,
        }

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            raise OutageError(f"{self.url} cannot be reached ({type(error).__name__})") from None

    def _read(self, reply: httpx2.Response) -> Result:
        """The server's errors become those that a gateway in this process would raise."""
        try:
            if reply.status_code == 200:
                return _RESULT.validate_json(reply.content)
            problem = _Failure.model_validate_json(reply.content).error
        except ValidationError:
            message = f"{self.url} answered HTTP {reply.status_code}, and not as Cragway would"
            raise OutageError(message) from None
        raise _ERRORS.get(problem.code, ConfigurationError)(problem.message)


class _Problem(BaseModel):
    code: str
    message: str


class _Failure(BaseModel):
    error: _Problem


def _documents(result: Result) -> list[Document]:
    shared = {"verdict": result.verdict, "confidence": result.confidence, "request": result.id}
    documents = []
    for item in result.evidence:
        metadata = asdict(item) | shared | {"source": item.url or item.document}
        del metadata["text"], metadata["strips"]
        documents.append(Document(item.text, metadata=metadata))
    return documents


class CragwayRetriever(_Search, BaseRetriever):
    """Graded, refined evidence as documents. There are none when the verdict is incorrect."""

    model_config = ConfigDict(extra="forbid")  # A misspelt `kb` would widen the search.

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun
    ) -> list[Document]:
        return _documents(self._retrieve(self._query(query)))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun
    ) -> list[Document]:
        return _documents(await self._aretrieve(self._query(query)))


class _Arguments(BaseModel):
    question: str = Field(description="A complete question that stands alone.")


class CragwayTool(_Search, BaseTool):
    """The model reads the evidence and its verdict. The message's artifact is the documents."""

    model_config = ConfigDict(extra="forbid")

    name: str = "search_documents"
    description: str = SEARCH_DESCRIPTION
    args_schema: ArgsSchema | None = _Arguments
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: Any = True

    def _run(self, question: str) -> tuple[str, list[Document]]:
        result = self._retrieve(self._asked(question))
        return briefing(result), _documents(result)

    async def _arun(self, question: str) -> tuple[str, list[Document]]:
        result = await self._aretrieve(self._asked(question))
        return briefing(result), _documents(result)

    def _asked(self, question: str) -> Query:
        """The model is told of a bad question, which it can mend. Other errors are raised."""
        try:
            as_query(question)
        except InvalidInputError as error:
            raise ToolException(str(error)) from None
        return self._query(question)
