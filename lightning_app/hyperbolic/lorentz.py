"""The Lorentz model of hyperbolic space, as pure functions.

The curvature is −k with k > 0, and s = √k. A *point* x is stored as its space part [..., D]; its
time part x₀ = √(1/k + ‖x‖²) follows (equation 1). A *tangent* u [..., D] is a vector at the origin.
Equation numbers are the HiTag paper's. Everything runs in float32 or better, under any autocast,
and has finite gradients at the origin and at coincident points.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor, nn

P = ParamSpec("P")
R = TypeVar("R")

# The furthest that `exp_map` goes, as s‖u‖. Beyond it, float32 cannot tell neighbours apart.
MAX_RADIUS = math.asinh(2**15)
_TINY = 1e-15
_HALF = (torch.float16, torch.bfloat16)


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Turn autocast off, and widen half-precision tensors among the positional arguments."""

    def widen(arg: object) -> object:
        return arg.float() if isinstance(arg, Tensor) and arg.dtype in _HALF else arg

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        device = next(arg.device for arg in args if isinstance(arg, Tensor))
        with torch.autocast(device.type, enabled=False):
            return function(*map(widen, args), **kwargs)  # type: ignore[arg-type]

    return wrapper


class Curvature(nn.Module):
    """A learned k, kept in log space and within [0.1, 10]."""

    def __init__(self, k: float = 1.0) -> None:
        super().__init__()
        self.log_k = nn.Parameter(torch.tensor(math.log(k)))

    def forward(self) -> Tensor:
        # The gradient passes the clamp, so a value at its bound can come back.
        bounded = self.log_k.detach().clamp(math.log(0.1), math.log(10))
        return (bounded + (self.log_k - self.log_k.detach())).exp()


@full_precision
def exp_map(u: Tensor, k: Tensor) -> Tensor:
    """Tangents [..., D] → points [..., D]. Equation 3, with the 1/s that it lacks in print."""
    radius = k.sqrt() * norm(u)[..., None]
    return u * (radius.clamp(max=MAX_RADIUS).sinh() / radius)


@full_precision
def log_map(x: Tensor, k: Tensor) -> Tensor:
    """Points [..., D] → tangents [..., D]. Equation 4, as asinh(s‖x‖) x / (s‖x‖)."""
    length = k.sqrt() * norm(x)[..., None]
    return x * (length.asinh() / length)


@full_precision
def time_part(x: Tensor, k: Tensor) -> Tensor:
    """Points [..., D] → x₀ [...]."""
    return (1 / k + x.square().sum(-1)).sqrt()


@full_precision
def inner(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    """Points [..., D] and [..., D] → ⟨x, y⟩ [...]. Equation 2."""
    return (x * y).sum(-1) - time_part(x, k) * time_part(y, k)


@full_precision
def pairwise_inner(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    """Points [N, D] and [M, D] → ⟨x, y⟩ [N, M]. Equation 2, as one matrix product."""
    return x @ y.T - torch.outer(time_part(x, k), time_part(y, k))


@full_precision
def distance(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    """Points [..., D] and [..., D] → geodesic lengths [...]. Equation 15.

    arcosh(−k⟨x, y⟩) cancels badly for near points, so this is the law of haversines instead. With
    radii a, b and the angle φ between the points: sinh²(sd/2) = sinh²((a − b)/2) + sinh a sinh b
    sin²(φ/2).
    """
    s, x_norm, y_norm = k.sqrt(), norm(x), norm(y)
    radial = (((s * x_norm).asinh() - (s * y_norm).asinh()) / 2).sinh()
    chord = x / x_norm[..., None] - y / y_norm[..., None]
    angular = k * x_norm * y_norm * chord.square().sum(-1) / 4
    return 2 * (radial.square() + angular + _TINY**2).sqrt().asinh() / s


@full_precision
def to_poincare(x: Tensor, k: Tensor) -> Tensor:
    """Points [..., D] → the same points [..., D] in the Poincaré ball, scaled to radius 1."""
    return x / (time_part(x, k) + k.rsqrt())[..., None]


def norm(u: Tensor) -> Tensor:
    """[..., D] → ‖u‖ [...], never quite 0, so that it can divide."""
    return torch.linalg.vector_norm(u, dim=-1).clamp(min=_TINY)
