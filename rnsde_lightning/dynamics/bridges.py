"""The density of a transition, by importance sampling of the points between its two ends."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import silu

from rnsde_lightning.dynamics.pairs import Pairs
from rnsde_lightning.manifolds import SO3, FlatTorus, Manifold, Sphere
from rnsde_lightning.solvers.noise import components
from rnsde_lightning.tensors import normal

#: From points [n, point_dim] to W [n, point_dim] and B [n, point_dim, k].
Fields = Callable[[Tensor], tuple[Tensor, Tensor]]

_WIDTH = 16
# The least variance in any direction, as a share of the total. It is above float32's rounding.
_JITTER = 1e-6


class GuidedBridge(nn.Module):
    """Proposes the substeps of the geodesic walk between two fixes, and weighs them.

    It starts as the modified Brownian bridge of Durham and Gallant (2002): with m steps left, a
    step covers 1/m of the way, with (m − 1)/m of the SDE's covariance. A small network then learns
    how much of the drift here and at the far end to add, and how wide to be. That matters when the
    process relaxes or turns between fixes. Whatever it learns, the mean weight is the density.

    Args:
        manifold: It needs a logarithm map.
        interval: The usual time between fixes.
    """

    def __init__(self, manifold: Manifold, interval: float) -> None:
        super().__init__()
        self.manifold, self.interval = manifold, interval
        self.hidden, self.output = nn.Linear(11, _WIDTH), nn.Linear(_WIDTH, 4)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self, fields: Fields, pairs: Pairs, substeps: int, paths: int, generator: Generator
    ) -> Tensor:
        """Log weights [paths, n], whose exponentials have the mean p(end | start) per volume.

        The second half of the paths has the opposite noise to the first, so `paths` is even or 1.
        """
        manifold, count, dim = self.manifold, len(pairs.time), self.manifold.dim
        drift, b = fields(torch.cat([pairs.start, pairs.end]))
        last_drift = components(manifold, pairs.end, drift[count:, None])[..., 0]
        x, y, h, drift, b, last_drift = (
            torch.cat([part[:count]] * paths)
            for part in (pairs.start, pairs.end, pairs.time / substeps, drift, b, last_drift)
        )
        half = normal((substeps - 1, dim, count * max(paths // 2, 1)), x, generator)
        noises = torch.cat([half, -half][:paths], -1)
        log_weight = noises.square().sum((0, 1)) / 2 - dim / 2 * math.log(math.tau)
        root_h, share = h.sqrt()[..., None], (h / self.interval).T
        for left, noise in zip(range(substeps, 1, -1), noises, strict=True):
            scale = b * root_h
            pull = _expected_way(manifold, x, manifold.logmap(x, y), scale, left) / left
            vectors = torch.stack([pull, drift * h, manifold.tangent(x, last_drift) * h], 1)
            frame, lower, white = _whiten(manifold, x, scale, vectors)
            gains, log_width = self._gains(white, share * left, left)
            step = torch.addcmul((white * gains).sum(1), log_width.exp(), noise)
            log_weight = log_weight + dim * log_width - (step - white[:, 1]).square().sum(0) / 2
            move = (lower * step).sum(1).T
            x = manifold.expmap(x, move if frame is None else (move[..., None] * frame).sum(1))
            drift, b = fields(x)
        way = manifold.logmap(x, y)
        _, lower, white = _whiten(manifold, x, b * root_h, (way - drift * h)[:, None])
        log_last = -white.square().sum((0, 1)) / 2 - lower.diagonal().log().sum(-1)
        return (log_weight + log_last - manifold.log_exp_volume(x, way)).view(paths, count)

    def _gains(self, white: Tensor, time_left: Tensor, left: int) -> tuple[Tensor, Tensor]:
        """Weights [3, n] of the pull and the two drifts, and the log of the noise's width [n].

        The network sees only inner products, so the choice of frame does not matter.
        """
        gram = (white[:, :, None] * white[:, None]).mean(0).flatten(0, 1) * left
        inputs = [
            gram / (1 + gram.abs()).sqrt(),
            time_left.log(),
            torch.full_like(time_left, 1 / left),
        ]
        hidden = torch.addmm(
            self.hidden.bias[:, None], self.hidden.weight, torch.cat(inputs).float()
        )
        raw = torch.addmm(self.output.bias[:, None], self.output.weight, silu(hidden))
        gains, width = (raw / (1 + raw.abs() / 2)).to(white.dtype).split([3, 1])
        plain = torch.eye(3, 1, dtype=gains.dtype, device=gains.device)
        return gains + plain, width[0] / 4 + math.log1p(-1 / left) / 2


def _whiten(
    manifold: Manifold, x: Tensor, scale: Tensor, vectors: Tensor
) -> tuple[Tensor | None, Tensor, Tensor]:
    """A frame at x, the Cholesky factor L [dim, dim, n] of the noise in it, and L⁻¹ vectors.

    Unlike `noise.whiten`, it gives the factor, which draws the step. The points are the last axis
    and the factorisation is written out, since LAPACK is slow on many tiny matrices.
    """
    rows, frame = torch.cat([scale.mT, vectors], 1), None
    if not isinstance(manifold, FlatTorus):
        frame = manifold.frame(x)
        rows = manifold.inner(x[:, None, None], rows[:, :, None], frame[:, None])
    root, rest = rows.permute(2, 1, 0).contiguous().split([scale.shape[-1], vectors.shape[1]], 1)
    covariance = (root[:, None] * root).sum(2)
    floor = _JITTER * covariance.diagonal().sum(-1)
    # Elimination on [Σ | vectors] leaves the rows of [Lᵀ | L⁻¹ vectors].
    table, done = torch.cat([covariance, rest], 1), []
    for axis in range(manifold.dim):
        top, table = table.split([1, len(table) - 1])
        row = top[0] * top[0, axis].maximum(floor).rsqrt()
        done.append(row)
        if len(table):
            table = torch.addcmul(table, row[axis + 1 : manifold.dim, None], row, value=-1)
    upper, white = torch.stack(done).split([manifold.dim, vectors.shape[1]], 1)
    return frame, upper.transpose(0, 1), white


def _expected_way(manifold: Manifold, x: Tensor, way: Tensor, scale: Tensor, left: int) -> Tensor:
    """The mean of the shortest way and the ways round, each weighed as Brownian motion would.

    Circles, spheres and SO(3) all have closed geodesics of length 2π. Near the cut locus the pull
    fades, so that paths go both ways round.
    """
    if len(manifold.factors) > 1:
        sizes = [factor.point_dim for factor in manifold.factors]
        parts = zip(manifold.factors, *(v.split(sizes, 1) for v in (x, way, scale)), strict=True)
        return torch.cat([_expected_way(f, p, v, b, left) for f, p, v, b in parts], -1)
    if isinstance(manifold, FlatTorus):
        return _mean_winding(way, scale.square().sum(-1) * left)
    if not isinstance(manifold, Sphere | SO3):
        return way
    length = (manifold.inner(x, way, keepdim=True) + 1e-18).sqrt()
    variance = manifold.inner(x[:, None], scale.mT).sum(-1, keepdim=True) * (left / manifold.dim)
    return way * (_mean_winding(length, variance) / length)


def _mean_winding(length: Tensor, variance: Tensor) -> Tensor:
    """The mean of length − 2π, length and length + 2π, weighed by a centred Gaussian."""
    rate = math.tau / variance.clamp_min(1e-6)
    # The clamp keeps out denormals, which are slow.
    back, on = ((rate * (side - math.pi)).clamp_min(-30).exp() for side in (length, -length))
    return length - math.tau * (back - on) / (1 + back + on)
