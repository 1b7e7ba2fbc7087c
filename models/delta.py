"""A fine-tuned model as a small low-rank difference from its published base."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cragway.models.tensors import Tensors


@dataclass(frozen=True)
class Delta:
    """The tensors under `PREFIX` in a weight file, and the base weights that they fit."""

    path: Path
    format: str
    base_fingerprint: str
    exits: Sequence[int] = ()
    """After how many layers the model may stop early."""


PREFIX = "delta."


def compress(differences: Tensors, rank: int) -> Tensors:
    """Keep each matrix's strongest directions, and vectors whole."""
    delta = {}
    for name, difference in differences.items():
        if difference.ndim == 1:
            delta[name] = difference
            continue
        left, strengths, right = np.linalg.svd(difference, full_matrices=False)
        root = np.sqrt(strengths[:rank])
        delta[f"{name}.up"] = left[:, :rank] * root
        delta[f"{name}.down"] = root[:, None] * right[:rank]
    return delta


def merge(weights: Tensors, delta: Tensors) -> Tensors:
    merged = dict(weights)
    for name, weight in weights.items():
        if name in delta:
            merged[name] = weight + delta[name]
        elif f"{name}.up" in delta:
            merged[name] = weight + delta[f"{name}.up"] @ delta[f"{name}.down"]
    return merged
