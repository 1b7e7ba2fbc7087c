"""Time, LLM calls and tokens to a full answer: Cragway, LangGraph's CRAG and Haystack's fallback.

python bench/peers.py SUITE... [--questions 8]

All run as libraries in this process, on the same store and the same simulated LLM and web. They
take each question in turn, in a shuffled order, and nothing overlaps. Calls and tokens do not
depend on the waits, so `--call-ms 0 --token-ms 0` counts them on many more questions in that time.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median

import httpx2
from harness import (
    Question,
    Suite,
    arguments,
    cragway,
    draw,
    fresh_home,
    listening,
    mean,
    ms,
    search,
    shuffled,
    table,
)
from pipelines import MODEL, haystack_fallback, langgraph_crag
from simulated import CRAGWAY_KINDS, Call, Oracle, Simulation
from tokenizers import Tokenizer

from cragway.config.settings import EMBEDDER, LlmSettings, WebSettings
from cragway.knowledge.shelf import whole
from cragway.router import AsyncCragway, Settings

K = 5
SERIAL, PARALLEL, FALLBACK = "(a) LangGraph CRAG", "(b) graded in parallel", "(c) Haystack fallback"
OURS = {"Cragway": False, "Cragway, web allowed": True}
"""Whether a request may use the web. One that may not is answered as under the default policy."""

Contender = Callable[[Question], str]


@dataclass(frozen=True)
class Run:
    contender: str
    question: Question
    seconds: float
    calls: list[Call]
    searches: int
    answered: bool

    @property
    def prompt_tokens(self) -> int:
        return sum(call.prompt_tokens for call in self.calls)


def contenders(stack: ExitStack, url: str, suites: Sequence[Suite]) -> dict[str, Contender]:
    runner, client = stack.enter_context(asyncio.Runner()), stack.enter_context(httpx2.Client())
    llm = LlmSettings(base_url=url, model=MODEL)
    gateway = AsyncCragway(Settings(llm=llm, web=WebSettings(provider="searxng", url=url)))
    stack.callback(lambda: runner.run(gateway.close()))

    def retrieve(kb: str, text: str) -> list[str]:
        return [whole(passage) for passage in runner.run(search(gateway, kb, text, K))]

    def web(text: str) -> list[str]:
        found = client.get(f"{url}/search", params={"q": text}).raise_for_status().json()
        return [result["content"] for result in found["results"]]

    def peer(build: Callable[..., Callable[[str], str]]) -> Contender:
        built = {suite.name: build(url, partial(retrieve, suite.name), web) for suite in suites}
        return lambda question: built[question.kb](question.text)

    def ours(allowed: bool, question: Question) -> str:
        result = runner.run(gateway.ask(question.text, kb=question.kb, web=allowed))
        if result.degraded:
            raise SystemExit(f"Cragway could not use the simulation's reply: {result.degraded}")
        return result.answer

    return {
        SERIAL: peer(partial(langgraph_crag, parallel=False)),
        PARALLEL: peer(partial(langgraph_crag, parallel=True)),
        FALLBACK: peer(haystack_fallback),
    } | {name: partial(ours, allowed) for name, allowed in OURS.items()}


def measure(
    simulation: Simulation, everyone: dict[str, Contender], asked: list[tuple[Question, Oracle]]
) -> list[Run]:
    runs = []
    for number, (question, oracle) in enumerate(asked):
        for name in shuffled(everyone, number):
            simulation.oracle, simulation.calls, simulation.searches = oracle, [], 0
            started = time.perf_counter()
            answer = everyone[name](question)
            took = time.perf_counter() - started
            answered = bool(oracle.answer) and oracle.answer in answer
            runs.append(Run(name, question, took, simulation.calls, simulation.searches, answered))
    return runs


def compare(group: str, runs: Sequence[Run]) -> list[dict[str, object]]:
    each = {
        name: [run for run in runs if run.contender == name]
        for name in (SERIAL, PARALLEL, FALLBACK, *OURS)
    }
    times = {name: median(run.seconds for run in own) for name, own in each.items()}
    calls = {name: fmean(len(run.calls) for run in own) for name, own in each.items()}
    tokens = {name: fmean(run.prompt_tokens for run in own) for name, own in each.items()}
    return [
        {
            "Questions": f"{group} ({len(own)})" if name == SERIAL else "",
            "Pipeline": name,
            "Median ms": ms([run.seconds for run in own]),
            "÷ a": f"{times[name] / times[SERIAL]:.2f}",
            "÷ b": f"{times[name] / times[PARALLEL]:.2f}",
            "Calls": f"{calls[name]:.2f}",
            "Calls ÷ a": f"{calls[name] / calls[SERIAL]:.2f}",
            "Prompt tokens": f"{tokens[name]:,.0f}",
            "Tokens ÷ a": f"{tokens[name] / tokens[SERIAL]:.2f}",
            "Tokens ÷ c": f"{tokens[name] / tokens[FALLBACK]:.2f}",
            "Web": mean(run.searches for run in own),
            "Answered": mean(run.answered for run in own if run.question.answerable),
        }
        for name, own in each.items()
    ]


def by_kind(name: str, runs: Sequence[Run]) -> list[dict[str, object]]:
    own = [run for run in runs if run.contender == name]
    return [
        {
            "Set-up": name,
            "Prompt": kind,
            "Calls": f"{len(calls) / len(own):.2f}",
            "Prompt tokens": f"{sum(call.prompt_tokens for call in calls) / len(own):.0f}",
            "Prompt tokens a call": mean((call.prompt_tokens for call in calls), ".0f"),
            "Output tokens a call": mean((call.output_tokens for call in calls), ".0f"),
        }
        for kind in CRAGWAY_KINDS.values()
        if (calls := [call for run in own for call in run.calls if call.kind == kind])
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--questions", type=int, default=8, help="of each suite")
    parser.add_argument("--call-ms", type=float, default=300)
    parser.add_argument("--token-ms", type=float, default=10)
    parser.add_argument("--tokenizer", default=EMBEDDER, help="a hub name")
    parser.add_argument("--web-mode", default="when_incorrect", help="where the web is allowed")
    args = parser.parse_args()
    suites = {suite.name: suite for suite in args.suites}
    asked = [(q, Oracle(q, suites[q.kb])) for q in draw(args.suites, args.questions)]
    simulation = Simulation(Tokenizer.from_pretrained(args.tokenizer), 0, 0)
    with fresh_home(args.suites), listening(simulation.handler()) as url, ExitStack() as stack:
        cragway("policy", "set", "defaults", f"web.mode={args.web_mode}")
        everyone = contenders(stack, url, args.suites)
        measure(simulation, everyone, list({pair[0].kb: pair for pair in asked}.values()))
        simulation.call_seconds = args.call_ms / 1000
        simulation.token_seconds = args.token_ms / 1000
        runs = measure(simulation, everyone, asked)
    groups = {name: [run for run in runs if run.question.kb == name] for name in suites}
    groups |= {"pooled": runs, "answerable": [run for run in runs if run.question.answerable]}
    table(
        f"Simulated LLM: {args.call_ms:g} ms a call and {args.token_ms:g} ms an output token; k = "
        f"{K} for the peers. Calls, tokens and web searches are means per question. Answered is "
        "the share of answerable questions where the answer reached the LLM and came back.",
        [row for group, own in groups.items() if own for row in compare(group, own)],
    )
    table(
        "Cragway's calls to the simulated LLM, per question, pooled.",
        [row for name in OURS for row in by_kind(name, runs)],
    )


if __name__ == "__main__":
    main()
