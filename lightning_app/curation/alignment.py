"""Finding the affine transform that lays one image on another.

A transform [2, 3] maps (x, y, 1) in the fixed image to (x, y) in the moving one. Both coordinates
run from −1 to 1, whatever the image's shape.
"""

from functools import cache, lru_cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

_SEARCH_SIDE = 16
_ANGLES, _ZOOMS = torch.arange(0, 360, 15).deg2rad(), (1, 0.85, 1.18, 0.72, 1.39)
_MIN_OVERLAP = 0.35  # Small parts correlate by chance.
_MIN_PROMISING = 0.6  # the correlation below which a pair is not refined further
_FADE_PIXELS = 4  # from the edge, over which the weights rise to 1
_DAMPING = 1e-2  # keeps an image with no detail where it is


def search(fixed: Tensor, moving: Tensor) -> tuple[Tensor, Tensor]:
    """Roughly align grey images [B, 1, S, S], which may be mirrored, rotated or cropped.

    Returns the transforms [B, 2, 3], and the correlations [B] of the aligned images.
    """
    fixed, moving = (resize(images, (_SEARCH_SIDE,) * 2) for images in (fixed, moving))
    starts, samplers = _starts()
    discs = F.normalize(fixed.flatten(1) @ samplers[:, 0], dim=1)
    candidates = F.normalize(torch.tensordot(moving.flatten(1), samplers, 1), dim=2)
    best_start = (candidates @ discs[..., None])[..., 0].argmax(1)
    # A crop may correlate badly until it is shifted, so the identity is always tried too.
    tries = starts[:1].expand(len(fixed), 2, 3), starts[best_start]
    upright, turned = (refine(fixed, moving, start, (8,), steps=4) for start in tries)
    gains = _correlations(fixed, moving, turned) - _correlations(fixed, moving, upright)
    transforms = turned.where(gains[:, None, None] > 1e-3, upright)
    promising = _correlations(fixed, moving, transforms) > _MIN_PROMISING
    if promising.any():
        chosen = fixed[promising], moving[promising], transforms[promising]
        transforms[promising] = refine(*chosen, (_SEARCH_SIDE,), steps=5)
    return transforms, _correlations(fixed, moving, transforms)


def refine(
    fixed: Tensor, moving: Tensor, transforms: Tensor, sides: tuple[int, ...], steps: int
) -> Tensor:
    """Improve `transforms` [B, 2, 3] between grey images [B, 1, H, W], at each size in `sides`.

    This is the Lucas-Kanade method: Gauss-Newton steps on the squared difference.
    """
    for side in sides:
        size = side, side
        target, source, positions = resize(fixed, size), resize(moving, size), _positions(size)
        for _ in range(steps):
            first, second, weights = _standardised(target, source, transforms)
            dy, dx = torch.gradient((first + second) / 2, spacing=2 / side, dim=(2, 3))
            gradients = torch.cat([dx, dy], 1).flatten(2)
            jacobian = (gradients[:, :, None] * positions.T).flatten(1, 2)  # [B, 6, pixels]
            weighted = jacobian * weights.flatten(2)
            hessian = weighted @ jacobian.mT + _DAMPING * torch.eye(6)
            step, _ = torch.linalg.solve_ex(hessian, weighted @ (first - second).flatten(2).mT)
            step = step.nan_to_num(0, 0, 0).view(-1, 2, 3)  # The images may have drifted apart.
            transforms = (transforms + transforms[..., :2] @ step).clamp(-3, 3)
    return transforms


def warp(images: Tensor, transforms: Tensor, size: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Resample moving images [B, C, h, w] into the fixed images' frame, of `size` (H, W).

    Also return each pixel's distance [B, 1, H, W] from the moving image's edge, negative outside.
    """
    grid = (_positions(size) @ transforms.mT).view(-1, *size, 2)
    warped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return warped, _margins(grid)[:, None]


def invert(transform: Tensor) -> Tensor:
    """Return the transform [2, 3] from the moving image to the fixed one."""
    linear = torch.linalg.pinv(transform[:, :2])
    return torch.cat([linear, -linear @ transform[:, 2:]], 1)


def resize(images: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize images [B, C, h, w] to `size` (H, W), with antialiasing."""
    return F.interpolate(images, size, mode="bilinear", antialias=True)


def _correlations(fixed: Tensor, moving: Tensor, transforms: Tensor) -> Tensor:
    """Return the correlations [B] of aligned grey images, or 0 where they hardly overlap."""
    first, second, weights = _standardised(fixed, moving, transforms)
    overlaps = (weights > 0).float().mean((1, 2, 3))
    return (first * second * weights).sum((1, 2, 3)) * (overlaps > _MIN_OVERLAP)


def _standardised(fixed: Tensor, moving: Tensor, transforms: Tensor) -> list[Tensor]:
    """Align grey images [B, 1, S, S], and give each a weighted mean of 0 and variance of 1.

    The weights are the third result. They fade at the edges, where a tilted copy has black corners.
    """
    size = fixed.shape[2:]
    warped, margins = warp(moving, transforms, size)
    margins = margins.minimum(_margins(_positions(size)).view(size))
    weights = (margins * size[0] / _FADE_PIXELS).clamp(0, 1).square()
    weights /= weights.sum((2, 3), keepdim=True).clamp(min=1)
    images = torch.stack([fixed, warped])
    centred = images - (images * weights).sum((3, 4), keepdim=True)
    variances = (centred.square() * weights).sum((3, 4), keepdim=True)
    return [*(centred / (variances + 1e-8).sqrt()), weights]


def _margins(positions: Tensor) -> Tensor:
    return 1 - positions[..., 0].abs().maximum(positions[..., 1].abs())


@lru_cache(8)
def _positions(size: tuple[int, ...]) -> Tensor:
    """Return (x, y, 1) for the centre of each pixel, as [H × W, 3]."""
    ys, xs = ((2 * torch.arange(length) + 1) / length - 1 for length in size)
    x, y = torch.meshgrid(xs, ys, indexing="xy")
    return torch.stack([x, y, torch.ones_like(x)], 2).flatten(0, 1)


@cache
def _starts() -> tuple[Tensor, Tensor]:
    """Return T transforms [T, 2, 3], of which the first is the identity, and their samplers.

    The samplers [pixels, T, P] map an image to P centred values, from the disc in its middle.
    """
    starts = torch.stack(
        [
            zoom * torch.tensor([[mirror * cos, -sin, 0], [mirror * sin, cos, 0]])
            for zoom, mirror in product(_ZOOMS, (1, -1))
            for cos, sin in zip(_ANGLES.cos(), _ANGLES.sin(), strict=True)
        ]
    )
    size = (_SEARCH_SIDE // 2,) * 2
    one_hot = torch.eye(_SEARCH_SIDE**2).view(1, -1, _SEARCH_SIDE, _SEARCH_SIDE)
    samplers, _ = warp(resize(one_hot, size).expand(len(starts), -1, -1, -1), starts, size)
    samplers = samplers.flatten(2)[..., _positions(size)[:, :2].norm(dim=1) < 0.9]
    return starts, (samplers - samplers.mean(2, keepdim=True)).transpose(0, 1).contiguous()
