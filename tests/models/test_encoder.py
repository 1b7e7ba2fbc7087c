import json
import os
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from cragway.config.errors import ConfigurationError
from cragway.config.settings import EMBEDDER, RERANKER, Settings
from cragway.models.checkpoint import locate
from cragway.models.delta import compress, merge
from cragway.models.encoder import load_encoder

PAIRS = [
    ("How long is a permit valid?", "Permits lapse every 30 June."),
    ("年假有几天？", "每年八天。"),
]


@pytest.mark.parametrize("name", [EMBEDDER, RERANKER])
def test_parity_with_transformers(name):
    transformers = pytest.importorskip("transformers", reason="needs the `train` extra")
    encoder, folder = load_encoder(name, Settings().cache), locate(name).folder
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    model = transformers.AutoModel.from_pretrained(folder)
    for pair in PAIRS:
        inputs, tokens = tokenizer(*pair, return_tensors="pt"), encoder.tokenize(*pair)
        assert tokens.ids == inputs["input_ids"][0].tolist()
        theirs, ours = model(**inputs).last_hidden_state[0].detach().numpy(), encoder.states(tokens)
        cosines = (
            np.vecdot(theirs, ours) / np.linalg.norm(theirs, axis=1) / np.linalg.norm(ours, axis=1)
        )
        assert cosines.mean() > 0.98


@pytest.fixture
def tiny(tmp_path):
    """A one-layer BERT in a folder."""
    folder, random = tmp_path / "tiny", np.random.default_rng(0)
    folder.mkdir()
    shapes = {
        f"embeddings.{n}_embeddings.weight": (s, 8)
        for n, s in [("word", 4), ("position", 16), ("token_type", 2)]
    }
    for name in (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
    ):
        shapes |= {f"encoder.layer.0.{name}.weight": (8, 8), f"encoder.layer.0.{name}.bias": (8,)}
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        shapes |= {f"{name}.LayerNorm.weight": (8,), f"{name}.LayerNorm.bias": (8,)}
    save_file(
        {k: random.standard_normal(s, np.float32) for k, s in shapes.items()},
        folder / "model.safetensors",
    )
    config = {
        "model_type": "bert",
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    (folder / "config.json").write_text(
        json.dumps(config | {"layer_norm_eps": 1e-5, "max_position_embeddings": 16})
    )
    tokenizer = Tokenizer(models.WordLevel({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def python(code, *arguments, **env):
    prelude = "import logging, pathlib, sys; from cragway.models.encoder import load_encoder\n"
    command = [
        sys.executable,
        "-c",
        f"{prelude}logging.basicConfig(level='INFO'); {code}",
        *arguments,
    ]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | env)


def test_processes_that_start_together_compile_once(tiny, tmp_path):
    code = "e = load_encoder(sys.argv[1], pathlib.Path(sys.argv[2])); e.states(e.tokenize('a'))"
    processes = [python(code, tiny, tmp_path / "cache") for _ in range(3)]
    logs = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert logs.count("Compiling") == 1


def test_the_runtime_starts_no_telemetry(tiny, tmp_path, monkeypatch):
    """Its uploader would keep a device id and a queue of events in the user's cache folder."""
    for name in ("ORT_DISABLE_TELEMETRY", "CI"):
        monkeypatch.delenv(name, raising=False)
    user = tmp_path / "user"
    code = "e = load_encoder(sys.argv[1], pathlib.Path(sys.argv[2])); e.states(e.tokenize('a'))"
    process = python(code, tiny, tmp_path / "cache", HOME=str(user), XDG_CACHE_HOME=str(user))
    process.communicate()
    assert process.returncode == 0 and not user.exists()


def test_long_pairs_fit_the_window(tiny, tmp_path):
    encoder = load_encoder(str(tiny), tmp_path)
    tokens = encoder.tokenize("a " * 99, "a " * 99)
    assert encoder.states(tokens).shape == (16, 8)
    assert tokens.types == [0] * 8 + [1] * 8


def test_a_cached_model_needs_no_hub_and_a_missing_one_says_why(tmp_path):
    cache = Settings().cache
    load_encoder(EMBEDDER, cache)
    code, offline = (
        "load_encoder(sys.argv[1], pathlib.Path(sys.argv[2]))",
        {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)},
    )
    assert python(code, EMBEDDER, cache, **offline).communicate()[1] == ""
    assert "could not be downloaded" in python(code, EMBEDDER, tmp_path, **offline).communicate()[1]


def test_another_architecture_is_refused(tiny, tmp_path):
    (tiny / "config.json").write_text('{"model_type": "mpnet"}')
    with pytest.raises(ConfigurationError, match="is mpnet"):
        load_encoder(str(tiny), tmp_path)


def test_a_low_rank_difference_survives_compression():
    random = np.random.default_rng(0)
    base = {"w": random.standard_normal((6, 9)), "b": random.standard_normal(6)}
    change = {"w": random.standard_normal((6, 2)) @ random.standard_normal((2, 9)), "b": np.ones(6)}
    merged = merge(base, compress(change, rank=2))
    for name in base:
        np.testing.assert_allclose(merged[name], base[name] + change[name], atol=1e-9)
