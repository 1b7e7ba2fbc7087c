"""The time of a question through each interface, on a small input and on a large one, with no LLM.

python bench/interfaces.py SUITE... [--passages 20000] [--rounds 4]

Small is a short question to the first suite. Large is a long question after a long conversation, to
all of the suites among synthetic distractors. Needs `chromium` on PATH.
"""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from statistics import median

from clients import Ask, clients
from distractors import NOTE, build
from harness import (
    Json,
    Question,
    Suite,
    arguments,
    cragway,
    draw,
    fresh_home,
    ms,
    seconds,
    serving,
    shuffled,
    table,
)
from playwright.sync_api import sync_playwright

from cragway.router import Cragway

LARGE = "large"
QUESTION_CHARS = 2000
TURN_CHARS = 2000
TURNS = 100
BASE = "Native HTTP"
WITH_HISTORY = ("Python", BASE, "OpenAI SDK", "OpenAI SDK, streamed")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def enlarged(question: Question, suite: Suite, seed: int) -> Json:
    """As from someone who pastes text above the question, late in a conversation."""
    strips = cycle(strip for passage in shuffled(suite.passages, seed) for strip in passage.strips)

    def prose(size: int) -> str:
        text = ""
        while len(text) < size:
            text += next(strips).replace("\n", " ")
        return text[:size]

    roles = islice(cycle(["user", "assistant"]), TURNS)
    return {
        "question": f"{prose(QUESTION_CHARS - len(question.text) - 1)} {question.text}".strip(),
        "kb": LARGE,
        "history": [{"role": role, "content": prose(TURN_CHARS)} for role in roles],
    }


@contextmanager
def console(url: str, chromium: str, kbs: Sequence[str]) -> Iterator[dict[str, Ask]]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        pages = {kb: browser.new_page(locale="en-GB") for kb in kbs}
        for kb, page in pages.items():
            page.goto(f"{url}/#page=playground&kb={kb}")

        def load(body: Json) -> None:
            pages[body["kb"]].reload()
            pages[body["kb"]].wait_for_function("() => document.querySelector('form input.grow')")

        def ask(body: Json) -> None:
            page = pages[body["kb"]]
            page.get_by_label("Question").fill(body["question"])
            page.keyboard.press("Enter")  # This clears the last result.
            # Checked on every frame, where a locator would wait longer and longer between checks.
            page.wait_for_function("() => document.querySelector('.result')")

        yield {"Console, loading the page": load, "Console, asking": ask}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--passages", type=int, default=20_000, help="in the large knowledge base")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    if not (chromium := shutil.which("chromium")):
        parser.error("chromium is not on PATH")
    first = args.suites[0]
    questions = draw([first], args.rounds + 1)
    times: dict[tuple[str, bool], list[float]] = defaultdict(list)
    with fresh_home([first]) as home:
        asyncio.run(build(home, args.suites, questions, {LARGE: args.passages}))
        with (
            serving() as server,
            Cragway() as gateway,
            clients(server) as protocols,
            console(server.url, chromium, [first.name, LARGE]) as browser,
        ):
            everyone: dict[str, Ask] = {
                "`cragway --help`": lambda body: cragway("--help"),
                "`cragway ask`": lambda b: cragway("ask", "--kb", b["kb"], "--", b["question"]),
                "Python": lambda body: gateway.ask(**body),
                **protocols,
                **browser,
            }
            for number, question in enumerate(questions):
                for large, body in (
                    (False, question.body),
                    (True, enlarged(question, first, number)),
                ):
                    for name in shuffled(everyone, number):
                        times[name, large].append(seconds(everyone[name], body))
    warm = {key: own[1:] for key, own in times.items()}
    middle = {key: median(own) for key, own in warm.items()}
    table(
        f"Medians of {len(questions) - 1}, when warm. Small: {len(first.passages):,} passages. "
        f"Large: a question of {QUESTION_CHARS:,} characters, {TURNS} turns of {TURN_CHARS:,} "
        f"where the interface takes a history, and {args.passages:,} passages, of which "
        f"{sum(len(suite.passages) for suite in args.suites):,} are real. {NOTE}",
        [
            {
                "Interface": name,
                "Small, ms": ms(warm[name, False]),
                "Small ÷ HTTP": f"{middle[name, False] / middle[BASE, False]:.2f}",
                "Large, ms": ms(warm[name, True]),
                "Large ÷ HTTP": f"{middle[name, True] / middle[BASE, True]:.2f}",
                "History": "yes" if name in WITH_HISTORY else "no",
            }
            for name in everyone
        ],
    )


if __name__ == "__main__":
    main()
