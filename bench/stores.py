"""Compare embedded engines on keyword search: the measurement behind the choice of store.

python bench/stores.py corpus.jsonl questions.jsonl
"""

import argparse
import json
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import seconds

Search = Callable[[list[str]], object]
TOP = 30


def sqlite(folder: str, texts: list[str]) -> Search:
    db = sqlite3.connect(f"{folder}/index.db")
    db.execute("CREATE VIRTUAL TABLE p USING fts5(text, tokenize='porter unicode61')")
    with db:
        db.executemany("INSERT INTO p VALUES (?)", [(text,) for text in texts])
    sql = f"SELECT text FROM p WHERE p MATCH ? ORDER BY rank LIMIT {TOP}"
    return lambda words: db.execute(sql, [" OR ".join(words)]).fetchall()


def tantivy(folder: str, texts: list[str]) -> Search:
    from tantivy import Document, Index, SchemaBuilder

    schema = SchemaBuilder().add_text_field("text", stored=True, tokenizer_name="en_stem").build()
    index = Index(schema, folder)
    writer = index.writer()
    for text in texts:
        writer.add_document(Document(text=text))
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    searcher = index.searcher()

    def search(words: list[str]) -> object:
        found = searcher.search(index.parse_query(" ".join(words), ["text"]), TOP, count=False)
        return [searcher.doc(address) for _, address in found.hits]

    return search


def lancedb(folder: str, texts: list[str]) -> Search:
    from lancedb import connect

    table = connect(folder).create_table("p", [{"text": text} for text in texts])
    table.create_fts_index("text")
    return lambda words: table.search(" ".join(words), query_type="fts").limit(TOP).to_list()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("questions", type=Path)
    args = parser.parse_args()
    texts = [json.loads(line)["text"] for line in args.corpus.open(encoding="utf8")]
    questions = [json.loads(line)["question"] for line in args.questions.open(encoding="utf8")]
    queries = [re.findall(r"[a-z0-9]{4,}", question.lower()) for question in questions[:100]]
    for engine, module in ((sqlite, "sqlite3"), (tantivy, "tantivy"), (lancedb, "lancedb")):
        start_up = seconds(subprocess.run, [sys.executable, "-c", f"import {module}"])
        for size in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                search = engine(folder, [texts[i % len(texts)] for i in range(size)])
                median = statistics.median(seconds(search, words) for words in queries)
            print(
                f"{module:8} {size:>7} passages: {median * 1000:5.1f} ms; import {start_up:.2f} s"
            )


if __name__ == "__main__":
    main()
