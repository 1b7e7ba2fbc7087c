"""Process settings, from `CRAGWAY_*` variables and `.env`."""

import re
from io import StringIO
from pathlib import Path
from typing import Annotated, Literal

from dotenv.parser import parse_stream
from platformdirs import user_cache_path, user_data_path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from cragway.config.errors import ConfigurationError, InvalidInputError, describe
from cragway.config.files import decode

EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
Url = Annotated[
    str, Field(pattern=r"^https?://[^/\s]+\S*$"), AfterValidator(lambda u: u.rstrip("/"))
]
Seconds = Annotated[float, Field(gt=0)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class LlmSettings(_Section):
    base_url: Url = "https://api.openai.com/v1"
    model: str
    api_key: SecretStr | None = None
    judge_model: str | None = None
    timeout: Seconds = 20


class WebSettings(_Section):
    provider: Literal["searxng", "tavily", "bocha"]
    url: Url | None = None
    api_key: SecretStr | None = None
    timeout: Seconds = 8


class ModelServer(_Section):
    """A server that speaks `/embeddings` or `/rerank`."""

    url: Url
    model: str
    api_key: SecretStr | None = None
    timeout: Seconds = 20


class RerankServer(ModelServer):
    api: Literal["tei", "vllm"]
    scale: Literal["probability", "logit"]


class Connection(_Section):
    """An Elasticsearch or OpenSearch cluster."""

    url: Url
    username: str | None = None
    password: SecretStr | None = None
    api_key: SecretStr | None = None
    ca_certs: UserPath | None = None
    timeout: Seconds = 10


class ConsulSettings(_Section):
    url: Url
    token: SecretStr | None = None
    prefix: str = "cragway"
    ca_cert: UserPath | None = None
    client_cert: UserPath | None = None
    client_key: UserPath | None = None


class DecisionSettings(_Section):
    enabled: bool = True
    days: float = Field(30, gt=0, le=36_500)
    keep: int = Field(1_000_000, ge=1, le=10**12)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CRAGWAY_",
        env_nested_delimiter="__",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
    )

    home: UserPath = Field(default_factory=lambda: user_data_path("cragway"))
    cache: UserPath = Field(default_factory=lambda: user_cache_path("cragway"))
    embedder: str = EMBEDDER
    evaluator: UserPath | None = None
    classifier: UserPath | None = None
    remote_embedder: ModelServer | None = None
    remote_evaluator: RerankServer | None = None
    llm: LlmSettings | None = None
    web: WebSettings | None = None
    elasticsearch: Connection | None = None
    """The connection named `default`, where new knowledge bases go."""
    connections: dict[str, Connection] = {}
    consul: ConsulSettings | None = None
    decisions: DecisionSettings = DecisionSettings()
    deadline: Seconds = 60
    max_questions: int = Field(128, ge=1)
    """How many a server has in hand. Two cores clear this many well within the deadline."""
    trace_content: bool = False


def _check_env_file(path: Path) -> None:
    """The library skips what it cannot parse, which would turn a service off unnoticed."""
    for statement in parse_stream(StringIO(decode(path.read_bytes()))):
        text, line = statement.original
        if statement.value is None and re.match(r"\s*[^#=\s]*\s*\b(CRAGWAY|OTEL)_", text):
            line += text[: len(text) - len(text.lstrip())].count("\n")
            raise InvalidInputError(f"line {line} is not NAME=value, or leaves a quote open")


def load_settings() -> Settings:
    try:
        if (name := Settings.model_config["env_file"]) and Path(str(name)).is_file():
            _check_env_file(Path(str(name)))
        return Settings()
    except ValidationError as error:
        raise ConfigurationError(f"invalid CRAGWAY_ setting: {describe(error.errors())}") from None
    except SettingsError as error:
        raise ConfigurationError(f"invalid CRAGWAY_ setting: {error}") from None
    except (InvalidInputError, OSError, UnicodeDecodeError) as error:
        raise ConfigurationError(f".env: {error}") from None
