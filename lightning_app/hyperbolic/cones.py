"""Entailment cones (HiTag §3.3): x entails y if y lies in the cone whose apex is x.

These functions take tangent vectors [..., D] at the origin, u for the apex x and v for y, as the
models store them. The curvature is −k, with a scalar k, and s = √k. A vector's radius is s‖u‖.
"""

import torch
from torch import Tensor

from lightning_app.hyperbolic.lorentz import full_precision, norm, radius

_K = 0.1  # Equation 7: within s‖x‖ < 2K of the origin, a cone is a half-space.
_EPSILON = 1e-6


@full_precision
def half_aperture(u: Tensor, k: Tensor) -> Tensor:
    """Compute the half-apertures [...], in (0, π/2) (equation 7, with s‖x‖ = sinh(s‖u‖))."""
    length = radius(norm(u), k).sinh().clamp(min=2 * _K * (1 + _EPSILON))
    return (2 * _K / length).asin()


@full_precision
def exterior_angle(u: Tensor, v: Tensor, k: Tensor) -> Tensor:
    """Compute the angle [...] in [0, π] at each apex, between its axis and the geodesic to v.

    This is equation 8, in a form without arccos. With radii a, b and the angle φ between u and v,
    θ = atan2(sinh b sin φ, cosh a sinh b cos φ − sinh a cosh b). Both arguments are divided here
    by cosh a cosh b, which keeps them within [−2, 2].

    The angle is 0 if v equals u, and if u is the origin, which has no axis and entails everything.
    """
    a, b = radius(norm(u), k), radius(norm(v), k)
    axis, other = u / norm(u)[..., None], v / norm(v)[..., None]
    # Compute sin(φ/2) and cos(φ/2) from chord lengths, which stay accurate for nearby points.
    return polar_exterior_angle(a, b, norm(axis - other) / 2, norm(axis + other) / 2)


def polar_exterior_angle(a: Tensor, b: Tensor, half_sine: Tensor, half_cosine: Tensor) -> Tensor:
    """Compute `exterior_angle` [...] from the two radii, sin(φ/2) and cos(φ/2), each [...]."""
    across = b.tanh() * 2 * half_sine * half_cosine / a.cosh()
    along = (b - a).sinh() / (a.cosh() * b.cosh()) - b.tanh() * 2 * half_sine.square()
    coincide = ((b - a).abs() < _EPSILON) & (half_sine * b.tanh() < _EPSILON)
    inside = coincide | (a < _EPSILON)
    return torch.atan2(across.masked_fill(inside, 0), along.masked_fill(inside, 1))
