"""The graphs of SigLIP's two towers and of DINOv2.

An image tower maps pixels [B, 3, side, side] to the images' embeddings [B, D] and to those of their
grid cells [B, cells, D]. The text tower maps token embeddings [B, T, C] to embeddings [B, D].
"""

import math
from typing import Any

import torch
import torch.nn.functional as F

from lightning_app.embedding.compiled.layers import (
    GraphBuilder,
    LayerWeights,
    Linear,
    Node,
    constant,
)
from lightning_app.embedding.compiled.library import ops, ov
from lightning_app.embedding.features import pool_cells
from lightning_app.embedding.preprocess import Preprocess

IMAGES_PER_PASS = 2  # A fixed shape is faster, and rounds the same in any batch.


def image_tower(graph: GraphBuilder) -> Any:
    """Return the image tower of SigLIP or DINOv2, as an OpenVINO model."""
    is_dinov2 = graph.pretrained.config["model_type"] == "dinov2"
    return (_dinov2_image if is_dinov2 else _siglip_image)(graph, Preprocess(graph.pretrained).side)


def _siglip_image(graph: GraphBuilder, side: int) -> Any:
    """SigLIP's encoder and attention-pooling head. The head also embeds each cell on its own."""
    pixels, x = _embed_patches(graph, "embeddings.patch_embedding", side)
    positions = graph.tensor("embeddings.position_embedding.weight")
    tokens = graph.norm(_siglip_layers(graph, x + constant(positions)), "post_layernorm")

    stacked = (graph.tensor(f"head.attention.in_proj_{kind}") for kind in ("weight", "bias"))
    query, key, value = map(Linear, *(tensor.chunk(3) for tensor in stacked))
    # The head's only query is a constant, so it is folded into the key projection.
    heads = graph.config["num_attention_heads"]
    head_width = len(key.bias) // heads
    head_mask = torch.eye(heads).repeat_interleave(head_width, 1)  # [heads, C]
    probe = F.linear(graph.tensor("head.probe")[0], *query)
    probes = (head_mask * probe) @ key.weight / math.sqrt(head_width)
    attention = ops.softmax(ops.matmul(tokens, constant(probes), False, True), 1)  # [B, T, heads]
    attended = ops.matmul(attention, tokens, transpose_a=True, transpose_b=False)  # [B, heads, C]
    head_values = value(attended) * constant(head_mask)
    whole = ops.reduce_sum(head_values, [1], keep_dims=True)

    # Attention over a single cell has weight 1, so its result is that cell's value.
    values = ops.concat([whole, value(_pool_cells(tokens, len(positions)))], 1)
    x = graph.linear("head.attention.out_proj")(values)
    fc1, fc2 = graph.linear("head.mlp.fc1"), graph.linear("head.mlp.fc2")
    views = x + graph.mlp(graph.norm(x, "head.layernorm"), "head", fc1, fc2)
    whole, cells = ops.variadic_split(views, 1, [1, -1]).outputs()
    return ov.Model([ops.squeeze(whole, [1]).output(0), cells], [pixels])


def siglip_text(graph: GraphBuilder) -> Any:
    words = ops.parameter([-1, -1, len(graph.tensor("final_layer_norm.bias"))], ov.Type.f32)
    tokens = graph.norm(_siglip_layers(graph, words), "final_layer_norm")
    embeddings = graph.linear("head")(ops.gather(tokens, -1, 1))
    return ov.Model([embeddings], [words, *graph.other_inputs])


def _dinov2_image(graph: GraphBuilder, side: int) -> Any:
    """DINOv2 without registers or SwiGLU. An image's embedding is its class token."""
    pixels, patches = _embed_patches(graph, "embeddings.patch_embeddings.projection", side)
    # Resize the trained position embeddings to this grid of patches.
    class_position, trained = graph.tensor("embeddings.position_embeddings")[0].tensor_split([1])
    trained_grid = trained.T.unflatten(1, (math.isqrt(len(trained)), -1))
    grid = F.interpolate(trained_grid[None], side // graph.config["patch_size"], mode="bicubic")
    class_token = graph.tensor("embeddings.cls_token")[0] + class_position
    positions = torch.cat([class_token, grid[0].flatten(1).T])
    # Prepend a token of zeros, which becomes the class token when `positions` is added.
    x = ops.pad(patches, [0, 1, 0], [0, 0, 0], "constant") + constant(positions)

    def with_layer_scale(linear: str, layer_scale: str) -> Linear:
        (weight, bias), scale = graph.linear(linear), graph.tensor(f"{layer_scale}.lambda1")
        return Linear(weight * scale[:, None], bias * scale)

    for index in range(graph.config["num_hidden_layers"]):
        name = f"encoder.layer.{index}"
        weights = LayerWeights(
            f"{name}.norm1",
            [graph.linear(f"{name}.attention.attention.{it}") for it in ("query", "key", "value")],
            with_layer_scale(f"{name}.attention.output.dense", f"{name}.layer_scale1"),
            f"{name}.norm2",
            graph.linear(f"{name}.mlp.fc1"),
            with_layer_scale(f"{name}.mlp.fc2", f"{name}.layer_scale2"),
        )
        x = graph.layer(x, index, weights)
    tokens = graph.norm(x, "layernorm")
    return ov.Model([ops.gather(tokens, 0, 1), _pool_cells(tokens, len(positions))], [pixels])


def _siglip_layers(graph: GraphBuilder, x: Node) -> Node:
    for index in range(graph.config["num_hidden_layers"]):
        name = f"encoder.layers.{index}"
        weights = LayerWeights(
            f"{name}.layer_norm1",
            [graph.linear(f"{name}.self_attn.{part}_proj") for part in "qkv"],
            graph.linear(f"{name}.self_attn.out_proj"),
            f"{name}.layer_norm2",
            graph.linear(f"{name}.mlp.fc1"),
            graph.linear(f"{name}.mlp.fc2"),
        )
        x = graph.layer(x, index, weights)
    return x


def _embed_patches(graph: GraphBuilder, convolution: str, side: int) -> tuple[Node, Node]:
    """Return the graph's input, and its patches' tokens without their positions."""
    kernel, bias = graph.linear(convolution)
    pixels = ops.parameter([IMAGES_PER_PASS, 3, side, side], ov.Type.f32)
    grid = ops.convolution(pixels, constant(kernel), kernel.shape[2:], [0, 0], [0, 0], [1, 1])
    patches = ops.transpose(ops.reshape(grid, [0, 0, -1], True), [0, 2, 1])
    return pixels, patches + constant(bias)


def _pool_cells(tokens: Node, count: int) -> Node:
    """Apply `pool_cells`, which is linear, to `count` tokens."""
    averaging = pool_cells(torch.eye(count)[None])
    return ops.matmul(constant(averaging), tokens, False, False)
