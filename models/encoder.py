"""Running a compiled encoder: one unpadded text per single-threaded call, a thread per core."""

import asyncio
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from filelock import FileLock

from cragway.models.delta import Delta
from cragway.models.tensors import Floats
from cragway.models.tokens import Tokens, arrange, load_split

COMPILED_FORMAT = 3
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Item = TypeVar("Item")
Result = TypeVar("Result")

_workers = ThreadPoolExecutor(CORES, "cragway-model")


async def on_cores(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    loop = asyncio.get_running_loop()
    return await asyncio.gather(*(loop.run_in_executor(_workers, work, item) for item in items))


class Encoder:
    def __init__(self, folder: Path) -> None:
        import onnxruntime  # Slow to import, and many commands run no model.

        about = json.loads((folder / "model.json").read_bytes())
        self.name: str = about["name"]
        self.fingerprint: str = about["fingerprint"]
        self.dimensions: int = about["dimensions"]
        self.max_tokens: int = about["max_tokens"]
        self.pooling: str = about["pooling"]
        self._positions = np.arange(self.max_tokens, dtype=np.int64) + about["first_position"]
        self._words = np.load(folder.parent / about["words"], mmap_mode="r")
        self._split = load_split(folder.parent / about["tokenizer"])
        self._slots = about["slots"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.enable_mem_pattern = False  # It keeps a plan for each length, to no gain.
        # Higher levels fuse Add and LayerNormalization into a kernel that is five times slower.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        self._graphs = [
            onnxruntime.InferenceSession(
                folder / f"graph-{index}.onnx", options, providers=["CPUExecutionProvider"]
            )
            for index in range(about["graphs"])
        ]

    def tokenize(self, *texts: str) -> Tokens:
        """One text, or a pair."""
        return arrange(texts, self._split, self._slots[len(texts) - 1], self.max_tokens)

    def states(self, tokens: Tokens) -> Floats:
        """The last layer's state of each token."""
        return [*self.depths(tokens)][-1]

    def depths(self, tokens: Tokens, added: Floats | float = 0.0) -> Iterator[Floats]:
        """The states at each exit and then the last, computed only when they are asked for.

        `added` goes on top of the word embeddings.
        """
        feed = {
            "states": (self._words[tokens.ids].astype(np.float32) + added)[None],
            "positions": self._positions[None, : len(tokens)],
            "types": np.array([tokens.types], np.int64),
        }
        for graph in self._graphs:
            feed = {"states": graph.run(None, feed)[0]}
            yield feed["states"][0]


def load_encoder(name: str, cache_folder: Path, delta: Delta | None = None) -> Encoder:
    """Compile on first use. Later loads touch neither the network nor the published weights."""
    source = Path(name).expanduser()
    files = sorted(source.iterdir()) if source.is_dir() else []
    stamps = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
    key = hashlib.sha256(repr((COMPILED_FORMAT, name, stamps)).encode())
    key.update(delta.path.read_bytes() if delta else b"")
    folder = cache_folder / "models" / key.hexdigest()[:16]
    if not (folder / "model.json").exists():
        from cragway.models.compiler import compile_model  # Slow to import, and seldom needed.

        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not (folder / "model.json").exists():
                compile_model(name, delta, folder)
    return _encoder(folder)


_encoder = cache(Encoder)
