"""The peer in ingest.py: LangChain's splitter, and then sentence-transformers.

It builds no keyword index, and only saves the vectors. It prints its figures as JSON.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from langchain_text_splitters import RecursiveCharacterTextSplitter
from sentence_transformers import SentenceTransformer

from cragway.knowledge.documents import PASSAGE_WIDTH
from cragway.knowledge.text import width


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("dtype", choices=["float32", "bfloat16"])
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    dtype = getattr(torch, args.dtype)
    model = SentenceTransformer(args.model, device="cpu", model_kwargs={"dtype": dtype})
    model.encode(["Warm up."])
    started = time.perf_counter()
    chunks: list[str] = []
    for file in sorted(args.folder.iterdir()):
        text = file.read_text(encoding="utf8")
        # Cragway's size, at which a Chinese character counts as three. No overlap, as it has none.
        splitter = RecursiveCharacterTextSplitter(
            chunk_size=PASSAGE_WIDTH * len(text) // width(text),
            chunk_overlap=0,
            # Without paragraph breaks, or a title above a long paragraph is a chunk of its own.
            separators=[". ", "。", " ", ""],
            keep_separator="end",
        )
        chunks += splitter.split_text(text)
    with tempfile.TemporaryFile() as saved:
        np.save(saved, model.encode(chunks, normalize_embeddings=True))
    print(json.dumps({"chunks": len(chunks), "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
