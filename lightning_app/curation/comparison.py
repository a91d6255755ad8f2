"""Comparing two aligned images: whether any part differs, and whether one shows more."""

from functools import reduce
from typing import NamedTuple

import torch
from skimage.exposure import match_histograms
from torch import Tensor

from lightning_app.curation.alignment import resize, warp

_MAX_MISMATCH = 0.6
_WINDOW = 7  # the side of the parts that are compared, in pixels
# Compression changes even flat parts. They count as having this variance, for values from 0 to 1,
_NOISE_VARIANCE = 0.03**2
_NOISE_SHARE = 0.05  # plus this share of the whole image's.
_EDGE_PIXELS = 1.5  # the error that alignment may have
_MIN_PLAIN_SHARE = 0.8
_MAX_NEWLY_CLIPPED = 0.01  # the share of values that brightening may turn white without a loss
# RGB to YCbCr, with the colour at half its weight.
_TO_YCBCR = torch.tensor([[0.299, 0.587, 0.114], [-0.084, -0.166, 0.25], [0.25, -0.209, -0.041]])


class Overlay(NamedTuple):
    """Two images [3, H, W] in the first one's frame, with values from 0 to 1."""

    fixed: Tensor
    warped: Tensor
    margins: Tensor  # [H, W], each pixel's distance from the second image's edge; negative outside

    @classmethod
    def of(cls, fixed: Tensor, moving: Tensor, transform: Tensor) -> "Overlay":
        """Align images [3, h, w] by `transform` [2, 3], at the coarser one's resolution."""
        fixed_size, moving_size = (torch.tensor(it.shape[:0:-1]) for it in (fixed, moving))
        # The transform in pixels shows which image is finer, along each axis. That one is shrunk.
        in_pixels = moving_size[:, None] * transform[:, :2] / fixed_size
        fixed_size = fixed_size * in_pixels.norm(dim=0).clamp(max=1)
        moving_size = moving_size / in_pixels.norm(dim=1).clamp(min=1)
        fixed, moving = (
            resize(image[None], size.flip(0).round().int().clamp(min=16).tolist())
            for image, size in [(fixed, fixed_size), (moving, moving_size)]
        )
        warped, margins = warp(moving, transform[None], fixed.shape[2:])
        return cls(fixed[0], warped[0], margins[0, 0] * min(moving.shape[2:]) / 2)

    @property
    def overlap(self) -> float:
        """The share of the fixed image that the other covers."""
        return float((self.margins > 0).float().mean())

    def is_same(self, is_photo: bool, slack: float = 1) -> bool:
        """Return whether no part differs. A photo may be brighter, with `slack` on the limit."""
        pair, shared = torch.stack([self.fixed, self.warped]), self.margins > 0
        if self._mismatch(pair) < _MAX_MISMATCH:
            return True
        if not is_photo:
            return False
        # Give the darker image the other's histogram. Clipping cannot be undone the other way.
        values = (pair[:, :, shared].flatten(1) * 255).round().byte().numpy()
        darker, brighter = values.mean(1).argsort()
        matched = match_histograms(values[darker], values[brighter]) / 255
        pair[darker][:, shared] = torch.from_numpy(matched).float().view(3, -1)
        return self._mismatch(pair) < slack * _MAX_MISMATCH

    def _mismatch(self, pair: Tensor) -> float:
        """Return the worst window's root mean square difference, relative to its contrast."""
        # A faint image, such as a mask of class indices, is judged by its own range of values.
        value_range = (pair.max() - pair.min()).clamp(min=1 / 255)
        pair = _blur(torch.einsum("dc,bchw->bdhw", _TO_YCBCR, pair / value_range), 3)
        lumas, difference = pair[:, :1, 2:-2, 2:-2], pair[0] - pair[1]
        # JPEG stores colour at half the resolution, so colour is blurred more.
        errors = (lumas[0] - lumas[1]).square() + _blur(difference[1:], 5).square().sum(0)
        errors *= self.margins[3:-3, 3:-3] > 3
        luma = lumas.mean(0)
        variances = _blur(luma.square(), _WINDOW) - _blur(luma, _WINDOW).square()
        noise = _NOISE_VARIANCE + _NOISE_SHARE * luma.var()
        return float((_blur(errors, _WINDOW) / (variances + noise)).max().sqrt())

    def shows_more(self, is_tilted: bool) -> bool:
        """Return whether the fixed image has an area or highlights that the other lacks.

        If the two are tilted against each other, plain corners do not count.
        """
        tolerance = _EDGE_PIXELS if is_tilted else min(_EDGE_PIXELS, len(self.margins) / 200)
        outside = self.fixed[:, self.margins < -tolerance]
        if outside.numel() and not (is_tilted and _is_plain(outside)):
            return True
        clipped = (self.warped > 0.98) & (self.fixed < 0.9) & (self.margins > _EDGE_PIXELS)
        return bool(clipped.float().mean() > _MAX_NEWLY_CLIPPED)


def _is_plain(pixels: Tensor) -> bool:
    """Return whether pixels [3, P] have one colour, but for some that JPEG has disturbed."""
    errors = (pixels - pixels.median(1, keepdim=True).values).square().mean(0)
    return bool((errors < _NOISE_VARIANCE).float().mean() > _MIN_PLAIN_SHARE)


def _blur(images: Tensor, side: int) -> Tensor:
    """Average each window of `side` pixels. The images shrink by `side - 1`."""
    for dim in (-2, -1):  # Adding shifted views is several times faster than pooling.
        images = reduce(torch.add, images.unfold(dim, side, 1).unbind(-1))
    return images / side**2
