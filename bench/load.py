"""`/v1/ask` with no LLM under load: one client, 64, and then far more than the server can take.

python bench/load.py SUITE... [--seconds 20] [--clients 64]

A client sends its next question when it has its reply, or after any `Retry-After`. In the overload,
requests arrive at a fixed rate whatever the replies. The clients share the machine. Linux only.
"""

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import cycle

import aiohttp
from harness import Question, Server, arguments, draw, fresh_home, ms, serving, table

REFUSALS = (429, 503)
PATIENCE_SECONDS = 30
WARM_UP = 10


@dataclass(frozen=True)
class Reply:
    sent: float
    seconds: float
    status: int | None
    """None if no reply came."""
    retry_after: str | None = None


@dataclass(frozen=True)
class Phase:
    name: str
    replies: list[Reply]
    seconds: float
    cpu_seconds: float
    megabytes: float

    @property
    def served(self) -> list[float]:
        """Their times, in the order in which they were sent."""
        return [r.seconds for r in sorted(self.replies, key=lambda r: r.sent) if r.status == 200]

    @property
    def refused(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.status in REFUSALS]

    @property
    def rate(self) -> float:
        return len(self.served) / self.seconds


class Traffic:
    def __init__(
        self, server: Server, session: aiohttp.ClientSession, questions: Sequence[Question]
    ) -> None:
        self._server = server
        self._session = session
        self._questions = questions
        self._next = cycle(questions)
        self._replies: list[Reply] = []

    async def ask(self) -> Reply:
        sent, status, retry_after = time.perf_counter(), None, None
        try:
            async with self._session.post("/v1/ask", json=next(self._next).body) as response:
                await response.read()
                status, retry_after = response.status, response.headers.get("Retry-After")
        except (aiohttp.ClientError, TimeoutError):
            pass  # It counts as failed.
        self._replies.append(Reply(sent, time.perf_counter() - sent, status, retry_after))
        return self._replies[-1]

    async def clients(self, count: int, seconds: float) -> Phase:
        end = time.perf_counter() + seconds

        async def client() -> None:
            while time.perf_counter() < end:
                reply = await self.ask()
                await asyncio.sleep(min(float(reply.retry_after or 0), end - time.perf_counter()))

        name = f"{count} client{'s' * (count > 1)}"
        return await self._phase(name, lambda: asyncio.gather(*(client() for _ in range(count))))

    async def flood(self, rate: float, seconds: float) -> Phase:
        async def arrivals() -> None:
            started = time.perf_counter()
            async with asyncio.TaskGroup() as group:
                for number in range(round(rate * seconds)):
                    await asyncio.sleep(started + number / rate - time.perf_counter())
                    group.create_task(self.ask())

        return await self._phase(f"{rate:.0f} arrivals a second", arrivals)

    async def _phase(self, name: str, work: Callable[[], Awaitable[object]]) -> Phase:
        self._replies, self._next = [], cycle(self._questions)
        started, cpu = time.perf_counter(), self._server.cpu_seconds()
        await work()
        took, cpu = time.perf_counter() - started, self._server.cpu_seconds() - cpu
        return Phase(name, self._replies, took, cpu, self._server.megabytes("VmHWM"))


async def measure(server: Server, args: argparse.Namespace) -> list[Phase]:
    async with aiohttp.ClientSession(
        server.url,
        # Shorter than the server's keep-alive, so that no request meets a closing connection.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
        timeout=aiohttp.ClientTimeout(PATIENCE_SECONDS),
    ) as session:
        traffic = Traffic(server, session, draw(args.suites, args.questions))
        for _ in range(WARM_UP):
            await traffic.ask()
        one = await traffic.clients(1, args.seconds)
        many = await traffic.clients(args.clients, args.seconds)
        return [one, many, await traffic.flood(args.overload * many.rate, args.seconds)]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="of each phase")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--overload", type=float, default=10, help="times the measured capacity")
    parser.add_argument("--questions", type=int, default=25, help="of each suite, asked in a cycle")
    args = parser.parse_args()
    with fresh_home(args.suites), serving() as server:
        phases = asyncio.run(measure(server, args))
    table(
        f"{args.seconds:g} s of each load. Times are of the requests served. A queue that keeps "
        "growing shows as a last third slower than the middle one. Failed is any other status, or "
        f"no reply in {PATIENCE_SECONDS} s.",
        [
            {
                "Load": phase.name,
                "Served a second": f"{phase.rate:.1f}",
                "÷ one client": f"{phase.rate / phases[0].rate:.2f}",
                "Cores busy": f"{phase.cpu_seconds / phase.seconds:.2f}",
                "p50 ms": ms(served),
                "p99 ms": ms(served, 99),
                "p50 by thirds": " / ".join(
                    ms(served[len(served) * n // 3 : len(served) * (n + 1) // 3]) for n in range(3)
                ),
                "Refused (with `Retry-After`)": f"{len(refused):,} "
                f"({sum(reply.retry_after is not None for reply in refused):,})",
                "Refusal p50 / p99 ms": " / ".join(
                    ms([reply.seconds for reply in refused], rank) for rank in (50, 99)
                ),
                "Failed": len(phase.replies) - len(served) - len(refused),
                "Peak MB": f"{phase.megabytes:.0f}",
            }
            for phase in phases
            for served, refused in [(phase.served, phase.refused)]
        ],
    )


if __name__ == "__main__":
    main()
