"""The peer in retrieve.py: sentence-transformers' CrossEncoder, in one of its set-ups.

It imports nothing of Cragway's, because the ONNX and OpenVINO backends need an older transformers,
and so an environment of their own. It reads one JSON request a line, and writes one reply a line.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

os.environ |= {  # No telemetry. These are read on import.
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

import torch
from sentence_transformers import CrossEncoder, export_dynamic_quantized_onnx_model

CALIBRATION = Path(__file__).parents[1] / "data" / "workplace"
CALIBRATION_PAIRS = 64
FILES = {
    "onnx": "onnx/model.onnx",
    "onnx-int8": "onnx/model_qint8_avx512_vnni.onnx",
    "openvino": "openvino/openvino_model.xml",
    "openvino-int8": "openvino/openvino_model_qint8.xml",
}


def load(model: str, setup: str, exports: Path) -> Any:
    if setup not in FILES:
        dtype = {"fp32": torch.float32, "bf16": torch.bfloat16}[setup]
        return CrossEncoder(model, device="cpu", model_kwargs={"dtype": dtype})
    backend: Any = setup.removesuffix("-int8")
    folder = exports / model.replace("/", "--") / backend
    if not (folder / FILES[setup]).exists():
        if setup == "onnx-int8":
            export_dynamic_quantized_onnx_model(
                load(model, backend, exports), "avx512_vnni", str(folder)
            )
        elif setup == "openvino-int8":
            quantize(load(model, backend, exports), folder / FILES[backend], folder / FILES[setup])
        else:
            exported = CrossEncoder(model, backend=backend, model_kwargs={"export": True})
            exported.save_pretrained(str(folder))
    return CrossEncoder(str(folder), backend=backend, model_kwargs={"file_name": FILES[setup]})


def quantize(encoder: Any, source: Path, target: Path) -> None:
    """Static int8, calibrated on the project's own data in place of the library's download."""
    import nncf
    import openvino

    corpus, questions = (
        [json.loads(line) for line in (CALIBRATION / name).read_bytes().splitlines()]
        for name in ("corpus.jsonl", "train.jsonl")
    )
    texts = {record["id"]: record["text"] for record in corpus}
    pairs = [(q["question"], texts[q["gold"][0]]) for q in questions if q.get("gold")]
    graph = openvino.Core().read_model(source)
    names = [port.any_name for port in graph.inputs]
    samples = []
    for pair in pairs[:: len(pairs) // CALIBRATION_PAIRS]:
        tokens = encoder.tokenizer(*pair, return_tensors="np", return_token_type_ids=True)
        samples.append({name: tokens[name] for name in names})
    quantized = nncf.quantize(
        graph,
        nncf.Dataset(samples),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(samples),
    )
    openvino.save_model(quantized, target, compress_to_fp16=False)


def refine(encoder: Any, request: dict[str, Any]) -> list[dict[str, str]]:
    """Rerank the passages, and then the sentences of the best two."""

    def best(items: list[dict[str, Any]], count: int) -> list[dict[str, Any]]:
        texts = [f"{item['title']}\n{item['text']}".strip() for item in items]
        ranked = encoder.rank(request["question"], texts, count, batch_size=request["batch"])
        return [items[hit["corpus_id"]] for hit in ranked]

    sentences = [
        {"document": passage["document"], "title": "", "text": text}
        for passage in best(request["passages"], 2)
        for text in passage["sentences"]
    ]
    return best(sentences, request["keep"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("setup", choices=["fp32", "bf16", *FILES])
    parser.add_argument("exports", type=Path)
    args = parser.parse_args()
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The exporters print.
    encoder = load(args.model, args.setup, args.exports)
    for line in sys.stdin:
        request = json.loads(line)
        started = time.perf_counter()
        evidence = refine(encoder, request)
        reply = {"seconds": time.perf_counter() - started, "evidence": evidence}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
