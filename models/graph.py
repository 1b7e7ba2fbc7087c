"""A BERT encoder as an int8 ONNX graph, built straight from its weights.

The graph takes one unpadded sequence of word embeddings and gives its token states. The word
table stays outside, in a mapped file, so that only the rows in use take memory.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from cragway.models.tensors import Tensors

FUSED = "com.microsoft"
# Not 127: x86 processors without VNNI add two products in 16 bits, and 2 * 255 * 64 just fits.
WEIGHT_RANGE = 64


class _Builder:
    def __init__(self, weights: Tensors, epsilon: float) -> None:
        self.weights = weights
        self.epsilon = epsilon
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: NDArray[Any]) -> str:
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"n{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def parameter(self, name: str) -> str:
        return self.constant(self.weights[name])

    def linear(self, x: str, name: str) -> str:
        """Weights get a scale per output channel; activations are quantised as they pass."""
        matrix = self.weights[f"{name}.weight"].T
        scale = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / WEIGHT_RANGE
        return self.node(
            "DynamicQuantizeMatMul",
            x,
            self.constant(np.round(matrix / scale).astype(np.int8)),
            self.constant(scale),
            "",  # No zero point.
            self.parameter(f"{name}.bias"),
            domain=FUSED,
        )

    def add_and_norm(self, x: str, skip: str, name: str) -> str:
        gain, bias = (self.parameter(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        total = self.node("Add", x, skip)
        return self.node("LayerNormalization", total, gain, bias, epsilon=self.epsilon)

    def embeddings(self, words: str) -> str:
        positions = self.parameter("embeddings.position_embeddings.weight")
        types = self.parameter("embeddings.token_type_embeddings.weight")
        place = self.node(
            "Add", self.node("Gather", positions, "positions"), self.node("Gather", types, "types")
        )
        return self.add_and_norm(words, place, "embeddings")

    def layer(self, x: str, name: str, heads: int) -> str:
        parts = [self.linear(x, f"{name}.attention.self.{p}") for p in ("query", "key", "value")]
        attended = self.node("MultiHeadAttention", *parts, num_heads=heads, domain=FUSED)
        attended = self.linear(attended, f"{name}.attention.output.dense")
        x = self.add_and_norm(attended, x, f"{name}.attention.output")
        inner = self.node("Gelu", self.linear(x, f"{name}.intermediate.dense"), domain=FUSED)
        return self.add_and_norm(self.linear(inner, f"{name}.output.dense"), x, f"{name}.output")

    def finish(self, inputs: list[ValueInfoProto], output: ValueInfoProto) -> bytes:
        model = helper.make_model(
            helper.make_graph(self.nodes, "encoder", inputs, [output], self.constants),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)],
            ir_version=8,
        )
        return bytes(model.SerializeToString())


def build_graphs(weights: Tensors, config: dict[str, Any], exits: Sequence[int]) -> Iterator[bytes]:
    """One graph for the layers up to each exit, and one for the rest."""
    shape: list[int | str] = [1, "tokens", config["hidden_size"]]
    for first, last in pairwise([0, *exits, config["num_hidden_layers"]]):
        graph, x = _Builder(weights, config["layer_norm_eps"]), "states"
        inputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, shape)]
        if first == 0:
            x = graph.embeddings(x)
            inputs += [
                helper.make_tensor_value_info(name, TensorProto.INT64, shape[:2])
                for name in ("positions", "types")
            ]
        for index in range(first, last):
            x = graph.layer(x, f"encoder.layer.{index}", config["num_attention_heads"])
        yield graph.finish(inputs, helper.make_tensor_value_info(x, TensorProto.FLOAT, shape))
