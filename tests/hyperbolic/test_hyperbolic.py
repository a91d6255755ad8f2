"""The geometry against geoopt, the paper's printed formulas and hand-computed values."""

import math

import geoopt
import pytest
import torch

from benchmarks.papers.tagging_ablation import entails, to_poincare
from lightning_app.hyperbolic import cones, lorentz
from lightning_app.hyperbolic.losses import asymmetric_loss, entailment_loss

CURVATURES = [0.1, 1.0, 3.7, 10.0]
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
ONE = torch.tensor(1.0)


def tangents(seed, count=200, width=5):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(count, width, generator=generator, dtype=torch.float64) * 0.4


def with_time(x, k):
    return torch.cat([lorentz.time_part(x, k)[:, None], x], dim=1)


@pytest.fixture(params=CURVATURES)
def k(request):
    return torch.tensor(request.param, dtype=torch.float64)


def test_maps_inner_product_and_distance_equal_geoopt(k):
    manifold = geoopt.Lorentz(1 / k)  # Its k is the squared radius.
    u, v = tangents(0), tangents(1)
    x, y = lorentz.exp_map(u, k), lorentz.exp_map(v, k)
    theirs = manifold.expmap0(torch.nn.functional.pad(u, (1, 0)))
    torch.testing.assert_close(with_time(x, k), theirs)
    torch.testing.assert_close(lorentz.log_map(x, k), manifold.logmap0(theirs)[:, 1:])
    other = with_time(y, k)
    torch.testing.assert_close(lorentz.inner(x, y, k), manifold.inner(None, theirs, other))
    torch.testing.assert_close(lorentz.distance(x, y, k), manifold.dist(theirs, other))


def test_the_poincare_ball_keeps_distances(k):
    x, y = lorentz.exp_map(tangents(0), k), lorentz.exp_map(tangents(1), k)
    a, b = (to_poincare(point, k) / k.sqrt() for point in (x, y))
    torch.testing.assert_close(geoopt.PoincareBall(k.clone()).dist(a, b), lorentz.distance(x, y, k))


def test_metric_properties(k):
    u = tangents(2)
    x, y, z = (lorentz.exp_map(tangents(seed), k) for seed in (2, 3, 4))
    torch.testing.assert_close(lorentz.log_map(x, k), u)
    torch.testing.assert_close(lorentz.inner(x, x, k), (-1 / k).expand(len(x)))
    torch.testing.assert_close(lorentz.distance(x, 0 * x, k), u.norm(dim=1))
    torch.testing.assert_close(lorentz.distance(x, y, k), lorentz.distance(y, x, k))
    torch.testing.assert_close(lorentz.pairwise_inner(x, y, k), lorentz.inner(x[:, None], y, k))
    assert lorentz.distance(x, x, k).max() < 1e-12
    assert (
        lorentz.distance(x, z, k) <= lorentz.distance(x, y, k) + lorentz.distance(y, z, k)
    ).all()


def test_near_points_keep_their_distance_in_float32():
    x, y = (lorentz.exp_map(torch.tensor([radius, 0.0]), ONE) for radius in (5.0, 5.001))
    assert lorentz.distance(x, y, ONE).item() == pytest.approx(0.001, rel=0.01)


def test_cones_equal_equations_7_and_8(k):
    u, v = tangents(5), tangents(6)
    x, y = lorentz.exp_map(u, k), lorentz.exp_map(v, k)
    product = k * lorentz.inner(x, y, k)
    cosine = (lorentz.time_part(y, k) + product * lorentz.time_part(x, k)) / (
        x.norm(dim=1) * (product**2 - 1).sqrt()
    )
    torch.testing.assert_close(cones.exterior_angle(u, v, k), cosine.acos())
    printed = (0.2 / (k.sqrt() * x.norm(dim=1))).clamp(max=1).asin()
    torch.testing.assert_close(cones.half_aperture(u, k), printed, atol=2e-3, rtol=0)


def test_the_exterior_angle_is_the_angle_between_geoopts_geodesics(k):
    manifold = geoopt.Lorentz(1 / k)
    u, v = tangents(7), tangents(8)
    x, y = (with_time(lorentz.exp_map(tangent, k), k) for tangent in (u, v))
    outward, onward = -manifold.logmap0back(x), manifold.logmap(x, y)
    cosine = manifold.inner(x, outward, onward) / manifold.norm(outward) / manifold.norm(onward)
    torch.testing.assert_close(cones.exterior_angle(u, v, k).cos(), cosine, atol=1e-6, rtol=0)


def test_cones_by_hand():
    apex = torch.tensor([math.asinh(0.4), 0.0])
    assert cones.half_aperture(apex, ONE).item() == pytest.approx(math.pi / 6)
    others = torch.stack([2 * apex, apex / 2, apex])
    assert cones.exterior_angle(apex, others, ONE).tolist() == pytest.approx([0, math.pi, 0])
    assert entails(apex, others, ONE).tolist() == [True, False, True]
    expected = [0, math.pi - 1.2 * math.pi / 6, 0]
    assert entailment_loss(apex, others, ONE, 1.2).tolist() == pytest.approx(expected)


def test_entailment_is_transitive():
    generator = torch.Generator().manual_seed(0)
    a, b, c = (
        torch.tensor([radius, 0.0]) + 0.15 * radius * torch.randn(5000, 2, generator=generator)
        for radius in (0.3, 0.6, 1.5)
    )
    chain = entails(a, b, ONE) & entails(b, c, ONE)
    assert chain.sum() > 100
    assert entails(a, c, ONE)[chain].all()


def test_gradients_equal_finite_differences():
    inputs = [part.requires_grad_() for part in (tangents(9, 3), tangents(10, 3), ONE.double())]
    for function in (lorentz.distance, cones.exterior_angle):
        assert torch.autograd.gradcheck(function, inputs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("curvature", [0.1, 10.0])
def test_values_and_gradients_are_finite_everywhere(device, dtype, curvature):
    axis, other = torch.tensor([[0.6, 0.8, 0.0], [0.0, 0.6, 0.8]])
    radii = [0, 1e-30, 1e-9, 1e-3, 0.2, 1, 30, 1e4]
    points = torch.stack([r * unit for r in radii for unit in (axis, -axis, other)]).to(device)
    pairs = torch.cartesian_prod(*[torch.arange(len(points))] * 2).T
    functions = [
        lambda u, v, k: lorentz.log_map(lorentz.exp_map(u, k), k) + v,
        lambda u, v, k: lorentz.distance(lorentz.exp_map(u, k), lorentz.exp_map(v, k), k),
        lambda u, v, k: lorentz.inner(lorentz.exp_map(u, k), lorentz.exp_map(v, k), k) / 2**30,
        lambda u, v, k: cones.exterior_angle(u, v, k) + cones.half_aperture(u, k),
    ]
    for number, function in enumerate(functions):
        u, v = (points[rows].to(dtype).requires_grad_() for rows in pairs)
        k = torch.tensor(curvature, device=device, requires_grad=True)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            value = function(u, v, k)
        assert value.dtype == torch.float32
        for tensor in (value, *torch.autograd.grad(value.sum(), (u, v, k))):
            assert tensor.isfinite().all(), number


def test_autocast_changes_no_value():
    x, y = tangents(0).float(), tangents(1).float()
    with torch.autocast("cpu", torch.bfloat16):
        under = lorentz.pairwise_inner(x, y, ONE)
    assert torch.equal(under, lorentz.pairwise_inner(x, y, ONE))


def test_curvature_is_clamped_and_has_a_gradient_at_its_bounds():
    for start, bound in [(1e-3, 0.1), (50, 10), (2, 2)]:
        curvature = lorentz.Curvature(start)
        assert curvature().item() == pytest.approx(bound)
        assert torch.autograd.grad(curvature(), curvature.log_k)[0].item() == pytest.approx(bound)


def test_asymmetric_loss_by_hand():
    logits = torch.tensor([0.8, 0.8, 0.04]).logit()
    losses = asymmetric_loss(logits, torch.tensor([True, False, False]), 4)
    assert losses.tolist() == pytest.approx([-math.log(0.8), -(0.75**4) * math.log(0.25), 0])


def test_asymmetric_loss_is_finite_at_extreme_logits():
    logits = torch.tensor([-1e4, 1e4, -1e4, 1e4], dtype=torch.float16, requires_grad=True)
    losses = asymmetric_loss(logits, torch.tensor([True, True, False, False]), 7)
    assert losses.isfinite().all()
    assert torch.autograd.grad(losses.sum(), logits)[0].tolist() == [-1, 0, 0, 0]
