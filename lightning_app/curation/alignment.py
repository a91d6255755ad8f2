"""Checking by their pixels that two images are the same photo.

Embeddings cannot tell a cropped copy from the next frame of a burst. Pixels can: once a copy is
scaled and shifted onto its original, no part of it differs.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from tempfile import TemporaryFile

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from tqdm import tqdm, trange

from lightning_app.data.images import Sample, UnreadableImageError
from lightning_app.data.sources import Source
from lightning_app.embedding.threads import in_threads

THUMBNAIL_SIDE = 64
_MIN_OVERLAP = 0.55  # the share of each image's area that the other must cover
_MAX_MISMATCH = 0.6
_WINDOW = 7  # the side of the parts that are compared, in a thumbnail's pixels
# A flat part counts as having this variance, since compression changes even flat parts.
_NOISE_VARIANCE = 0.03**2  # for pixel values from 0 to 1
_NOISE_SHARE = 0.05  # of the whole image's variance, in addition
_ROUNDING_VARIANCE = (1 / 255) ** 2  # A blank image counts as having this variance.
# RGB to YCbCr, with the colour at half its weight, since JPEG stores colour coarsely.
_TO_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.084, -0.166, 0.25], [0.25, -0.209, -0.041]])
# The number of alignment steps at each side of the image pyramid.
_COARSE_STEPS = {8: 6, 16: 6}
_FINE_STEPS = {32: 4, 64: 2}
_DAMPING = 1e-3  # keeps an image with no detail where it is
_BATCH_PAIRS = 128
_MAX_DECODING_THREADS = 8


class Thumbnails:
    """Small versions of some of a source's images, kept in a temporary file to save memory.

    Args:
        source: Where the images are read from.
        keys: The key of every row.
        rows: The rows to read, in ascending order.
    """

    def __init__(self, source: Source, keys: Sequence[str], rows: np.ndarray) -> None:
        self._rows = rows
        self._readable = np.zeros(len(rows), bool)
        shape = (max(len(rows), 1), 3, THUMBNAIL_SIDE, THUMBNAIL_SIDE)  # An empty map is an error.
        with TemporaryFile() as file:
            self._pixels = np.memmap(file, np.uint8, "w+", shape=shape)
        places = {keys[row]: place for place, row in enumerate(rows.tolist())}

        def store(sample: Sample) -> None:
            with suppress(UnreadableImageError):  # It has changed since it was embedded.
                self._pixels[places[sample.key]] = thumbnail(sample.decode(4 * THUMBNAIL_SIDE))
                self._readable[places[sample.key]] = True

        threads = min(torch.get_num_threads(), _MAX_DECODING_THREADS)
        samples = iter(tqdm(source.fetch(places), "Reading possible copies", len(rows), delay=5))
        while group := list(islice(samples, 4 * threads)):
            in_threads(store, group, threads)

    def match(self, pairs: np.ndarray) -> np.ndarray:
        """Mark the pairs of rows [P, 2] that are one photo. An unreadable image matches nothing."""
        places = np.searchsorted(self._rows, pairs)
        same = np.asarray(self._readable[places].all(1))
        for start in trange(0, len(pairs), _BATCH_PAIRS, desc="Comparing", delay=5, leave=False):
            batch = slice(start, start + _BATCH_PAIRS)
            first, second = torch.from_numpy(self._pixels[places[batch]]).unbind(1)
            same[batch] &= are_same_photo(first, second).numpy()
        return same


def thumbnail(image: Image.Image) -> np.ndarray:
    """Squeeze an RGB image into a square, as uint8 [3, S, S]."""
    square = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BICUBIC)
    return np.asarray(square).transpose(2, 0, 1)


def are_same_photo(first: Tensor, second: Tensor) -> Tensor:
    """Mark the pairs of thumbnails, uint8 [B, 3, S, S], that are one photo. Returns bool [B]."""
    first, second = (torch.einsum("dc,bchw->bdhw", _TO_YCBCR, rgb / 255) for rgb in (first, second))
    fixed, moving = first[:, :1], second[:, :1]
    scale, shift = torch.ones(len(first), 2), torch.zeros(len(first), 2)
    for side, steps in _COARSE_STEPS.items():
        small = _shrink(fixed, side), _shrink(moving, side)
        scale, shift = _align(*small, scale, shift, steps)
    # Most pairs fail here, which saves the slow part.
    same = _whole_mismatch(small[0], *_warp(small[1], scale, shift)) < _MAX_MISMATCH
    if not len(rows := same.nonzero()[:, 0]):
        return same
    fixed, moving, scale, shift = fixed[rows], moving[rows], scale[rows], shift[rows]
    for side, steps in _FINE_STEPS.items():
        scale, shift = _align(_shrink(fixed, side), _shrink(moving, side), scale, shift, steps)
    mismatch = _worst_mismatch(first[rows], *_warp(second[rows], scale, shift))
    same[rows] = (mismatch < _MAX_MISMATCH) & (_overlap(scale, shift) > _MIN_OVERLAP)
    return same


def _align(
    fixed: Tensor, moving: Tensor, scale: Tensor, shift: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Improve the scale and shift [B, 2] that lay `moving` on `fixed`, both grey [B, 1, S, S].

    This is the Lucas-Kanade method: Gauss-Newton steps on the sum of squared differences.
    """
    side = fixed.shape[-1]
    positions = _pixel_centres(side)
    for _ in range(steps):
        warped, inside = _warp(moving, scale, shift)
        dy, dx = torch.gradient((warped + fixed) / 2, spacing=2 / side, dim=(2, 3))
        jacobian = torch.cat([dx * positions, dy * positions[:, None], dx, dy], 1)
        jacobian = (jacobian * inside).flatten(2)
        hessian = jacobian @ jacobian.mT + _DAMPING * side**2 * torch.eye(4)
        step = torch.linalg.solve(hessian, jacobian @ (fixed - warped).flatten(2).mT)[..., 0]
        shift = (shift + scale * step[:, 2:]).clamp(-1, 1)
        scale = (scale * (1 + step[:, :2])).clamp(0.5, 2)
    return scale, shift


def _whole_mismatch(first: Tensor, second: Tensor, inside: Tensor) -> Tensor:
    """Return the mismatch [B] of aligned grey images, where the mask `inside` is 1.

    A mismatch is a root mean square difference, relative to the standard deviation.
    """
    errors = ((first - second).square() * inside).mean((1, 2, 3))
    return (errors / (((first + second) / 2).var((1, 2, 3)) + _ROUNDING_VARIANCE)).sqrt()


def _worst_mismatch(first: Tensor, second: Tensor, inside: Tensor) -> Tensor:
    """Return the mismatch [B] of the worst part of aligned YCbCr images."""
    first, second, inside = (_box_blur(image, 3) for image in (first, second, inside))
    errors = _box_blur(((first - second).square() * (inside > 0.99)).sum(1), _WINDOW)
    luma = (first[:, 0] + second[:, 0]) / 2
    variances = _box_blur(luma.square(), _WINDOW) - _box_blur(luma, _WINDOW).square()
    noise = _NOISE_VARIANCE + _NOISE_SHARE * luma.var((1, 2), keepdim=True)
    return (errors / (variances + noise)).amax((1, 2)).sqrt()


def _overlap(scale: Tensor, shift: Tensor) -> Tensor:
    """Return the share [B] of the wider view's area that both images show."""
    shared = ((shift + scale).clamp(max=1) - (shift - scale).clamp(min=-1)).clamp(min=0) / 2
    return shared.prod(1) / scale.prod(1).clamp(min=1)


def _shrink(images: Tensor, side: int) -> Tensor:
    return F.interpolate(images, side, mode="bilinear", antialias=True)


def _warp(images: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """Sample images [B, C, S, S] at `scale * (x, y) + shift`, where x and y run from −1 to 1.

    Also returns a mask [B, 1, S, S] of the positions that fall inside the images.
    """
    x, y = (scale[..., None] * _pixel_centres(images.shape[-1]) + shift[..., None]).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), -1)
    inside = (x.abs() < 1)[:, None, None] & (y.abs() < 1)[:, None, :, None]
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False), inside.float()


def _pixel_centres(side: int) -> Tensor:
    return (2 * torch.arange(side) + 1) / side - 1


def _box_blur(images: Tensor, side: int) -> Tensor:
    """Average each window of `side` pixels. The images shrink by `side - 1`."""
    return F.avg_pool2d(F.avg_pool2d(images, (side, 1), 1), (1, side), 1)
