"""Time from a write to Consul until every running replica has the new policy in force.

python bench/consul.py [--writes 500] [--replicas 2] [--policies 20]

Needs `consul` on PATH and the development dependencies. The clock starts before the write is
sent and stops when the slowest replica's reply shows the new value, so it includes both requests.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx2
from harness import percentile, serving

sys.path.pop(0)  # Or this file would be imported in place of py-consul.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.consul import Prefix, cluster

PAUSE = 0.1  # A replica reads Consul at most 20 times a second.


def replica(stack: ExitStack, prefix: Prefix, home: Path) -> httpx2.Client:
    return stack.enter_context(serving(env=prefix.env() | {"CRAGWAY_HOME": str(home)})).client


def write_to_effect(prefix: Prefix, replicas: list[httpx2.Client], value: float) -> float:
    started = time.perf_counter()
    prefix.put("kb/kb0", f"thresholds: {{correct: {value}}}")
    for client in replicas:
        while client.get("/v1/policies/kb0").json()["policy"]["thresholds"]["correct"] != value:
            if time.perf_counter() - started > 30:
                raise SystemExit(f"{client.base_url} did not follow the write")
            time.sleep(0.001)
    return (time.perf_counter() - started) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, default=500)
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--policies", type=int, default=20)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        followers = [agent for agent in stack.enter_context(cluster(folder)) if not agent.leads()]
        prefixes = [Prefix(agent, "cragway") for agent in followers]
        for n in range(options.policies):
            prefixes[0].put(f"kb/kb{n}", "thresholds: {correct: 0.7}")
        replicas = [
            replica(stack, prefixes[n % len(prefixes)], folder / f"home{n}")
            for n in range(options.replicas)
        ]
        times = []
        for n in range(options.writes):
            time.sleep(PAUSE)
            times.append(write_to_effect(prefixes[0], replicas, (0.8, 0.9)[n % 2]))
    p50, p95, p99 = (percentile(times, rank) for rank in (50, 95, 99))
    print(
        f"{options.writes} writes, 3 servers, {options.replicas} replicas, "
        f"{options.policies} policies: p50 {p50:.1f} ms, p95 {p95:.1f} ms, "
        f"p99 {p99:.1f} ms, max {max(times):.1f} ms"
    )


if __name__ == "__main__":
    main()
