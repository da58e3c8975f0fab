"""Models of a law on the manifold, at one time or over a span of time."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from datetime import datetime
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Self

import pandas as pd
import torch
from torch import Generator, Tensor

from rnsde_lightning.context import ContextEncoder
from rnsde_lightning.cores import block_sizes, parallel_map
from rnsde_lightning.errors import InputError, NumericalError, require_count
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models.base import Model
from rnsde_lightning.models.units import standardised
from rnsde_lightning.populations import Batch, Populations
from rnsde_lightning.replay import Terms, replayed
from rnsde_lightning.solvers.fokker_planck import DEFAULT_CELLS, GridDensity
from rnsde_lightning.tensors import Array, seeded, split_generator, subsample, tracking_gradients

#: A number in the data's unit of time, or a date.
Time = float | str | datetime | None

DEFAULT_PATHS = 128


class DensityModel(Model):
    """Densities are with respect to Riemannian volume. The layout holds `times` and `dated`."""

    #: Whether `log_prob` is exact. If not, its exponential is an unbiased estimate.
    is_exact: ClassVar[bool]
    #: Whether it can learn p(x | context). If so, its layout holds `context_columns` as `context`,
    #: and its methods read `context_features`.
    takes_context: ClassVar[bool] = False
    #: In a view from `given`, the encoded context: [1, ·], or a row for each point of the call.
    context_features: Tensor | None = None

    def __init__(self, manifold: Manifold) -> None:
        super().__init__(manifold)
        manifold.require_volume()

    @property
    def times(self) -> list[float]:
        """The times of the training snapshots. Dates are seconds since 1970."""
        self.require_fitted()
        return self.layout["times"]

    @property
    def encoder(self) -> ContextEncoder | None:
        """What turns a table of conditions into features, if the model was fitted with one."""
        return ContextEncoder(columns) if (columns := self.layout.get("context")) else None

    def setup(self, train: Populations, val: Populations, generator: Generator) -> None:
        if train.context and not self.takes_context:
            raise InputError(
                f"{type(self).__name__} takes no context. Use rnsde, flow_matching or kde."
            )
        if self.is_fitted and self.default_steps and bool(train.context) != bool(self.encoder):
            raise InputError("A model trains on with a context only if it was fitted with one.")
        if not (self.manifold.is_compact or (self.is_fitted and self.default_steps)):
            clouds = (torch.cat(part.points) for part in (train, val))
            self.move_to(standardised(self.manifold.as_given, *clouds))
        super().setup(train, val, generator)
        self._training_features = [self.features_of(train, k) for k in range(len(train.times))]

    def given(self, context: Any) -> Self:
        """A view of a conditional model whose calls need no `context`. The two share their weights.

        Args:
            context: A DataFrame, or a dict for one row. Missing values are averaged over.
        """
        if self.encoder is None:
            raise InputError("This model was fitted without a context, so it takes none.")
        return self.with_features(self.encoder.encode(context).to(self.device))

    def marginal(self) -> Self:
        """The model `given` a context whose values are all missing. Without a context, itself."""
        return self.given(dict.fromkeys(self.encoder.names)) if self.encoder else self

    def with_features(self, features: Tensor | None) -> Self:
        """As `given`, for a context that is encoded already."""
        if features is None:
            return self
        view = copy(self)
        view.context_features = features
        return view

    def replayed(self, function: Callable[..., Terms], *arguments: Any) -> Terms:
        """`function(self, *arguments)` by `replay.replayed`, with the context as an argument."""

        def in_view(function: Callable[..., Terms], features: Tensor | None, *rest: Any) -> Terms:
            return function(self.with_features(features), *rest)

        return replayed(in_view, function, self.context_features, *arguments)

    def at_rows(self, rows: slice | Tensor) -> Self:
        """The view for some of the points that its context has rows for."""
        features = self.context_features
        return (
            self if features is None or len(features) == 1 else self.with_features(features[rows])
        )

    def features_of(self, data: Populations, snapshot: int) -> Tensor | None:
        """The encoded context of a snapshot, in which an unseen category counts as missing."""
        if self.encoder is None:
            return None
        if data.context is None:
            raise InputError(f"This model needs the context columns {self.encoder.names}.")
        return self.encoder.encode(data.context[snapshot], is_strict=False).to(self.device)

    def on_subsample(
        self, data: Populations, snapshot: int, count: int, generator: Generator
    ) -> tuple[Self, Tensor]:
        """Up to `count` points of a snapshot, and before them the view with their contexts."""
        cloud = data.points[snapshot]
        rows = subsample(torch.arange(len(cloud), device=cloud.device), count, generator)
        return self.with_features(self.features_of(data, snapshot)).at_rows(rows), cloud[rows]

    def on_batch(self, batch: Batch, generator: Generator) -> Self:
        """The view with the contexts of the batch's first snapshot, some of them made missing."""
        if self.encoder is None:
            return self
        return self.with_features(self.encoder.hide_some(self.batch_features(batch, 0), generator))

    def batch_features(self, batch: Batch, snapshot: int) -> Tensor:
        features = self._training_features[snapshot]
        assert features is not None
        return features[batch.rows[snapshot]]

    def sample(
        self,
        count: int,
        seed: int | None = None,
        *,
        time: Time = None,
        context: Any = None,
        differentiable: bool = False,
    ) -> Tensor:
        """Draws points [count, point_dim] of the model's law.

        Args:
            count: How many.
            seed: None draws on torch's global state.
            time: For snapshots, a number or a date within their span. By default the last.
            context: For a conditional model, a DataFrame with one row or one for each point.
            differentiable: Keep the graph to the weights, with the noise held fixed.
        """
        require_count(0, count=count)
        moment, generator = self.moment(time), seeded(seed, device=self.device)
        points = torch.empty(count, self.manifold.point_dim, device=self.device)
        sizes = block_sizes(count, self.device)
        blocks = [slice(*ends) for ends in pairwise([0, *accumulate(sizes)])]
        model = self._in_context(context, count)

        def fill(piece: tuple[slice, Generator]) -> None:
            rows, noise = piece
            points[rows] = model.at_rows(rows)._sample(rows.stop - rows.start, moment, noise)

        pieces = list(zip(blocks, split_generator(generator, len(sizes)), strict=True))
        with tracking_gradients(differentiable):
            list(parallel_map(fill, pieces, self.device, differentiable))
        if not points.isfinite().all():
            raise NumericalError("The model has diverged: its samples are not finite.")
        return points

    def log_prob(
        self,
        x: Array,
        *,
        time: Time = None,
        context: Any = None,
        paths: int = DEFAULT_PATHS,
        seed: int | None = 0,
        differentiable: bool = False,
    ) -> Tensor:
        """The log density [...] of `sample`, in nats, with respect to the manifold's volume.

        Args:
            x: Points [..., point_dim].
            time, context: As for `sample`.
            paths: An SDE estimates the density from this many backward paths for each point.
            seed: That of those paths. None draws on torch's global state.
            differentiable: Keep the graph to the weights. It is also kept if x requires a gradient.
        """
        require_count(paths=paths)
        x, rows = self._points(x)
        if x.numel() == 0:
            return x.new_empty(x.shape[:-1])
        with tracking_gradients(differentiable or x.requires_grad):
            rows = rows.requires_grad_() if torch.is_grad_enabled() else rows
            result = self._in_context(context, len(rows))._log_prob(
                rows, self.moment(time), paths, seeded(seed, device=self.device)
            )
        if not (result < torch.inf).all():
            raise NumericalError("The model has diverged: its density is not a number.")
        return result.view(x.shape[:-1]).to(x)

    def moment(self, time: Time) -> float:
        """`time` as a number within the span of the training snapshots."""
        first, last = self.times[0], self.times[-1]
        if time is None:
            return last
        if first == last:
            raise InputError("This model was fitted to one population, so it takes no time.")
        is_date = self.layout["dated"] and not isinstance(time, int | float)
        try:
            moment = pd.Timestamp(time).timestamp() if is_date else float(time)  # type: ignore[arg-type]
        except (TypeError, ValueError) as error:
            raise InputError(f"Cannot read {time!r} as a time of this model: {error}") from error
        if not first <= moment <= last:
            span = " to ".join(self.show_time(end) for end in (first, last))
            raise InputError(f"time={time} is outside the span of the training data, {span}.")
        return moment

    def only_cloud(self, populations: Populations) -> Tensor:
        """For models that know no time."""
        if len(populations.times) > 1:
            raise InputError(
                f"model={self.name} fits one population, not snapshots. Use model=rnsde."
            )
        return populations.points[0]

    def show_time(self, moment: float) -> str:
        if self.layout["dated"]:
            return (
                pd.Timestamp(moment, unit="s").isoformat(" ", "seconds").removesuffix(" 00:00:00")
            )
        return f"{moment:g}"

    def fokker_planck(self, cells: int = DEFAULT_CELLS) -> GridDensity | None:
        """The density (10) of the model's SDE over time, if it has one and the manifold a grid."""
        return None

    def paths(self, count: int, seed: int | None = None) -> Tensor | None:
        """`count` paths from the prior as [steps + 1, count, point_dim], if the model is an SDE."""
        return None

    def _in_context(self, context: Any, count: int) -> Self:
        model = self if context is None else self.given(context)
        if self.encoder and model.context_features is None:
            raise InputError(
                f"Give this model a context with the columns {self.encoder.names}. For the law "
                "over all contexts, use model.marginal()."
            )
        if model.context_features is not None and len(model.context_features) not in (1, count):
            raise InputError(
                f"context has {len(model.context_features):,} rows. Give one, or one for each of "
                f"the {count:,} points."
            )
        return model

    @abstractmethod
    def _sample(self, count: int, moment: float, generator: Generator) -> Tensor: ...

    @abstractmethod
    def _log_prob(self, x: Tensor, moment: float, paths: int, generator: Generator) -> Tensor: ...
