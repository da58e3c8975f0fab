"""Sinkhorn against POT and against problems whose answer is known."""

import math
from itertools import pairwise

import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import rnsde_lightning as rl
from rnsde_lightning.transport import Transport, algebra, gibbs, groups, potential, tiles
from rnsde_lightning.transport.potential import soft_minimum
from tests.support import approx, cloud, manifold_named, options

SPHERE = rl.Sphere()
POLE = torch.tensor([[0.0, 0.0, 1.0]]).double()


def clouds(n=40, m=30, dtype=torch.float64):
    return SPHERE.uniform(n, dtype=dtype), cloud(SPHERE, m, 0.5, POLE).to(dtype)


def weights(count):
    values = torch.rand(count).double() + 0.1
    return values / values.sum()


def plan(result, cost, epsilon, a=None, b=None):
    n, m = cost.shape[-2:]
    prior = 1 / (n * m) if a is None else a[:, None] * b
    return prior * ((result.f.double()[..., None] + result.g[..., None, :] - cost) / epsilon).exp()


def reference(cost, epsilon, a=None, b=None):
    return ot.solve(cost, a, b, reg=epsilon, grad="envelope", max_iter=20_000, tol=1e-10)


@pytest.mark.parametrize("epsilon", [1.0, 0.05])
def test_value_plan_and_gradients_match_pot(epsilon):
    cost, a, b = SPHERE.cost(*clouds()).requires_grad_(), weights(40), weights(30)
    ours, theirs = rl.sinkhorn(cost, epsilon, 1e-10, a=a, b=b), reference(cost, epsilon, a, b)
    assert ours.converged
    assert_close(ours.value, theirs.value)
    assert_close(plan(ours, cost, epsilon, a, b), theirs.plan)
    assert_close(*(torch.autograd.grad(result.value, cost) for result in (ours, theirs)))


def test_gradients_in_the_weights_match_finite_differences():
    x, y = clouds(5, 4)

    def values(a, b):
        plain = rl.sinkhorn(SPHERE.cost(x, y), 0.3, 1e-12, a=a, b=b).value
        return plain, rl.sinkhorn_divergence(SPHERE, x, y, 0.3, 1e-12, a=a, b=b)

    assert torch.autograd.gradcheck(values, [weights(n).requires_grad_() for n in (5, 4)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("n", "m", "epsilon"), [(100, 80, 0.01), (100, 80, 3e-4), (701, 900, 0.002)]
)
def test_the_reported_error_is_the_true_one(n, m, epsilon, dtype):
    cost = SPHERE.cost(*clouds(n, m, dtype))
    result = rl.sinkhorn(cost.numpy(), epsilon)
    coupling = plan(result, cost, epsilon)
    assert result.converged
    assert result.f.dtype == dtype
    assert (coupling.sum(0) - 1 / m).abs().sum() == approx(result.marginal_error, abs=2e-4)
    assert (coupling.sum(1) - 1 / n).abs().sum() < 3e-4


@given(
    st.integers(1, 30), st.integers(1, 30), st.floats(-3, 1), st.floats(-6, 6), st.integers(0, 99)
)
def test_any_shape_scale_and_weights_converge(n, m, log_epsilon, log_scale, seed):
    torch.manual_seed(seed)
    cost, epsilon = (
        (torch.rand(n, m).double() - 0.5) * 10**log_scale,
        10 ** (log_epsilon + log_scale),
    )
    a, b = weights(n) ** 4, weights(m) ** 4
    a[1::3], b[1::4] = 0, 0
    a, b = a / a.sum(), b / b.sum()
    result = rl.sinkhorn(cost, epsilon, a=a, b=b)
    assert result.converged
    exact = ot.emd2(a, b, cost / 10**log_scale) * 10**log_scale
    assert (
        -0.01 * 10**log_scale
        <= result.value - exact
        <= epsilon * math.log(30) + 0.01 * 10**log_scale
    )


@pytest.mark.parametrize("most_entries", [1, 100])
def test_a_point_of_no_weight_changes_nothing_and_has_a_gradient(most_entries, monkeypatch):
    monkeypatch.setattr(potential, "_MOST_ENTRIES", most_entries)
    x, y = POLE, torch.cat([POLE, POLE.roll(1)])
    b = torch.tensor([0.0, 1.0]).double().requires_grad_()
    cost = SPHERE.cost(x, y)
    for value in (
        rl.sinkhorn(cost, 0.002, b=b).value,
        rl.sinkhorn_divergence(SPHERE, x, y, 0.002, b=b, debias=False),
    ):
        assert value.item() == approx(math.pi**2 / 8)
        assert torch.autograd.grad(value, b)[0][0] == approx(-(math.pi**2) / 8)


@pytest.mark.parametrize("forbidding", [1e3, 1e6, 1e30])
def test_huge_costs_forbid_pairs(forbidding):
    cost = SPHERE.cost(*clouds(300, 200, torch.float32))
    cost[torch.rand_like(cost) < 0.5] = forbidding
    result = rl.sinkhorn(cost, 0.01)
    assert result.converged
    assert (plan(result, cost, 0.01).sum(0) - 1 / 200).abs().sum() < 1.1e-3


def test_potentials_that_float32_cannot_hold_do_not_count_as_converged():
    cost = torch.rand(20, 20) + 1e5 * torch.arange(20)
    assert not rl.sinkhorn(cost, 0.01).converged
    assert rl.sinkhorn(cost.double(), 0.01).converged


def test_batches_solve_each_problem():
    cost = torch.stack([SPHERE.cost(*clouds()) * scale for scale in (0.01, 1, 3, 1)]).view(
        2, 2, 40, 30
    )
    singly = [rl.sinkhorn(one, 0.02, 1e-8).value for one in cost.flatten(0, 1)]
    assert_close(rl.sinkhorn(cost, 0.02, 1e-8).value, torch.stack(singly).view(2, 2))


def test_a_warm_start_saves_iterations_and_a_bad_one_does_no_harm():
    cost = SPHERE.cost(*clouds(200, 200))
    cold = rl.sinkhorn(cost, 0.005)
    assert rl.sinkhorn(cost * 1.001, 0.005, warm_start=cold).iterations < cold.iterations / 2
    misled = rl.sinkhorn(cost, 0.005, warm_start=torch.randn(200))
    assert misled.converged
    assert misled.value == approx(cold.value, rel=1e-3)


@pytest.mark.parametrize("limit", [1, 2, 7])
def test_running_out_of_iterations_is_reported(limit):
    cost = SPHERE.cost(*clouds())
    result = rl.sinkhorn(cost, 0.002, max_iterations=limit)
    assert not result.converged
    assert result.iterations <= limit
    true_error = (plan(result, cost, 0.002).sum(0) - 1 / 30).abs().sum()
    assert result.marginal_error == approx(true_error, abs=1e-6)
    with pytest.raises(rl.NumericalError, match="Raise epsilon"):
        rl.sinkhorn_divergence(SPHERE, *clouds(), 0.002, max_iterations=limit)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cost": np.array([[0, np.nan]])}, "NaN"),
        ({"cost": np.zeros(3)}, "matrix"),
        ({"cost": np.eye(2), "epsilon": 0}, "epsilon"),
        ({"cost": np.eye(2), "a": [1, -1]}, "negative"),
        ({"cost": np.eye(2), "b": [1, 1, 1]}, "shape"),
        ({"cost": np.eye(2), "unbalanced": 0}, "unbalanced must be"),
        ({"cost": np.eye(2), "unbalanced": True}, "unbalanced must be"),
        ({"cost": np.eye(2), "unbalanced": 1, "epsilon": 1e12}, "Lower epsilon"),
    ],
)
def test_bad_problems_are_refused(arguments, message):
    with pytest.raises(rl.InputError, match=message):
        rl.sinkhorn(**arguments)


def test_the_dual_functional_falls_to_minus_the_transport_cost():
    """(4) and (36), with A = −f, B = H_μ[A] and then A = H_ν[B]."""
    cost, a, b, epsilon = SPHERE.cost(*clouds()), weights(40), weights(30), 0.1
    f, functionals = torch.randn(40).double(), []
    for _ in range(300):
        g = soft_minimum(cost.T, f, a, epsilon)
        functionals.append(float(-a @ f - b @ g))
        f = soft_minimum(cost, g, b, epsilon)
    assert all(later <= earlier + 1e-12 for earlier, later in pairwise(functionals))
    result = rl.sinkhorn(cost, epsilon, 1e-9, a=a, b=b)
    assert functionals[-1] == approx(-result.value)
    assert plan(result, cost, epsilon, a, b).sum() == pytest.approx(1)


def divergence_and_gradients(x, y, function):
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()
    value = function(x, y)
    return value, *torch.autograd.grad(value, [x, y])


def ours(x, y):
    return rl.sinkhorn_divergence(SPHERE, x, y, 0.2, 1e-9)


def test_divergence_and_its_gradients_match_pot():
    def theirs(x, y):
        values = [reference(SPHERE.cost(p, q), 0.2).value for p, q in ((x, y), (x, x), (y, y))]
        return values[0] - values[1] / 2 - values[2] / 2

    x, y = clouds()
    assert_close(
        divergence_and_gradients(x, y, ours),
        divergence_and_gradients(x, y, theirs),
        atol=1e-6,
        rtol=0,
    )


@pytest.mark.parametrize("route", ["kept tiles", "streamed tiles", "tiles of tensors"])
def test_large_clouds_and_gpus_take_routes_that_agree(route, monkeypatch):
    x, y = clouds()
    x, weights_of_batch = torch.stack([x, x.roll(1, -1)]), weights(2)
    expected = divergence_and_gradients(x, y, lambda x, y: ours(x, y) @ weights_of_batch)
    if route == "tiles of tensors":
        monkeypatch.setattr(gibbs, "algebra_for", lambda _: algebra.BATCHED)
        monkeypatch.setattr(potential, "_MOST_ENTRIES", 100)
    else:
        monkeypatch.setattr(potential, "_MOST_ENTRIES", 100)
        monkeypatch.setattr(tiles, "_TILE", 250)
        monkeypatch.setattr(tiles, "_KEPT_KERNELS", 10**6 * (route == "kept tiles"))
        monkeypatch.setattr(tiles, "_KEPT_COLUMNS", 200 if route == "streamed tiles" else 10**6)
        monkeypatch.setattr(tiles, "_PATCH_ROWS", 8)
    assert_close(
        divergence_and_gradients(x, y, lambda x, y: ours(x, y) @ weights_of_batch), expected
    )


def dense_clouds(manifold, count=3000):
    """Two overlapping clouds with some 20 points to a cell, and uneven weights."""
    centre = manifold.reference(1, dtype=torch.float64)
    x, y = (cloud(manifold, count, size, centre).double() for size in (0.03, 0.05))
    return x, y, weights(count), weights(count) * (torch.arange(count) % 9 > 0)


@pytest.mark.parametrize("name", ["sphere", "flat_torus", "torus", "mesh"])
def test_merged_clouds_give_the_divergence_and_gradients_of_all_the_pairs(name, monkeypatch):
    manifold = manifold_named(name)
    x, y, a, b = dense_clouds(manifold, 2000)

    def divergence(x, y):
        return rl.sinkhorn_divergence(manifold, x, y, 0.01, a=a, b=b)

    expected = divergence_and_gradients(x, y, divergence)
    monkeypatch.setattr(potential, "_MOST_ENTRIES", 10**6)
    monkeypatch.setattr(Transport, "_start_thinned", lambda *_: pytest.fail("Nothing was merged."))
    for found, true in zip(divergence_and_gradients(x, y, divergence), expected, strict=True):
        assert (found - true).norm() < 0.03 * true.norm()


@pytest.mark.parametrize("first_cell", [5.0, 50.0], ids=["usual", "too coarse"])
def test_the_plan_from_merged_clouds_meets_the_tolerance_at_all_points(first_cell, monkeypatch):
    monkeypatch.setattr("rnsde_lightning.transport.divergence._FIRST_CELL", first_cell)
    x, y, a, b = dense_clouds(SPHERE)
    b /= b.sum()
    solved, f = Transport(SPHERE, 0.003).solve(x, y, a, b)
    found = a[:, None] * b * ((f[:, None] + solved.dual - SPHERE.cost(x, y)) / 0.003).exp()
    assert (found.sum(1) - a).abs().sum() < 1.2e-3
    assert (found.sum(0) - b).abs().sum() < 1.2e-3


def test_a_large_cost_on_the_ring_torus_has_the_gradient_of_its_distances():
    torus = rl.RingTorus()
    x, y = (torus.uniform(200, dtype=torch.float64) for _ in range(2))

    def soft(cost):
        return lambda x, y: (-cost(x, y) / 0.01).logsumexp(1).sum()

    plain = soft(lambda x, y: torus.dist(x[:, None], y).square() / 2)
    assert_close(*(divergence_and_gradients(x, y, each) for each in (soft(torus.cost), plain)))


@pytest.mark.parametrize("name", options("manifold"))
def test_truncated_kernels_lose_nothing_that_matters(name, monkeypatch, two_threads):
    """Outliers and points of no weight are the first that a truncation would lose."""
    manifold = manifold_named(name)
    x = manifold.reference(400, dtype=torch.float64)
    y = torch.cat([cloud(manifold, 500, 0.2).double(), manifold.reference(10, dtype=torch.float64)])
    if not manifold.is_compact:
        # As near to each other as points of a compact manifold are.
        x, y = (manifold.expmap(x[0], manifold.logmap(x[0], part) / 3) for part in (x, y))
    a, b = weights(400), weights(510) ** 3 * (torch.arange(510) % 7 > 0)
    b /= b.sum()
    cost, epsilon = manifold.cost(x, y), 0.005
    expected = rl.sinkhorn(cost, epsilon, 1e-5, a=a, b=b)
    monkeypatch.setattr(potential, "_MOST_ENTRIES", 10**4)
    monkeypatch.setattr(tiles, "_TILE", 4000)
    monkeypatch.setattr(tiles, "_PATCH_ROWS", 8)
    across, f = Transport(manifold, epsilon).solve(x, y, a, b)
    coupling = a[:, None] * b * ((f[:, None] + across.dual - cost) / epsilon).exp()
    assert (coupling.sum(0) - b).abs().sum() < 1.1e-3
    assert (coupling.sum(1) - a).abs().sum() < 1e-4
    assert a @ f + b @ across.dual == approx(expected.value, abs=1e-4)
    new = manifold.reference(50, dtype=torch.float64)
    assert_close(across(new), soft_minimum(manifold.cost(new, y), across.dual, b, epsilon))


def test_a_small_epsilon_needs_few_of_the_entries():
    x = SPHERE.uniform(20_000)
    kernel = tiles.TiledGibbs(SPHERE, x, x, torch.full((20_000,), 1 / 20_000), 1e-4)
    kernel.absorb(torch.zeros(1, 20_000), 0.002)
    sums = kernel.row_sums(np.ones(20_000, np.float32))[:50]
    assert sums == pytest.approx((SPHERE.cost(x[:50], x) / -0.002).exp().sum(1).numpy(), rel=1e-4)
    entries = kernel._map(lambda tile: len(tile.rows) * len(tile.columns))
    assert sum(count for _, count in entries) < 0.1 * 20_000**2


@pytest.mark.parametrize("kind", ["clusters", "noise"])
def test_merged_rows_lead_to_the_true_solution(kind, monkeypatch):
    monkeypatch.setattr(groups, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(groups, "_FEWEST_ENTRIES", 0)
    centres = SPHERE.uniform(5)
    x, y = (
        SPHERE.projx(centres[torch.randint(5, (n,))] + torch.randn(n, 3) / 10) for n in (900, 701)
    )
    cost = SPHERE.cost(x, y) if kind == "clusters" else torch.rand(900, 701)
    a, b = (weights(n) * (torch.arange(n) % 5 > 0) for n in (900, 701))
    result = rl.sinkhorn(cost, 0.004, a=a, b=b, max_iterations=150)
    coupling = plan(result, cost, 0.004, a / a.sum(), b / b.sum())
    assert result.converged
    assert (coupling.sum(0) - b / b.sum()).abs().sum() < 1.1e-3


@pytest.mark.parametrize("name", options("manifold"))
def test_divergence_is_zero_on_equal_clouds_and_the_cost_between_points(name):
    manifold = manifold_named(name)
    x = manifold.reference(100)
    assert abs(rl.sinkhorn_divergence(manifold, x, x.flip(0))) < 1e-4
    value = rl.sinkhorn_divergence(manifold, x[:1].numpy(), x[1:2].numpy())
    assert value == approx(manifold.dist(x[0], x[1]) ** 2 / 2, rel=1e-4)


@pytest.mark.parametrize(("debias", "expected"), [(True, 0.2), (False, math.sqrt(0.04 - 0.02))])
def test_the_plain_dual_shrinks_the_spread_and_the_divergence_does_not(debias, expected):
    line = rl.FlatTorus(1)
    normal = torch.special.ndtri((torch.arange(200).double()[:, None] + 0.5) / 200)
    spreads = torch.linspace(0.1, 0.25, 31).double()
    values = rl.sinkhorn_divergence(
        line, spreads[:, None, None] * normal, 0.2 * normal, 0.02, 1e-6, debias=debias
    )
    assert spreads[values.argmin()] == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize("name", options("manifold"))
def test_the_transport_map_carries_new_points_to_the_target(name):
    """With the cost d² it would overshoot twofold, and with the other sign it would run away."""
    manifold = manifold_named(name)
    start = manifold.reference(1)
    heading = manifold.frame(start)[:, 0]
    end = manifold.expmap(start, 0.5 * heading)
    move = rl.transport_map(
        manifold, cloud(manifold, 500, 0.1, start), cloud(manifold, 500, 0.1, end), 0.001
    )
    with torch.no_grad():
        moved = move(cloud(manifold, 500, 0.1, start))
    # In six dimensions even the nearest of 500 points is far.
    assert manifold.dist(move(start), end) < (0.04 if manifold.dim < 6 else 0.07)
    spread = manifold.dist(moved, end).square().mean().sqrt()
    assert spread == pytest.approx(0.1 * manifold.dim**0.5, rel=0.2)


@pytest.mark.parametrize("epsilon", [0.03, 1.0, 10.0, 1e3, 1e5, 1e7])
def test_float32_is_right_at_any_epsilon(epsilon):
    x, y = clouds()
    cost = SPHERE.cost(x, y)
    theirs = [reference(SPHERE.cost(p, q), epsilon) for p, q in ((x, y), (x, x), (y, y))]
    result = rl.sinkhorn(cost.float(), epsilon)
    assert result.converged
    assert result.value.dtype == result.g.dtype == torch.float32
    assert result.value == approx(theirs[0].value, rel=1e-4)
    # The potentials are the gradients in the weights, and matter up to a constant.
    assert (result.g - epsilon * theirs[0].potentials[1]).std() < 0.01
    divergence = rl.sinkhorn_divergence(SPHERE, x.float(), y.float(), epsilon)
    assert divergence.dtype == torch.float32
    expected = theirs[0].value - theirs[1].value / 2 - theirs[2].value / 2
    assert divergence == approx(expected, rel=1e-3)


@pytest.mark.parametrize("most_entries", [100, 10**6], ids=["tiled", "whole"])
@pytest.mark.parametrize(("size", "epsilon"), [(1.0, 1e12), (1.0, 1e300), (1e-5, 0.01)])
def test_an_epsilon_far_above_the_costs_gives_their_mean(size, epsilon, most_entries, monkeypatch):
    monkeypatch.setattr(potential, "_MOST_ENTRIES", most_entries)
    torus, x, y = rl.FlatTorus(), size * torch.rand(40, 2), size * (torch.rand(30, 2) + 0.3)
    assert rl.sinkhorn(torus.cost(x, y), epsilon).value == approx(torus.cost(x, y).mean(), rel=1e-5)
    gap = x.mean(0) - y.mean(0)
    value, slope, _ = divergence_and_gradients(
        x, y, lambda x, y: rl.sinkhorn_divergence(torus, x, y, epsilon)
    )
    assert value.item() / size**2 == approx(gap.square().sum() / 2 / size**2, rel=1e-4)
    assert_close(slope / size, (gap / 40 / size).expand(40, 2))


def pot_unbalanced(cost, epsilon, rho, a, b):
    """POT's plan, and the objective at it."""
    coupling = ot.unbalanced.sinkhorn_unbalanced(
        *(part.numpy() for part in (a, b, cost)), epsilon, rho, numItermax=5000, stopThr=1e-13
    )
    coupling = torch.from_numpy(coupling)

    def kl(p, q):
        return (torch.xlogy(p, p / q) - p + q).sum()

    value = (coupling * cost).sum() + epsilon * kl(coupling, a[:, None] * b)
    sides = zip(np.broadcast_to(rho, 2), (coupling.sum(1), coupling.sum(0)), (a, b), strict=True)
    return coupling, value + sum(weight * kl(p, q) for weight, p, q in sides if weight < math.inf)


@pytest.mark.parametrize("rho", [0.001, 0.1, 3.0, (1.0, math.inf), (math.inf, 0.3)], ids=str)
@pytest.mark.parametrize("epsilon", [1e4, 1.0, 0.05])
def test_unbalanced_transport_matches_pot(epsilon, rho):
    cost, a, b = SPHERE.cost(*clouds()).requires_grad_(), 2 * weights(40), 0.7 * weights(30)
    coupling, value = pot_unbalanced(cost.detach(), epsilon, rho, a, b)
    result = rl.sinkhorn(cost, epsilon, 1e-10, a=a, b=b, unbalanced=rho)
    assert result.converged
    assert_close(result.value, value)
    assert_close(plan(result, cost, epsilon, a, b), coupling)
    assert_close(torch.autograd.grad(result.value, cost)[0], coupling)
    rough = rl.sinkhorn(cost.detach().float(), epsilon, a=a, b=b, unbalanced=rho)
    assert rough.converged
    assert rough.value == approx(value, rel=1e-4)


@given(
    st.integers(1, 20), st.integers(1, 20), st.floats(-3, 1), st.floats(-3, 3), st.integers(0, 99)
)
def test_unbalanced_plans_have_the_marginals_of_their_potentials(n, m, log_epsilon, log_rho, seed):
    torch.manual_seed(seed)
    cost, epsilon, rho = torch.rand(2, n, m).double(), 10**log_epsilon, 10**log_rho
    cost[0, :, 1::5] = 1e3
    a, b = 3 * weights(n) ** 2, weights(m) ** 2
    a[1::3], b[2::4] = 0, 0
    result = rl.sinkhorn(cost, epsilon, a=a, b=b, unbalanced=rho)
    assert result.converged
    logs = (result.f[..., None] + result.g[:, None] - cost) / epsilon + (a[:, None] * b).log()
    coupling = logs.exp()
    for sums, masses, dual in ((coupling.sum(2), a, result.f), (coupling.sum(1), b, result.g)):
        misfit = (sums - (masses.log() - dual / rho).exp()).abs().sum(-1)
        assert (misfit <= 1.1e-3 * sums.sum(-1)).all()


def test_a_large_penalty_gives_balanced_transport():
    cost = SPHERE.cost(*clouds(dtype=torch.float32))
    for rho in (1e5, 1e9, math.inf):
        result = rl.sinkhorn(cost, unbalanced=rho)
        assert result.converged
        assert result.value == approx(rl.sinkhorn(cost).value, rel=1e-4)


def test_the_unbalanced_divergence_matches_pot_and_finite_differences():
    (x, y), a, b = clouds(5, 4), 2 * weights(5), weights(4)

    def divergence(x, y, a, b):
        x, y = SPHERE.projx(x), SPHERE.projx(y)
        return rl.sinkhorn_divergence(SPHERE, x, y, 0.3, 1e-12, a=a, b=b, unbalanced=0.5)

    problems = (x, y, a, b), (x, x, a, a), (y, y, b, b)
    values = [pot_unbalanced(SPHERE.cost(p, q), 0.3, 0.5, u, v)[1] for p, q, u, v in problems]
    assert_close(divergence(x, y, a, b), values[0] - values[1] / 2 - values[2] / 2 + 0.3 / 2)
    assert torch.autograd.gradcheck(divergence, [part.requires_grad_() for part in (x, y, a, b)])


def test_the_divergence_can_be_negative_at_large_epsilon():
    """Two pairs of antipodes: the limit is (π/2)²/2 between the pairs, less π²/4 within them."""
    x, y = torch.cat([POLE, -POLE]), torch.cat([POLE, -POLE]).roll(1, -1)
    assert rl.sinkhorn_divergence(SPHERE, x, y, 1e6) == approx(-(math.pi**2) / 8, rel=1e-4)
