"""A question as hashed n-grams. Hashing needs no vocabulary, so serving needs no scikit-learn."""

import re
import unicodedata
import zlib

import numpy as np
from numpy.typing import NDArray

BUCKETS = 2**17
LONGEST = 600  # The opening and the end of a long message say what kind it is.


def buckets(question: str) -> NDArray[np.intp]:
    """Distinct character 1- to 4-grams, word pairs, and the shape that capitals give a question."""
    text = " ".join(unicodedata.normalize("NFKC", question).split())
    if len(text) > LONGEST:
        text = f"{text[: LONGEST // 2]} {text[-LONGEST // 2 :]}"
    lower = f" {re.sub(r'[0-9]', '0', text.lower())} "
    grams = [lower[i : i + n] for n in range(1, 5) for i in range(len(lower) - n + 1)]
    words = re.findall(r"\w+", text)
    shape = ["^", *(w.lower() if i == 0 or w.islower() else "X" for i, w in enumerate(words)), "$"]
    shape = [w for i, w in enumerate(shape) if w != "X" or shape[i - 1] != "X"]
    grams += [
        "\0" + " ".join(shape[i : i + n]) for n in (1, 2, 3) for i in range(len(shape) - n + 1)
    ]
    grams.append(f"\0length {len(text).bit_length()}")
    return np.unique([zlib.crc32(gram.encode()) % BUCKETS for gram in grams])
