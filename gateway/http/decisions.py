"""Feedback, and the decision log for admin keys."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from cragway.config.errors import InvalidInputError
from cragway.config.files import shallow
from cragway.config.names import check_name
from cragway.config.policy import as_layer
from cragway.gateway.http.context import AnyCaller, Asker, Gateway, require_kb
from cragway.gateway.http.errors import RefusedError
from cragway.router.decisions import views
from cragway.router.decisions.gaps import Gaps, find_gaps
from cragway.router.decisions.ledger import MAX_READ, Selection
from cragway.router.decisions.log import DAY, QUEUE_HEAD, UnknownDecisionError
from cragway.router.decisions.record import Decision, Feedback
from cragway.router.decisions.replay import Replay, propose, what_if

MAX_PERIODS = 1000
MAX_EXPORT = 20_000


async def _absent_is_404() -> AsyncIterator[None]:
    try:
        yield
    except UnknownDecisionError as error:
        raise RefusedError(404, error.code, str(error)) from None


router = APIRouter(prefix="/v1", tags=["decisions"], dependencies=[Depends(_absent_is_404)])


class Volunteered(Feedback):
    id: str = Field(max_length=64, description="The `id` of a result.")


class Proposal(BaseModel):
    model_config = ConfigDict(extra="forbid")

    values: dict[str, Any] = Field({}, max_length=100, description="As for PATCH /v1/policies/KB.")
    flips: int = Field(20, ge=0, le=100, description="How many of the flips to list.")


class OverTime(BaseModel):
    periods: list[views.Period]
    truncated: bool = Field(description=f"Only the newest {MAX_READ:,} decisions were counted.")


class Confidences(BaseModel):
    histogram: views.Histogram
    thresholds: dict[str, dict[str, float]] = Field(description="In force, by route.")
    version: str = Field(description="Of that policy.")
    truncated: bool


async def _everything(kb: str, gateway: Gateway, caller: AnyCaller) -> Selection:
    caller.require("admin", check_name(kb))
    await require_kb(kb, gateway, caller)
    return Selection(kb, caller.allowed)


Everything = Annotated[Selection, Depends(_everything)]


async def _recent(
    selection: Everything, days: Annotated[float, Query(gt=0, le=3650)] = 7
) -> Selection:
    return replace(selection, since=time.time() - days * DAY)


Recent = Annotated[Selection, Depends(_recent)]


@router.post("/feedback")
async def feedback(body: Volunteered, gateway: Gateway, caller: Asker) -> dict[str, str]:
    """Label a result. It replaces any earlier feedback on it."""
    said = Feedback(**body.model_dump(exclude={"id"}))
    await gateway.parts.decisions.volunteer(body.id, said, caller.name, caller.allowed)
    return {"id": body.id, "origin": "volunteered"}


@router.get("/decisions/{kb}")
async def decisions(
    selection: Recent,
    gateway: Gateway,
    only: Literal["gaps", "labelled"] | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> list[Decision]:
    """The newest first."""
    return await gateway.parts.decisions.decisions(replace(selection, only=only, limit=limit))


@router.get("/decisions/{kb}/mix")
async def mix(
    selection: Recent, gateway: Gateway, hours: Annotated[int, Query(ge=1, le=720)] = 24
) -> OverTime:
    """Verdicts in each period of so many hours."""
    now, seconds = time.time(), hours * 3600
    if (now - selection.since) / seconds > MAX_PERIODS:
        raise InvalidInputError(f"that is over {MAX_PERIODS:,} periods; raise hours or lower days")
    trails = await gateway.parts.decisions.trails(selection)
    periods = await asyncio.to_thread(views.over_time, trails, selection.since, now, seconds)
    return OverTime(periods=periods, truncated=len(trails) == selection.limit)


@router.get("/decisions/{kb}/histogram")
async def histogram(
    selection: Recent, gateway: Gateway, bins: Annotated[int, Query(ge=1, le=200)] = 20
) -> Confidences:
    """Confidences before any web search, with the thresholds in force."""
    in_force = gateway.parts.centre.snapshot().policy(selection.kb)
    trails = await gateway.parts.decisions.trails(selection)
    found = await asyncio.to_thread(views.histogram, trails, selection.kb, bins)
    return Confidences(
        histogram=found,
        thresholds={route: dict(in_force.policy.thresholds_for(route)) for route in found.counts},
        version=in_force.version,
        truncated=len(trails) == selection.limit,
    )


@router.post("/decisions/{kb}/what-if")
async def replay(selection: Recent, body: Proposal, gateway: Gateway) -> Replay:
    """What these policy values would have done. Nothing is written, and no model runs."""
    snapshot, kb = gateway.parts.centre.snapshot(), selection.kb
    current, proposed = snapshot.policy(kb), propose(snapshot, kb, as_layer(shallow(body.values)))
    return await what_if(gateway.parts.decisions, selection, current.policy, proposed, body.flips)


@router.get("/decisions/{kb}/gaps")
async def gaps(
    selection: Recent, gateway: Gateway, limit: Annotated[int, Query(ge=1, le=200)] = 20
) -> Gaps:
    """Unanswered questions by topic, the most asked first."""
    parts = gateway.parts
    return await find_gaps(parts.decisions, selection, await parts.embedder(), limit)


@router.get("/decisions/{kb}/queue")
async def queue(
    selection: Everything,
    gateway: Gateway,
    limit: Annotated[int, Query(ge=1, le=QUEUE_HEAD // 4)] = 10,
) -> list[Decision]:
    """Unlabelled decisions in a random order. Label every one: skipping biases the sample."""
    return await gateway.parts.decisions.decisions(replace(selection, only="queue", limit=limit))


@router.put("/decisions/{kb}/queue/{id}")
async def label(
    id: str, selection: Everything, body: Feedback, gateway: Gateway, caller: AnyCaller
) -> dict[str, str]:
    """Label a decision that the queue offered, or correct its label."""
    log = gateway.parts.decisions
    await log.label_from_queue(selection.kb, id, body, caller.name, caller.allowed)
    return {"id": id, "origin": "queue"}


@router.get("/decisions/{kb}/export.csv", response_class=Response)
async def export(
    selection: Recent, gateway: Gateway, only: Literal["gaps", "labelled"] | None = None
) -> Response:
    """Up to 20,000 of the newest. A cell that starts like a formula gets a leading apostrophe."""
    found = await gateway.parts.decisions.decisions(replace(selection, only=only, limit=MAX_EXPORT))
    headers = {
        "Content-Disposition": 'attachment; filename="decisions.csv"',
        "X-Content-Type-Options": "nosniff",
        "X-Truncated": str(len(found) == MAX_EXPORT).lower(),
    }
    return Response(await asyncio.to_thread(views.as_csv, found), 200, headers, "text/csv")


@router.get("/decisions/{kb}/{id}")
async def decision(id: str, selection: Everything, gateway: Gateway) -> Decision:
    """One decision, with its labels."""
    found = await gateway.parts.decisions.find(id, selection.allowed)
    if selection.kb not in found.detail.searched:
        raise UnknownDecisionError
    return found
