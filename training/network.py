"""The evaluator in PyTorch, and its fine-tuning. `crag.evaluator` describes the heads."""

import copy
import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoConfig, AutoModel

from cragway.config.errors import ConfigurationError
from cragway.crag.evaluator import MARKS, marks
from cragway.models.checkpoint import Checkpoint
from cragway.models.delta import compress, merge
from cragway.models.encoder import CORES
from cragway.models.tensors import Floats, Tensors
from cragway.models.tokens import Tokens
from cragway.training.examples import Example

log = logging.getLogger(__name__)

RANK = 64  # The most that fits in 12 MB at half precision.
STEP_EXAMPLES = 40
PART_EXAMPLES = 5  # A step runs in parts of similar length, which wastes little on padding.
HEAD_RATE = 10  # New heads learn this many times faster than the encoder.
WARM_UP = 0.04
PROJECT_EVERY = 100
SIGNAL_WEIGHTS = (0.5, 1.0, 0.5)  # Relevance, answer, link.
SPAN_WEIGHT = 0.3
EXITS = (7, 9)  # In twelfths of the depth. Exits at 3 and 5 could stop only 2% of the passages.
EXIT_WEIGHT = 0.1  # Each exit's part in the loss, beside the last layer's 1.


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    types: list[int]
    marks: Floats
    places: list[int]
    span: list[int]
    labels: list[float]


def encode(example: Example, tokens: Tokens) -> Encoded:
    places, spans = example.pair.spans(tokens)
    start, end = example.span or (0, 0)
    inside = places[(spans[:, 0] < end) & (spans[:, 1] > start)]
    labels = (example.relevant, example.answers, example.links)
    known = [-1.0 if label is None else float(label) for label in labels]
    marked = marks(tokens, places, example.pair.strips_of(spans))
    return Encoded(tokens.ids, tokens.types, marked, places.tolist(), inside.tolist(), known)


def _heads(size: int) -> nn.ModuleDict:
    outputs = {"pool": size, "gates": 3, "tokens": 2}
    return nn.ModuleDict({name: nn.Linear(size, count) for name, count in outputs.items()})


class Network(nn.Module):
    def __init__(self, base: Checkpoint) -> None:
        """Before any training, relevance and answer are both the published model's logit."""
        super().__init__()
        self.published = weights = base.weights()
        config = AutoConfig.from_pretrained(
            base.folder, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
        )
        # On CPUs the plain attention's backward pass is the faster one.
        self.encoder: Any = AutoModel.from_config(  # type: ignore[no-untyped-call]
            config, add_pooling_layer=False, attn_implementation="eager"
        )
        self.encoder.embeddings.requires_grad_(False)
        size = config.hidden_size
        layers = config.num_hidden_layers
        self.exits = sorted({layers * twelfths // 12 for twelfths in EXITS} - {0})
        self.heads = _heads(size)
        self.heads.update({f"exit{layer}": _heads(size) for layer in self.exits})
        self.heads["marks"] = nn.Linear(MARKS, size, bias=False)
        roberta = "classifier.dense.weight" in weights
        pool, out = (
            ("classifier.dense", "classifier.out_proj")
            if roberta
            else ("pooler.dense", "classifier")
        )
        if len(weights.get(f"{out}.bias", ())) != 1:
            raise ConfigurationError(f"{base.name} is not a cross-encoder with one output")
        heads = {}
        for part in ("weight", "bias"):
            row = weights[f"{out}.{part}"]
            heads[f"pool.{part}"] = weights[f"{pool}.{part}"]
            heads[f"gates.{part}"] = np.concatenate([row, row, 0 * row])
            heads[f"tokens.{part}"] = np.concatenate([0 * row, 0 * row])
        heads["gates.bias"][2] = -3  # Few passages are links.
        heads["marks.weight"] = np.zeros((size, MARKS), np.float32)
        for layer in self.exits:
            for name in ("gates.weight", "tokens.weight"):
                heads[f"exit{layer}.{name}"] = 0 * heads[name]
        self.restore({}, heads)

    def restore(self, delta: Tensors, heads: Tensors) -> None:
        """Heads that are not given stay as they are."""
        for module, tensors in ((self.encoder, merge(self.published, delta)), (self.heads, heads)):
            given = module.state_dict().keys() & tensors.keys()
            module.load_state_dict({k: torch.from_numpy(tensors[k]) for k in given}, strict=False)

    def export(self) -> tuple[Tensors, Tensors]:
        """The delta from the published weights, and the heads."""
        differences = {
            name: parameter.detach().numpy() - self.published[name]
            for name, parameter in self.encoder.named_parameters()
            if parameter.requires_grad
        }
        heads = {name: tensor.numpy().copy() for name, tensor in self.heads.state_dict().items()}
        return compress(differences, RANK), heads

    def forward(self, part: Sequence[Encoded]) -> Tensor:
        """The summed loss."""
        shape = (len(part), -(-max(len(e.ids) for e in part) // 8) * 8)
        ids = torch.full(shape, self.encoder.config.pad_token_id)
        types = torch.zeros(shape, dtype=torch.long)
        real, text, span = (torch.zeros(shape, dtype=torch.bool) for _ in range(3))
        marked = torch.zeros((*shape, MARKS), dtype=self.encoder.dtype)
        for row, example in enumerate(part):
            size = len(example.ids)
            ids[row, :size] = torch.tensor(example.ids)
            types[row, :size] = torch.tensor(example.types)
            marked[row, :size] = torch.from_numpy(example.marks)
            real[row, :size] = text[row, example.places] = span[row, example.span] = True
        states = self.encoder(
            inputs_embeds=self.encoder.embeddings.word_embeddings(ids)
            + self.heads["marks"](marked),
            attention_mask=real,
            token_type_ids=types,
            output_hidden_states=True,
        ).hidden_states
        labels = torch.tensor([example.labels for example in part])
        early = (_loss(self.heads[f"exit{n}"], states[n], text, span, labels) for n in self.exits)
        return _loss(self.heads, states[-1], text, span, labels) + EXIT_WEIGHT * sum(early)


def _loss(heads: Any, states: Tensor, text: Tensor, span: Tensor, labels: Tensor) -> Tensor:
    gates = heads["gates"](heads["pool"](states[:, 0]).tanh()).float()
    scores = heads["tokens"](states).float().masked_fill(~text[..., None], -1e4)
    pooled = scores.logsumexp(1) - text.sum(1, keepdim=True).log()
    loss = functional.binary_cross_entropy_with_logits(
        gates + functional.pad(pooled, (1, 0)),
        labels.clamp(min=0),
        (labels >= 0) * torch.tensor(SIGNAL_WEIGHTS),
        reduction="sum",
    )
    # The scores should spread evenly over the span, so that a bridge can be read off whole.
    target = span / span.sum(1, keepdim=True).clamp(min=1)
    targets = target[..., None] * (labels[:, None, 1:] == 1)
    return loss + SPAN_WEIGHT * functional.kl_div(scores.log_softmax(1), targets, reduction="sum")


def fine_tune(network: Network, examples: Sequence[Encoded], rate: float) -> None:
    """One pass. A bfloat16 copy does the arithmetic, and the network keeps exact weights."""
    worker = copy.deepcopy(network, {id(network.published): {}})
    worker.to(torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32)
    exact = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
    fast = [worker.get_parameter(name) for name in exact]
    new = {name for name in exact if name.startswith("heads.") and "heads.pool" not in name}
    groups: list[dict[str, Any]] = [
        {"params": [weight for name, weight in exact.items() if name not in new]},
        {"params": [exact[name] for name in new], "lr": rate * HEAD_RATE},
    ]
    optimiser = torch.optim.AdamW(groups, rate, betas=(0.9, 0.98), weight_decay=0, fused=True)
    steps = -(-len(examples) // STEP_EXAMPLES)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (steps * WARM_UP), 1 - step / steps)
    )
    started, recent = time.monotonic(), []

    def gradients(part: Sequence[Encoded]) -> tuple[Tensor, ...]:
        loss = worker(part)
        recent.append(loss.item() / len(part))
        return torch.autograd.grad(loss / STEP_EXAMPLES, fast)

    # The matrices are too small to share out well, so each core takes whole parts.
    with ThreadPoolExecutor(CORES, initializer=torch.set_num_threads, initargs=(1,)) as cores:
        for step in range(1, steps + 1):
            batch = examples[(step - 1) * STEP_EXAMPLES : step * STEP_EXAMPLES]
            batch = sorted(batch, key=lambda example: -len(example.ids))
            parts = (batch[at : at + PART_EXAMPLES] for at in range(0, len(batch), PART_EXAMPLES))
            shares = zip(*cores.map(gradients, parts), strict=True)
            for weight, (first, *rest) in zip(exact.values(), shares, strict=True):
                weight.grad = sum(rest, first).float()
            nn.utils.clip_grad_norm_(exact.values(), 1.0)
            optimiser.step()
            schedule.step()
            # Only the low-rank part ships, so in the second half the model learns to do with that.
            if step % PROJECT_EVERY == 0 and step * 2 > steps:
                network.restore(*network.export())
            for weight, copied in zip(exact.values(), fast, strict=True):
                copied.data.copy_(weight.data)
            if step % 25 == 0:
                left = (time.monotonic() - started) / step * (steps - step) / 60
                log.info(
                    "Step %d of %d: loss %.3f, %.0f min left", step, steps, np.mean(recent), left
                )
                recent.clear()
