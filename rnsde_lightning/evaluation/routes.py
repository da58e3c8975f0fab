"""The test protocol for routes. Only hidden fixes are scored."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from rnsde_lightning.models.route import RouteModel
from rnsde_lightning.routes import Examples, Tracks
from rnsde_lightning.routes.scores import energy_score, mean_geodesic_error, miss_and_radius
from rnsde_lightning.tensors import seeded

_SEED = 20_221_128
_WINDOWS, _SAMPLES, _PARTNERS = 600, 100, 3
_VALIDATION_WINDOWS, _VALIDATION_RUNS, _VALIDATION_SAMPLES = 400, 40, 16
_POINTS_AT_ONCE = 2**18

METRICS = ["mge", "mge_of_mean", "error_km", "energy_km", "coverage90"]


def score_routes(model: RouteModel, tracks: Tracks, most: int = _WINDOWS) -> pd.DataFrame:
    """For each hidden fix: its `job`, `step` and `lead` from the last known fix, and scores."""
    windows = tracks.spread_windows(most)
    jobs = [("forecast", tracks.forecasts(windows))]
    jobs += [("reconstruct", gaps) for gaps in tracks.gaps(windows)]
    tables = (_score(model, examples).assign(job=job) for job, examples in jobs)
    return pd.concat(tables, ignore_index=True)


def summarise(fixes: pd.DataFrame) -> dict[str, float]:
    means = fixes.groupby("job")[METRICS].mean().stack()
    return {f"test/{job}/{name}": float(value) for (job, name), value in means.items()}


def by_lead(fixes: pd.DataFrame) -> pd.DataFrame:
    """Mean scores for each number of fixes since the last known one, with the median time."""
    how = {"lead": "median"} | dict.fromkeys(METRICS, "mean")
    return fixes.groupby(["job", "step"], as_index=False).agg(how)


def validation_energy(model: RouteModel, val: Tracks) -> Tensor:
    """A quick energy score of the forecasts, in runs of windows. Windows and noise never vary."""
    legs, truth, _ = val.forecasts(val.spread_windows(_VALIDATION_WINDOWS))
    bundle = model.sample_legs(legs, _VALIDATION_SAMPLES, seeded(_SEED, device=model.device))
    scores = model.manifold.radius_km * energy_score(model.manifold, bundle, truth.to(bundle), 2)
    # Neighbouring windows overlap, so singly they would pass for more evidence than they are.
    runs = scores.tensor_split(min(len(scores), _VALIDATION_RUNS))
    return torch.stack([run.mean() for run in runs])


def _score(model: RouteModel, examples: Examples) -> pd.DataFrame:
    manifold, (legs, truths, _) = model.manifold, examples
    generator, blocks = seeded(_SEED, device=model.device), []
    size = max(1, _POINTS_AT_ONCE // (_SAMPLES * legs.asked.shape[1]))
    for rows in torch.arange(legs.count).split(size):
        bundle = model.sample_legs(legs.rows(rows), _SAMPLES, generator)
        truth = truths[rows].to(bundle)
        error, radius = miss_and_radius(manifold, bundle, truth)
        scores = [
            mean_geodesic_error(manifold, bundle, truth),
            error.square() / 2,
            manifold.radius_km * error,
            manifold.radius_km * energy_score(manifold, bundle, truth, _PARTNERS),
            error <= radius,
        ]
        blocks.append(torch.stack(scores, -1).flatten(0, 1).cpu().double())
    steps = np.tile(np.arange(legs.asked.shape[1]) + 1, legs.count)
    table = pd.DataFrame(torch.cat(blocks).numpy(), columns=METRICS)
    return table.assign(step=steps, lead=legs.asked.flatten().numpy())
