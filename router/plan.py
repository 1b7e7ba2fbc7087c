"""Multi-hop with an LLM: it splits the question, and independent steps run side by side."""

import asyncio
import re
from dataclasses import replace

from pydantic import BaseModel, Field

from cragway.crag.prompts import PLAN, prompt
from cragway.crag.stage import Finding, Lookup, Need, Stage
from cragway.crag.verdict import VERDICTS
from cragway.models.chat import Chat

_EARLIER = re.compile(r"#(\d{1,2})(?!\d)")
MAX_STEPS = 6


class _Plan(BaseModel):
    steps: list[str] = Field(min_length=1, max_length=MAX_STEPS)


async def plan(chat: Chat, question: str, max_hops: int) -> list[list[tuple[int, str]]]:
    """Numbered steps in waves, each needing only the waves before. Empty if there is no plan."""
    reply = await chat.json(prompt(PLAN, question=question), _Plan)
    depths: dict[int, int] = {}
    waves: dict[int, list[tuple[int, str]]] = {}
    for number, step in enumerate(reply.steps if reply else [], 1):
        needed = {int(n) for n in _EARLIER.findall(step)}
        if not step.strip() or not needed <= depths.keys():
            chat.reject()
            return []
        depths[number] = 1 + max((depths[n] for n in needed), default=0)
        waves.setdefault(depths[number], []).append((number, step[:1000]))
    return list(waves.values()) if len(depths) > 1 and len(waves) <= max_hops else []


async def run(stage: Stage, waves: list[list[tuple[int, str]]]) -> list[Finding]:
    """Each step's finding. The last is the weakest, as a chain is no surer than that step."""
    done: dict[int, Finding] = {}

    def answer(match: re.Match[str]) -> str:
        best = done[int(match[1])].grades[0]
        return best.answer or best.passage.strips[best.answer_strip].strip()

    for hop, wave in enumerate(waves, 1):
        questions = [_EARLIER.sub(answer, step) for _, step in wave]
        found = await asyncio.gather(*(stage.seek(Need(q, [Lookup(q)], hop)) for q in questions))
        done |= {number: finding for (number, _), finding in zip(wave, found, strict=True)}
        for finding in found:
            stage.record(finding, "hop")
        if any(finding.verdict == "incorrect" for finding in found):
            break
    findings = sorted(done.values(), key=lambda f: (-VERDICTS.index(f.verdict), -f.confidence))
    weakest = findings.pop()
    chain = tuple(
        replace(best, link=best.confidence, link_strip=best.answer_strip)
        for finding in done.values()
        if finding is not weakest
        for best in finding.grades[:1]
    )
    return [*findings, replace(weakest, need=replace(weakest.need, chain=chain), ms=0)]
