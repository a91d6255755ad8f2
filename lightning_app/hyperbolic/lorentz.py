"""The Lorentz model of hyperbolic space, as pure functions.

The curvature is −k with k > 0, and s = √k. A *point* x is stored as its space component [..., D].
Its time component is x₀ = √(1/k + ‖x‖²) (equation 1). A *tangent* u [..., D] is a tangent vector at
the origin. Equation numbers are the HiTag paper's. Everything runs in at least float32, even under
autocast, and has finite gradients at the origin and at coincident points.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor, nn

P = ParamSpec("P")
R = TypeVar("R")

# `exp_map` clamps s‖u‖ to this. Beyond it, float32 cannot distinguish nearby points.
MAX_RADIUS = math.asinh(2**15)
_TINY = 1e-15
_HALF_DTYPES = (torch.float16, torch.bfloat16)


def full_precision(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function to run without autocast, upcasting half-precision positional tensors."""

    def upcast(arg: object) -> object:
        return arg.float() if isinstance(arg, Tensor) and arg.dtype in _HALF_DTYPES else arg

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        device = next(arg.device for arg in args if isinstance(arg, Tensor))
        with torch.autocast(device.type, enabled=False):
            return function(*map(upcast, args), **kwargs)  # type: ignore[arg-type]

    return wrapper


class Curvature(nn.Module):
    """The learned curvature magnitude k, stored as its logarithm and clamped to [0.1, 10]."""

    def __init__(self, k: float = 1.0) -> None:
        super().__init__()
        self.log_k = nn.Parameter(torch.tensor(math.log(k)))

    def forward(self) -> Tensor:
        # A straight-through clamp, so that a value at its bound still gets a gradient.
        bounded = self.log_k.detach().clamp(math.log(0.1), math.log(10))
        return (bounded + (self.log_k - self.log_k.detach())).exp()


@full_precision
def exp_map(u: Tensor, k: Tensor) -> Tensor:
    """Map tangents [..., D] to points [..., D] (equation 3, plus the 1/s that it omits)."""
    length = k.sqrt() * norm(u)[..., None]
    return u * (length.clamp(max=MAX_RADIUS).sinh() / length)


@full_precision
def log_map(x: Tensor, k: Tensor) -> Tensor:
    """Map points [..., D] to tangents [..., D] (equation 4, as asinh(s‖x‖) x / (s‖x‖))."""
    length = k.sqrt() * norm(x)[..., None]
    return x * (length.asinh() / length)


@full_precision
def time_part(x: Tensor, k: Tensor) -> Tensor:
    """Return the time component x₀ [...] of points [..., D]."""
    return (1 / k + x.square().sum(-1)).sqrt()


@full_precision
def inner(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    """Compute the Lorentzian inner products [...] of points [..., D] (equation 2)."""
    return (x * y).sum(-1) - time_part(x, k) * time_part(y, k)


@full_precision
def pairwise_inner(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    """Compute the Lorentzian inner products [N, M] of all pairs of points [N, D] and [M, D]."""
    return x @ y.T - torch.outer(time_part(x, k), time_part(y, k))


@full_precision
def distance(x: Tensor, y: Tensor, k: Tensor) -> Tensor:
    """Compute the geodesic distances [...] between points [..., D] (equation 15)."""
    a, b = (k.sqrt() * norm(x)).asinh(), (k.sqrt() * norm(y)).asinh()
    chord = x / norm(x)[..., None] - y / norm(y)[..., None]
    return polar_distance(a, b, torch.linalg.vector_norm(chord, dim=-1) / 2, k)


def polar_distance(a: Tensor, b: Tensor, half_sine: Tensor, k: Tensor) -> Tensor:
    """Compute `distance` [...] from two radii and sin(φ/2) of the angle between them, each [...].

    arcosh(−k⟨x, y⟩) loses precision for nearby points, so this uses the law of haversines:
    sinh²(sd/2) = sinh²((a − b)/2) + sinh a sinh b sin²(φ/2).
    """
    radial = ((a - b) / 2).sinh().square()
    angular = a.sinh() * b.sinh() * half_sine.square()
    return 2 * (radial + angular + _TINY**2).sqrt().asinh() / k.sqrt()


def radius(length: Tensor, k: Tensor) -> Tensor:
    """Return the radii s‖u‖ [...] of tangents whose lengths are ‖u‖, up to `MAX_RADIUS`."""
    return (k.sqrt() * length).clamp(max=MAX_RADIUS)


def norm(u: Tensor) -> Tensor:
    """Return the Euclidean norms [...] of vectors [..., D], clamped above 0 for safe division."""
    return torch.linalg.vector_norm(u, dim=-1).clamp(min=_TINY)
