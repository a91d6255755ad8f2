"""Drafts: approximate embeddings from SigLIP's text tower, at about a sixth of its cost.

The tower pads every text to T = 64 tokens and attends to the padding, so that cannot be left out.
But most padding positions barely vary between texts of one length. A draft computes each position,
in int8, only for as many layers as the calibration's `depths` [length, T] say. Then the position is
dropped, and later layers attend to its mean key and value, taken from a few example texts.
"""

import math

import torch
from torch import Tensor

from lightning_app.embedding.compiled import graphs
from lightning_app.embedding.compiled.layers import GraphBuilder, Node
from lightning_app.embedding.compiled.library import ops, ov
from lightning_app.embedding.compiled.tower import CompiledGraph
from lightning_app.embedding.hub import Pretrained
from lightning_app.embedding.text_tower import StreamedTextTower

_EXAMPLES = 6
_CHUNK_TEXTS = 32


class _ShrinkingGraph(GraphBuilder):
    """A text tower whose positions are sorted by depth, so each layer drops the first few."""

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(pretrained, "text")
        layers, width = self.config["num_hidden_layers"], len(self.tensor("final_layer_norm.bias"))
        self.counts = ops.parameter([layers, 1], ov.Type.i64)  # the positions that each layer keeps
        # Two inputs per layer: the mean keys and mean values of the positions already dropped.
        self.dropped = [ops.parameter([1, -1, width], ov.Type.f32) for _ in range(2 * layers)]
        self.other_inputs = [self.counts, *self.dropped]
        self.means: list[Node] = []

    def select_tokens(self, index: int, x: Node, query: Node, *key_value: Node) -> list[Node]:
        """Keep the last positions' queries, and prepend the dropped positions' keys and values."""
        start = ops.negative(ops.gather(self.counts, index, 0))
        x, query = (ops.slice(it, start, [2**31], [1], [1]) for it in (x, query))
        repeats = ops.concat([ops.gather(ops.shape_of(x), [0], 0), ops.constant([1, 1])], 0)
        self.means += [ops.reduce_mean(it, [0], keep_dims=True) for it in key_value]
        dropped = (ops.tile(it, repeats) for it in self.dropped[2 * index : 2 * index + 2])
        return [x, query, *(ops.concat(parts, 1) for parts in zip(dropped, key_value, strict=True))]


class Drafter:
    """Drafts the embeddings of a calibrated model's texts."""

    def __init__(self, pretrained: Pretrained, dtype: torch.dtype) -> None:
        builder = _ShrinkingGraph(pretrained)
        graph = graphs.siglip_text(builder)
        graph.add_outputs([mean.output(0) for mean in builder.means])
        self.exact, self._graph = StreamedTextTower(pretrained, dtype), CompiledGraph(graph, dtype)
        self._depths = builder.calibration["depths"]
        self._layers = builder.config["num_hidden_layers"]

    def __call__(self, texts: list[str], length: int) -> Tensor:
        """Return the drafts [len(texts), D], not normalised, of texts of `length` tokens."""
        depths, order = self._depths[length - 1].sort(stable=True)
        # First run a few examples with no position dropped, to get the mean keys and values.
        stride = math.ceil(len(texts) / _EXAMPLES)  # Neighbours in a sorted list are too alike.
        examples = self.exact.embed_words(texts[::stride])[:, order]
        no_means = [examples[:1, :0]] * 2 * self._layers
        keep_all = torch.full([self._layers, 1], len(order))
        _, *means = self._graph(examples, keep_all, *no_means)

        # Layer i receives counts[i] positions, and keeps counts[i + 1].
        counts = (depths > torch.arange(self._layers + 1)[:, None]).sum(1)
        dropped = [mean[:, : -counts[row // 2]] for row, mean in enumerate(means)]

        def inputs_from(start: int) -> list[Tensor]:
            words = self.exact.embed_words(texts[start : start + _CHUNK_TEXTS])
            return [words[:, order[-counts[0] :]], counts[1:, None], *dropped]

        return self._graph.map(map(inputs_from, range(0, len(texts), _CHUNK_TEXTS)))[0]
