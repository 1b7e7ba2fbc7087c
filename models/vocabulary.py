"""A published tokenizer as the files and slots that `models.tokens` reads."""

import base64
import json
from itertools import groupby, islice
from typing import Any

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import Tokenizer

from cragway.models.checkpoint import Checkpoint
from cragway.models.tokens import PIECES, Slot

# How `tokenizers` spells what SentencePiece does by default.
_WORDS = {
    "type": "Sequence",
    "pretokenizers": [
        {"type": "WhitespaceSplit"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True},
    ],
}


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def slots(self, pair: bool) -> list[Slot]:
        probe = self._tokenizer.encode("a", "a" if pair else None)
        places = zip(probe.sequence_ids, probe.ids, probe.type_ids, strict=True)
        slots: list[Slot] = []
        for which, run in groupby(places, key=lambda place: place[0]):
            slots += islice(run, None if which is None else 1)
        return slots

    def file(self) -> tuple[bytes, str]:
        """Its content and suffix. A marker's name in a text is not taken for the marker.

        A vocabulary that came from SentencePiece goes back to it, which holds the default models'
        in a fifth of the memory.
        """
        spec = json.loads(self._tokenizer.to_str())
        markers = {token["id"] for token in spec["added_tokens"] if token["special"]}
        spec["added_tokens"] = [token for token in spec["added_tokens"] if not token["special"]]
        if _is_sentencepiece(spec):
            return _sentencepiece(spec, markers), PIECES
        return json.dumps(spec, ensure_ascii=False, separators=(",", ":")).encode(), "json"


def _is_sentencepiece(spec: dict[str, Any]) -> bool:
    model = spec["model"]
    return (
        model["type"] == "Unigram"
        and model["unk_id"] is not None
        and not (model["byte_fallback"] or spec["added_tokens"])
        and (spec["normalizer"] or {}).get("type") == "Precompiled"
        and spec["pre_tokenizer"] == _WORDS
    )


def _sentencepiece(spec: dict[str, Any], markers: set[int]) -> bytes:
    model, kind = ModelProto(), ModelProto.SentencePiece
    kinds = dict.fromkeys(markers, kind.CONTROL) | {spec["model"]["unk_id"]: kind.UNKNOWN}
    for id_, (piece, score) in enumerate(spec["model"]["vocab"]):
        model.pieces.add(piece=piece, score=score, type=kinds.get(id_, kind.NORMAL))
    charsmap = base64.b64decode(spec["normalizer"]["precompiled_charsmap"])
    model.normalizer_spec.precompiled_charsmap = charsmap
    return bytes(model.SerializeToString())
