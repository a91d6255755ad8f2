"""Name indexes: text embeddings compressed to under 4 bits a dimension, to ship with the package.

The vectors are rotated to their principal axes, quantised uniformly and Huffman-coded, so an axis
of higher variance gets more bits. The file is a NumPy archive with these arrays:

    version   FORMAT_VERSION
    weights   the digest of the model's weights
    texts     a JSON list of the encoded texts, deflated
    mean      [D]
    axes      [R, D], one a row
    steps     [R], the quantisation step along each axis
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

from lightning_app.embedding.prepared import load_or_prepare
from lightning_app.embedding.text import TextEncoder
from lightning_app.errors import check_version
from lightning_app.files import size_and_times, write_atomic

FORMAT_VERSION = 1
SHIPPED = Path(__file__).parent / "data"
_IMAGE_AXES = 12  # principal axes of the images, along which quantisation errors are corrected
_MAX_ERROR_CODE = 12  # those errors are quantised to the integers from -12 to 12
_BITS_PER_DIMENSION = 3.58  # keeps WordNet's names under 25 MB at 768 dimensions


def embed_texts(encoder: TextEncoder, texts: Sequence[str], what: str = "names") -> Tensor:
    """Embed one or more texts as `encoder` does, but read those that a shipped index has.

    An index is used only if it was made with the same weights.
    """
    missing = dict(enumerate(texts))
    parts = []
    for path in sorted(SHIPPED.glob("*.npz")):
        index = Index(path)
        if missing and index.weights_digest == encoder.pretrained.weights_digest:
            rows = {text: row for row, text in enumerate(index.texts())}
            if found := [i for i, text in missing.items() if text in rows]:
                chosen = [rows[missing.pop(i)] for i in found]
                is_most = len(chosen) > len(rows) / 2
                parts.append((found, index.whole()[chosen] if is_most else index.vectors(chosen)))
    if missing:
        parts.append((list(missing), encoder(list(missing.values()), what)))
    vectors = torch.empty(len(texts), parts[0][1].shape[1])
    for positions, part in parts:
        vectors[positions] = part.float()
    return vectors


class Index:
    """Reads an index file. `weights_digest` identifies the model that made it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        check_version(path, int(self._read("version")), FORMAT_VERSION)
        self.weights_digest = str(self._read("weights"))

    def texts(self) -> list[str]:
        return json.loads(zlib.decompress(self._read("texts").data))

    def whole(self) -> Tensor:
        """Return all the vectors in float16, from the cache if they were decompressed before."""

        def decompress() -> Tensor:
            return self.vectors(range(len(self.texts()))).half()

        return load_or_prepare(self._path.stem, size_and_times(self._path), decompress)

    def vectors(self, rows: Sequence[int]) -> Tensor:
        """Decompress the given rows to unit vectors [len(rows), D]."""
        mean, axes, steps = (
            torch.from_numpy(self._read(name)).float() for name in ("mean", "axes", "steps")
        )
        codes = np.frombuffer(zlib.decompress(self._read("codes").data), np.int8)
        chosen = torch.from_numpy(codes.reshape(len(axes), -1).take(rows, axis=1))
        with torch.autocast("cpu", enabled=False):
            return F.normalize(torch.addmm(mean, chosen.T.float(), steps[:, None] * axes), dim=1)

    def _read(self, name: str) -> np.ndarray:
        with np.load(self._path) as archive:
            return archive[name]


def write_index(
    path: Path,
    weights_digest: str,
    texts: Sequence[str],
    vectors: Tensor,
    images: Tensor | None = None,
) -> None:
    """Compress the embeddings [T, D] of T texts, and write them as an index.

    Given any photos' embeddings [N, D], the quantisation errors along their main directions are
    stored too, which makes image-text scores more accurate.
    """
    mean = vectors.mean(0)
    centred = vectors - mean
    axes = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors.T.half()
    # The axes are rounded to float16, so they are not exactly orthogonal.
    coordinates = torch.linalg.solve(axes.float().T, centred.T)
    kept, steps = _allocate_steps(coordinates)
    axes, codes = axes[kept], (coordinates[kept] / steps[:, None]).round()
    if images is not None:
        # All images share a few directions, which cause half of the error in their scores.
        image_axes = torch.linalg.svd(images, full_matrices=False).Vh[:_IMAGE_AXES].half()
        errors = image_axes.float() @ (centred.T - axes.float().T @ (codes * steps[:, None]))
        error_steps = errors.abs().amax(1).clamp(min=1e-9) / _MAX_ERROR_CODE
        axes, steps = torch.cat([axes, image_axes]), torch.cat([steps, error_steps])
        codes = torch.cat([codes, (errors / error_steps[:, None]).round()])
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
    write_atomic(path, buffer.getvalue())


def _allocate_steps(coordinates: Tensor) -> tuple[Tensor, Tensor]:
    """Choose quantisation steps that use about `_BITS_PER_DIMENSION`, by reverse water-filling.

    `coordinates` [D, texts] are along the principal axes. Returns bool [D] for the axes that get
    more than one bit, and the step of each of those.
    """
    std = coordinates.square().mean(1).sqrt().clamp(min=1e-9)
    # Images also vary more along the texts' main axes, so those get finer steps.
    relative_steps = std**-0.25
    # A normal variable quantised with step q has an entropy of log2(std √(2πe) / q) bits. Each axis
    # gets its bits above a common level, which is chosen to use the whole budget.
    bits = (4.133 * std / relative_steps).log2()  # √(2πe) is 4.133.
    ranked = bits.sort(descending=True).values
    budget = _BITS_PER_DIMENSION * len(bits)
    level = ((ranked.cumsum(0) - budget) / torch.arange(1, len(bits) + 1)).max()
    kept = bits - level > 1
    smallest_steps = coordinates.abs().amax(1) / 127  # The codes must fit in int8.
    return kept, torch.maximum(level.exp2() * relative_steps, smallest_steps)[kept]
