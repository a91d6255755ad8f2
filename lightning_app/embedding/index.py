"""Name indexes: text embeddings compressed to under 4 bits a dimension, to ship with the package.

The vectors are rotated to their principal axes, rounded on an even grid and Huffman-coded, so an
axis gets bits in line with its variance. The file is a NumPy archive with these arrays:

    version   FORMAT_VERSION
    weights   the digest of the model's weights
    texts     a JSON list of the encoded texts, deflated
    mean      [D]
    axes      [R, D], one a row
    steps     [R], the grid along each axis
    codes     int8 [R, texts], deflated
"""

import io
import json
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import InputError
from lightning_app.files import write_whole

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "data"
_IMAGE_AXES = 12
_BITS = 3.58  # a dimension; keeps WordNet's names under 25 MB at 768 dimensions


def embed_texts(encoder: TextEncoder, texts: Sequence[str], what: str = "names") -> Tensor:
    """Unit vectors [len(texts), D]: from the shipped indexes where they can be, else encoded."""
    missing = dict(enumerate(texts))
    parts = []
    for path in sorted(SHIPPED.glob("*.npz")):
        index = Index(path)
        if missing and index.weights_digest == encoder.pretrained.weights_digest:
            rows = {text: row for row, text in enumerate(index.texts())}
            if found := [place for place, text in missing.items() if text in rows]:
                parts.append((found, index.vectors([rows[missing.pop(place)] for place in found])))
    if missing:
        parts.append((list(missing), encoder(list(missing.values()), what)))
    vectors = torch.empty(len(texts), parts[0][1].shape[1])
    for places, part in parts:
        vectors[places] = part
    return vectors


class Index:
    def __init__(self, path: Path) -> None:
        with np.load(path) as archive:
            self._arrays = dict(archive)
        if self._arrays["version"] > FORMAT_VERSION:
            raise InputError(f"The index {path} is from a later imagetaxa: upgrade to read it.")
        self.weights_digest = str(self._arrays["weights"])

    def texts(self) -> list[str]:
        return json.loads(zlib.decompress(self._arrays["texts"].data))

    def vectors(self, rows: Sequence[int]) -> Tensor:
        mean, axes, steps = (
            torch.from_numpy(self._arrays[name]).float() for name in ("mean", "axes", "steps")
        )
        codes = np.frombuffer(zlib.decompress(self._arrays["codes"].data), np.int8)
        chosen = torch.from_numpy(codes.reshape(len(axes), -1).take(rows, axis=1))
        with torch.autocast("cpu", enabled=False):
            return F.normalize(torch.addmm(mean, chosen.T.float(), steps[:, None] * axes), dim=1)


def write_index(
    path: Path,
    weights_digest: str,
    texts: Sequence[str],
    vectors: Tensor,
    images: Tensor | None = None,
) -> None:
    """`images` [N, D] are any photos' embeddings, along which the rounding errors are corrected."""
    mean = vectors.mean(0)
    centred = vectors - mean
    axes = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors.T.half()
    along = torch.linalg.solve(axes.float().T, centred.T)  # Rounded axes are not quite orthogonal.
    kept, steps = _grid(along)
    axes, codes = axes[kept], (along[kept] / steps[:, None]).round()
    if images is not None:
        # All images share a few directions, which cause half of the error in their scores.
        shared = torch.linalg.svd(images, full_matrices=False).Vh[:_IMAGE_AXES].half()
        errors = shared.float() @ (centred.T - axes.float().T @ (codes * steps[:, None]))
        finer = errors.abs().amax(1).clamp(min=1e-9) / 12
        axes, steps = torch.cat([axes, shared]), torch.cat([steps, finer])
        codes = torch.cat([codes, (errors / finer[:, None]).round()])
    huffman = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    deflated = huffman.compress(codes.to(torch.int8).numpy().tobytes()) + huffman.flush()
    np.savez(
        buffer := io.BytesIO(),
        version=FORMAT_VERSION,
        weights=weights_digest,
        texts=np.frombuffer(zlib.compress(json.dumps(list(texts)).encode(), 9), np.uint8),
        mean=mean.numpy(),
        axes=axes.numpy(),
        steps=steps.numpy(),
        codes=np.frombuffer(deflated, np.uint8),
    )
    write_whole(path, buffer.getvalue())


def _grid(along: Tensor) -> tuple[Tensor, Tensor]:
    """Which axes of [D, texts] are worth a bit, and their steps, for about `_BITS` a dimension."""
    spread = along.square().mean(1).sqrt().clamp(min=1e-9)
    # Images vary somewhat more along the axes that texts do, so errors there cost more.
    shape = spread**-0.25
    # A normal variable rounded to step q has log2(spread √(2πe) / q) bits. The axes take
    # whatever they have above one level, which is set to spend the budget.
    bits = (4.133 * spread / shape).log2()
    ranked = bits.sort(descending=True).values
    level = ((ranked.cumsum(0) - _BITS * len(bits)) / torch.arange(1, len(bits) + 1)).max()
    kept = bits - level > 1
    return kept, torch.maximum(level.exp2() * shape, along.abs().amax(1) / 127)[kept]
