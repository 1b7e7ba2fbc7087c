"""Finding a published model's files, in a folder or on the Hugging Face hub."""

import hashlib
import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.settings import EMBEDDER, RERANKER
from cragway.models.tensors import Tensors

log = logging.getLogger(__name__)

REQUIRED = ("config.json", "model.safetensors", "tokenizer.json")
OPTIONAL = ("sentence_bert_config.json", "1_Pooling/config.json", "modules.json")
FAMILIES = ("bert", "roberta", "xlm-roberta")
# Shipped weights and users' indexes are tied to these exact files, whatever the hub's head becomes.
PINNED = {
    EMBEDDER: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    RERANKER: "1427fd652930e4ba29e8149678df786c240d8825",
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path

    def settings(self, file: str = "config.json") -> Any:
        path = self.folder / file
        return json.loads(path.read_bytes()) if path.exists() else {}

    def fingerprint(self) -> str:
        with (self.folder / "model.safetensors").open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def weights(self) -> Tensors:
        """Every tensor, named without the family's prefix."""
        return {
            name.removeprefix("bert.").removeprefix("roberta."): np.asarray(tensor, np.float32)
            for name, tensor in load_file(self.folder / "model.safetensors").items()
        }


def locate(name: str) -> Checkpoint:
    folder = Path(name).expanduser()
    checkpoint = Checkpoint(name, folder if folder.is_dir() else _download(name))
    if missing := [file for file in REQUIRED if not (checkpoint.folder / file).exists()]:
        raise ConfigurationError(f"the model {name} has no {', '.join(missing)}")
    config = checkpoint.settings()
    shape = (
        config.get("model_type"),
        config.get("hidden_act", "gelu"),
        config.get("position_embedding_type", "absolute"),
    )
    if shape not in [(family, "gelu", "absolute") for family in FAMILIES]:
        raise ConfigurationError(
            f"the model {name} is {', '.join(map(str, shape))}; Cragway runs "
            f"{', '.join(FAMILIES)} models with gelu and absolute positions"
        )
    return checkpoint


def _download(name: str) -> Path:
    revision, wanted = PINNED.get(name), [*REQUIRED, *OPTIONAL]

    def fetch(*, offline: bool) -> Path:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=wanted, local_files_only=offline
            )
        )

    try:
        folder = fetch(offline=True)
        if all((folder / file).exists() for file in REQUIRED):
            return folder
    except (OSError, ValueError):
        pass  # Not downloaded yet.
    try:
        files = snapshot_download(name, revision=revision, allow_patterns=wanted, dry_run=True)
        size = sum(file.file_size or 0 for file in files)
        log.info("Downloading %s (%.0f MB). This happens once.", name, size / 1e6)
        return fetch(offline=False)
    except Exception as error:  # The hub client raises its HTTP library's errors as they are.
        cause = str(error).strip().partition("\n")[0]
        raise OutageError(
            f"the model {name} is not a folder and could not be downloaded: {cause}"
        ) from error
