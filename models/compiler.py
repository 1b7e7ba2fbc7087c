"""Turning a checkpoint into the files that the runtime loads."""

import hashlib
import io
import json
import logging
from pathlib import Path

import numpy as np

from cragway.config.errors import ConfigurationError
from cragway.config.files import write_atomically
from cragway.models.checkpoint import Checkpoint, locate
from cragway.models.delta import PREFIX, Delta, merge
from cragway.models.graph import build_graphs
from cragway.models.tensors import load_tensors
from cragway.models.vocabulary import Vocabulary

log = logging.getLogger(__name__)


def compile_model(name: str, delta: Delta | None, folder: Path) -> None:
    """Write the graphs, then `model.json`, whose presence says that the rest is whole."""
    checkpoint = locate(name)
    log.info("Compiling %s for this machine. This happens once.", name)
    config, weights, fingerprint = (
        checkpoint.settings(),
        checkpoint.weights(),
        checkpoint.fingerprint(),
    )
    if delta:
        if delta.base_fingerprint != fingerprint:
            raise ConfigurationError(f"{delta.path} was trained on other weights than {name} has")
        weights = merge(weights, load_tensors(delta.path, delta.format, PREFIX)[0])
    exits = delta.exits if delta else ()
    for index, graph in enumerate(build_graphs(weights, config, exits)):
        write_atomically(folder / f"graph-{index}.onnx", graph)
    words = io.BytesIO()
    np.save(words, weights["embeddings.word_embeddings.weight"].astype(np.float16))
    first_position = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
    longest = config["max_position_embeddings"] - first_position
    trained = checkpoint.settings("sentence_bert_config.json").get("max_seq_length") or longest
    vocabulary = Vocabulary(checkpoint)
    about = {
        "name": name,
        "fingerprint": fingerprint,
        "dimensions": config["hidden_size"],
        "graphs": len(exits) + 1,
        "first_position": first_position,
        "max_tokens": min(longest, trained),
        "pooling": _pooling(checkpoint),
        "words": _share(folder.parent, words.getvalue(), "npy"),
        "tokenizer": _share(folder.parent, *vocabulary.file()),
        "slots": [vocabulary.slots(pair) for pair in (False, True)],
    }
    write_atomically(folder / "model.json", json.dumps(about).encode())


def _pooling(checkpoint: Checkpoint) -> str:
    """How sentence-transformers would turn the token states into one vector."""
    if any(module["type"].endswith("Dense") for module in checkpoint.settings("modules.json")):
        return "dense"
    config = checkpoint.settings("1_Pooling/config.json")
    flags = [key.removeprefix("pooling_mode_") for key, value in config.items() if value is True]
    modes = [flag.removesuffix("_tokens").removesuffix("_token") for flag in flags]
    chosen = "+".join(mode for mode in modes if mode != "include_prompt")
    return str(config.get("pooling_mode") or chosen or "mean")


def _share(root: Path, data: bytes, suffix: str) -> str:
    """Store by content, so that models with the same tokenizer or word table load it once."""
    name = f"{hashlib.sha256(data).hexdigest()[:16]}.{suffix}"
    if not (root / name).exists():
        write_atomically(root / name, data)
    return name
