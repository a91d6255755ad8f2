"""Drafts: approximate embeddings from SigLIP's text tower, at about a sixth of its cost.

The tower pads every text to 64 tokens, and attends to the padding, so the padding cannot be left
out. Its first layer copies the text to a few padding positions, and the others barely vary between
texts of one length. A draft computes only the positions that matter, in int8. The others keep their
mean keys and values from a few exactly encoded examples.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.embedding.int8 import calibrate, quantise
from lightning_app.embedding.text_tower import PackedTextTower
from lightning_app.embedding.transformer import attention_weights

EXTRA_POSITIONS = 2  # An average layer computes this many more positions than a text has tokens.


class Step(NamedTuple):
    """What one layer computes for texts of one length: S of their T positions."""

    inputs: Tensor  # bool [T], the positions that it is given
    outputs: Tensor  # bool [S], those of them that it passes on
    fixed: Tensor  # [2, heads, T − S, C / heads], the keys and values of the other positions


class DraftTower:
    """Drafts the embeddings of texts. Its int8 is calibrated on the padded `examples` [N, T]."""

    def __init__(self, exact: PackedTextTower, examples: Tensor) -> None:
        self.exact, tower = exact, exact.mapped
        calibration = calibrate(tower.layers, lambda layers: tower(examples, layers), exact.dtype)
        self.layers = quantise(tower.layers, calibration, torch.float32)

    def plan(self, examples: Tensor) -> list[Step]:
        """Return each layer's step, for texts of the length of the padded `examples` [N, T]."""
        x, means, flows = self.exact.mapped.embed(examples), [], []
        for layer in self.exact.layers:
            query, key, value = layer.project(x).float().unbind(1)
            weights, mean = attention_weights(query, key), torch.stack([key, value]).mean(1)
            before, x = x, layer.add_attention(x, (weights @ value).transpose(1, 2).flatten(2))
            share = ((x - before).var(0).sum(1) / x.var(0).sum(1).clamp(min=1e-12)).clamp(max=1)
            read = torch.einsum("nhst,nht->st", weights**2, (value - mean[1]).square().sum(3))
            flows.append(share[:, None] * F.normalize(read, p=1))
            means.append(mean)
            x = layer.add_mlp(x)
        # Other texts may differ where the examples agree, so the first layer reads every word.
        words = (examples != self.exact.tokenizer.padding).any(0)
        computed = _choose_positions(flows, int(words.sum()) + EXTRA_POSITIONS)
        given = [words | computed[0], *computed[:-1]]
        return [
            Step(inputs, outputs[inputs], mean[:, :, ~inputs])
            for inputs, outputs, mean in zip(given, computed, means, strict=True)
        ]

    def __call__(self, tokens: Tensor, plan: list[Step]) -> Tensor:
        """Return the drafts [B, D], not normalised, of padded texts [B, T] of the plan's length."""
        x = self.exact.mapped.embed(tokens, plan[0].inputs)
        for layer, (_, outputs, fixed) in zip(self.layers, plan, strict=True):
            query, key, value = layer.project(x).permute(1, 2, 0, 3, 4).contiguous()
            attended = _attend(query[:, :, outputs], key, value, fixed)
            x = layer.add_attention(x[:, outputs], attended.permute(1, 2, 0, 3).flatten(2))
            x = layer.add_mlp(x)
        return self.exact.mapped.pool(x)


def _attend(query: Tensor, key: Tensor, value: Tensor, fixed: Tensor) -> Tensor:
    """Attend to each text's own keys [heads, B, S, C / heads], and to those that all share."""
    query, shape = query * query.shape[-1] ** -0.5, query.shape[1:3]
    logits = [query @ key.mT, (query.flatten(1, 2) @ fixed[0].mT).unflatten(1, shape)]
    own, shared = torch.cat(logits, 3).softmax(3).tensor_split([key.shape[2]], 3)
    return own @ value + (shared.flatten(1, 2) @ fixed[1]).unflatten(1, shape)


def _choose_positions(flows: list[Tensor], per_layer: int) -> Tensor:
    """Return bool [layers, T]: the outputs that most affect the last position's final one.

    A layer's flow [T, T] is the share of a position's variation that it reads from each other
    position. An average layer gets `per_layer` outputs, and early layers get more.
    """
    influences = [torch.eye(len(flows[0]))[-1]]
    for flow in reversed(flows[1:]):
        influences.insert(0, influences[0] + influences[0] @ flow)
    influence = torch.stack(influences)  # It falls from layer to layer, so the sets are nested.
    count = min(per_layer * len(flows), influence.numel())
    return influence >= influence.flatten().topk(count).values[-1].clamp(min=1e-12, max=1)
