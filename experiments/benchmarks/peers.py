"""Other libraries' Sinkhorn solvers, in every setting that might be their fastest."""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rnsde_lightning.errors import InputError

_PRECISIONS = ("float32", "float64")
_MOMENTA = (1.8, 1.7, 1.9, 1.5, 1.0)


class Solver(NamedTuple):
    #: The timed call, given the most iterations that it may take.
    solve: Callable[[int], Any]
    #: From its result to the plan.
    plan: Callable[[Any], Any]


class Peer(NamedTuple):
    library: str
    setting: str
    #: From a square cost in float64, ε and the marginal L1 error to reach.
    prepare: Callable[[Tensor, float, float], Solver]


def require_peers(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(f"This benchmark needs {', '.join(missing)}: pip install '.[peers]'.")


def sinkhorn_peers(device: torch.device) -> Iterator[Peer]:
    """The likeliest first, since they set the time limit of the others."""
    require_peers("ott", "geomloss")
    for is_log, precision in ((True, "float32"), (False, "float32"), (False, "float64")):
        for momentum in _MOMENTA if is_log else _MOMENTA[:1]:
            setting = f"{'log' if is_log else 'kernel'}, {precision}, momentum {momentum}"
            yield Peer("OTT-JAX", setting, partial(_ott, is_log, precision, momentum))
    backends = ("NumPy", "torch") if device.type == "cpu" else ("torch",)
    methods = ("sinkhorn", "sinkhorn_stabilized", "sinkhorn_epsilon_scaling", "sinkhorn_log")
    for method, precision, backend in product(methods, _PRECISIONS[::-1], backends):
        setting = f"{method}, {backend}, {precision}"
        yield Peer("POT", setting, partial(_pot, method, precision, backend))
    yield Peer("GeomLoss", "float32", _geomloss)


def plan_of(cost: Tensor, epsilon: float, f: Tensor, g: Tensor) -> Tensor:
    """For even weights."""
    return (f.double()[:, None] + g - cost).div_(epsilon).exp_().div_(cost.numel())


def _pot(
    method: str, precision: str, backend: str, cost: Tensor, epsilon: float, tolerance: float
) -> Solver:
    import ot

    matrix: Any = cost.to(getattr(torch, precision))
    weights = matrix.new_full((len(cost),), 1 / len(cost))
    if backend == "NumPy":
        weights, matrix = weights.numpy(), matrix.numpy()
    # POT stops on the L2 error, which this threshold puts at an L1 error near the tolerance.
    threshold = tolerance / math.sqrt(len(cost))
    solve = partial(ot.sinkhorn, weights, weights, matrix, epsilon, method, stopThr=threshold)
    # An iteration of ε-scaling is a whole inner solve.
    inner = 10 if "scaling" in method else 1
    return Solver(lambda limit: solve(numItermax=limit // inner), torch.as_tensor)


def _geomloss(cost: Tensor, epsilon: float, tolerance: float) -> Solver:
    """It has no tolerance, and anneals ε over as many iterations as it is given."""
    from geomloss import ot

    matrix = cost.float()
    return Solver(lambda limit: ot.solve(matrix, reg=epsilon, max_iter=limit), lambda r: r.plan)


def _ott(
    is_log: bool, precision: str, momentum: float, cost: Tensor, epsilon: float, tolerance: float
) -> Solver:
    import jax

    jax.config.update("jax_enable_x64", True)
    matrix = jax.numpy.asarray(cost.cpu().numpy(), precision)

    def solve(limit: int) -> Any:
        compiled = _compiled_ott(is_log, momentum, epsilon, tolerance, limit)
        return jax.block_until_ready(compiled(matrix))

    def plan(potentials: Any) -> Tensor:
        f, g = (torch.as_tensor(np.array(part)).to(cost) for part in potentials)
        # Its potentials include the weights.
        return plan_of(cost, epsilon, f, g).mul_(cost.numel())

    return Solver(solve, plan)


@cache
def _compiled_ott(
    is_log: bool, momentum: float, epsilon: float, tolerance: float, limit: int
) -> Callable[[Any], Any]:
    import jax
    from ott.geometry.geometry import Geometry
    from ott.problems.linear.linear_problem import LinearProblem
    from ott.solvers.linear.acceleration import Momentum
    from ott.solvers.linear.sinkhorn import Sinkhorn

    solver = Sinkhorn(is_log, tolerance, max_iterations=limit, momentum=Momentum(value=momentum))
    return jax.jit(lambda cost: solver(LinearProblem(Geometry(cost, epsilon=epsilon))).potentials)
