"""Weight files: safetensors with a versioned JSON description. Nothing is pickled."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cragway.config.errors import ConfigurationError
from cragway.config.files import write_atomically

Floats = NDArray[np.float32]
Tensors = dict[str, Floats]


def save_tensors(path: Path, tensors: Tensors, format_: str, about: dict[str, Any]) -> None:
    """Matrices are stored at half precision; vectors are small and stay exact."""
    stored = {
        name: np.ascontiguousarray(tensor, np.float16 if tensor.ndim > 1 else np.float32)
        for name, tensor in tensors.items()
    }
    write_atomically(path, save(stored, {"about": json.dumps({"format": format_} | about)}))


def load_tensors(path: Path, format_: str, prefix: str = "") -> tuple[Tensors, dict[str, Any]]:
    """The tensors whose names start with `prefix`, less the prefix, and the description.

    A file may have an earlier version of the format.
    """
    try:
        with safe_open(path, "np") as file:
            about = json.loads((file.metadata() or {}).get("about", "{}"))
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            tensors = {n.removeprefix(prefix): file.get_tensor(n).astype(np.float32) for n in names}
    except (OSError, SafetensorError) as error:
        raise ConfigurationError(f"cannot read the weights {path}: {error}") from None
    kind, _, newest = format_.partition("/")
    if about.get("format") not in [f"{kind}/{version + 1}" for version in range(int(newest))]:
        raise ConfigurationError(f"{path} has the format {about.get('format')}, not {format_}")
    return tensors, about


def softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - np.logaddexp.reduce(logits))
    return weights
