"""What `cragway doctor` tries. Each check takes the same path as a question would."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from dotenv import dotenv_values
from opentelemetry.sdk.metrics.export import MetricsData

from cragway.config import telemetry
from cragway.config.centre import InForce, Snapshot
from cragway.config.errors import ConfigurationError, CragwayError, OutageError
from cragway.config.settings import Connection, Settings
from cragway.crag.evaluator import Pair
from cragway.gateway.keys import parse_key
from cragway.knowledge.bindings import DEFAULT_CONNECTION
from cragway.knowledge.cluster import Cluster
from cragway.knowledge.documents import Passage
from cragway.knowledge.store import Search
from cragway.models.chat import ChatModel, Usage
from cragway.router import AsyncCragway
from cragway.router.parts import Parts

PROBE = "opening hours"
EXPORT_SECONDS = 3


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed", "off"]
    detail: str
    fix: str = ""


async def examine(settings: Settings) -> list[Check]:
    checks = [*_variables(), await _try("home", _home(settings), "Set CRAGWAY_HOME.")]
    async with AsyncCragway(settings) as gateway:
        for group in (_models, _clusters, _configuration, _outside):
            checks += [check async for check in group(gateway.parts)]
    return [*checks, *await _collectors()]


async def _try(name: str, work: Awaitable[str], fix: str = "") -> Check:
    """`fix` is for errors that do not say themselves what to do."""
    try:
        return Check(name, "ok", await work)
    except (CragwayError, OSError) as error:
        return Check(name, "failed", str(error), fix)


def _variables() -> Iterator[Check]:
    """The settings ignore a name that they do not know, so a typo turns a service off."""
    file = Settings.model_config["env_file"]
    names = {*os.environ, *(dotenv_values(str(file), encoding="utf-8-sig") if file else ())}
    known = [f"CRAGWAY_{field.upper()}" for field in Settings.model_fields]
    ours = sorted(name for name in map(str.upper, names) if name.startswith("CRAGWAY_"))
    if not (unknown := [name for name in ours if name.partition("__")[0] not in known]):
        yield Check("settings", "ok", "valid")
    for name in unknown:
        nested = [f"{k}_{name.removeprefix(k)}" for k in known if name.startswith(f"{k}_")]
        near = nested or get_close_matches(name.partition("__")[0], known, cutoff=0.85)
        fix = f"Did you mean {near[0]}?" if near else ""
        yield Check("settings", "warning", f"{name} is not a setting, and is ignored", fix)


async def _home(settings: Settings) -> str:
    home = settings.home.absolute()
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise ConfigurationError(f"{nearest} is not a folder that this user can write")
    return str(home)


async def _models(parts: Parts) -> AsyncIterator[Check]:
    async def classifier() -> str:
        await (await parts.classifier()).classify(PROBE)
        return "loaded"

    async def evaluator() -> str:
        model = await parts.evaluator()
        await model.grade([Pair(PROBE, Passage("probe", 0, (), ("We open at nine.",)))])
        return model.identity

    async def embedder() -> str:
        model = await parts.embedder()
        return f"{model.name}, {(await model.embed([PROBE])).shape[1]} dimensions"

    def fix(name: str, remote: object = None) -> str:
        if remote:
            return f"Check the server, and CRAGWAY_REMOTE_{name}__URL, __MODEL and __API_KEY."
        return f"Check CRAGWAY_{name} if it is set, and that CRAGWAY_CACHE can be written."

    settings = parts.settings
    yield await _try("classifier", classifier(), fix("CLASSIFIER"))
    yield await _try("evaluator", evaluator(), fix("EVALUATOR", settings.remote_evaluator))
    yield await _try("embedder", embedder(), fix("EMBEDDER", settings.remote_embedder))


async def _clusters(parts: Parts) -> AsyncIterator[Check]:
    async def connect(name: str, connection: Connection) -> str:
        cluster = Cluster(name, connection)
        try:
            return f"answers; vectors by {await cluster.vector_kind()}"
        finally:
            await cluster.close()

    named = {DEFAULT_CONNECTION: parts.settings.elasticsearch, **parts.settings.connections}
    for name, connection in named.items():
        if connection:
            prefix = "ELASTICSEARCH" if name == DEFAULT_CONNECTION else f"CONNECTIONS__{name}"
            fix = f"Check the cluster, and CRAGWAY_{prefix.upper()}__URL and its credentials."
            yield await _try(f"cluster {name}", connect(name, connection), fix)


async def _configuration(parts: Parts) -> AsyncIterator[Check]:
    async def source() -> str:
        await parts.start()
        if problem := parts.centre.source.problem():
            raise OutageError(problem)
        return "Consul" if parts.settings.consul else str(parts.settings.home / "policies")

    yield await _try("source", source())
    try:
        snapshot = parts.centre.snapshot()
    except CragwayError:
        yield Check("policies", "failed", "unknown, so no question can be served")
        return
    for check in (*_policies(snapshot, parts.settings), _keys(snapshot)):
        yield check
    try:
        names = await parts.stores.names(snapshot)
    except CragwayError as error:
        yield Check("kb", "failed", str(error))
        return
    if not names:
        yield Check("kb", "warning", "there is none yet", "Run `cragway ingest KB PATH`.")
    for name in names:
        yield await _try(f"kb {name}", _search(parts, snapshot, name))


def _policies(snapshot: Snapshot, settings: Settings) -> Iterator[Check]:
    if not (errors := dict.fromkeys(snapshot.errors().values())):
        yield Check("policies", "ok", "valid")
    for error in errors:
        yield Check("policies", "failed", error, "Correct it. Until then, its web search is off.")
    for key, found in snapshot.policies.items():
        if isinstance(found, InForce) and found.policy.web.mode != "never" and not settings.web:
            detail = f"{key} allows the web, but there is no provider"
            yield Check("policies", "warning", detail, "Set CRAGWAY_WEB__PROVIDER.")


def _keys(snapshot: Snapshot) -> Check:
    keys = {id_: parse_key(entry) for id_, entry in snapshot.under("keys").items()}
    if not keys:
        return Check("keys", "off", "none, so only this machine is served")
    damaged = [id_ for id_, key in keys.items() if not key]
    live = sum(not key.revoked for key in keys.values() if key)
    detail = f"{live} in force" + (f"; damaged: {', '.join(damaged)}" if damaged else "")
    if damaged or not live:
        return Check("keys", "warning", detail, "`cragway keys create NAME` makes another.")
    return Check("keys", "ok", detail)


async def _search(parts: Parts, snapshot: Snapshot, name: str) -> str:
    store = await parts.stores.open(name, snapshot)
    (vector,) = await (await parts.embedder()).embed([PROBE])
    await store.search(Search(PROBE, vector, 1))
    summary = await parts.stores.summary(name, snapshot)
    return f"{summary.documents:,} documents, {summary.store}"


async def _outside(parts: Parts) -> AsyncIterator[Check]:
    async def chat(model: ChatModel) -> str:
        await model.complete([("user", "Reply with the word OK.")], Usage())
        return "answers"

    async def search() -> str:
        assert parts.web
        return f"{len(await parts.web.search(PROBE, []))} results"

    llm, web = parts.settings.llm, parts.settings.web
    if llm and parts.llm:
        fix = "Check CRAGWAY_LLM__BASE_URL (it usually ends in /v1), __API_KEY and the model name."
        models = {llm.model: parts.llm.writer, llm.judge_model or llm.model: parts.llm.judge}
        for name, model in models.items():
            yield await _try(f"llm {name}", chat(model), fix)
    else:
        yield Check("llm", "off", "answers are quoted from the documents")
    if not web:
        yield Check("web", "off", "no provider is set")
    elif web.provider == "searxng":
        fix = "Check CRAGWAY_WEB__URL. A 403 means that its `search.formats` lacks `json`."
        yield await _try("web", search(), fix)
    else:
        yield await _try("web", search(), "Check CRAGWAY_WEB__API_KEY, and the account's balance.")


async def _collectors() -> list[Check]:
    try:
        wanted = telemetry.destinations()
    except ConfigurationError as error:
        return [Check("telemetry", "failed", str(error))]
    checks = []
    for signal in telemetry.SIGNALS:
        if signal not in wanted:
            checks.append(Check(signal, "off", "not exported by OTLP"))
            continue
        fix = (
            "Check OTEL_EXPORTER_OTLP_ENDPOINT, _HEADERS and _PROTOCOL (port 4318 is usually "
            f"http/protobuf, 4317 grpc). If it takes no {signal}, set "
            f"OTEL_{signal.upper()}_EXPORTER=none."
        )
        checks.append(await _try(signal, asyncio.to_thread(_export, wanted[signal]), fix))
    return checks


def _export(destination: telemetry.Destination) -> str:
    """An empty batch passes the same door as a full one, and leaves nothing behind."""
    exporter = destination.exporter(EXPORT_SECONDS)
    try:
        result = exporter.export([] if destination.signal == "traces" else MetricsData([]))
    finally:
        exporter.shutdown()
    if result.name != "SUCCESS":
        raise OutageError(f"the collector did not accept an export by {destination.protocol}")
    return f"accepted by {destination.protocol}"
