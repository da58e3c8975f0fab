"""A user's embedding as a short Fourier series, so that a checkpoint can hold it as numbers."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rnsde_lightning.errors import InputError
from rnsde_lightning.tensors import beside

#: NumPy arrays u and v, in radians, to the arrays x, y and z.
Embedding = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]

_GRID = 128
_MOST_TERMS = 256
_WANTED_ERROR = 1e-7
_ALLOWED_ERROR = 2e-3


def evaluate_series(terms: Tensor, q: Tensor) -> Tensor:
    """Σ a cos(k·q) + b sin(k·q) over the rows (k, a, b) of `terms`: [..., 2] to [..., 3]."""
    waves, cosines, sines = beside(terms, q).to(q).split([2, 3, 3], -1)
    phases = q @ waves.T
    return phases.cos() @ cosines + phases.sin() @ sines


def fit_series(embedding: Embedding, domain: str) -> Tensor:
    """The largest terms of the embedding's series. On the sphere it runs on over the poles."""
    axis = np.arange(_GRID) * math.tau / _GRID
    u, v = np.meshgrid(axis, axis, indexing="ij")
    values = _sample(embedding, domain, u, v)
    size = np.linalg.norm(values - values.mean((0, 1)), axis=-1).max()
    spectrum = np.fft.fft2(values, axes=(0, 1)).reshape(-1, 3) / _GRID**2
    frequencies = np.fft.fftfreq(_GRID, 1 / _GRID)
    waves = np.stack(np.meshgrid(frequencies, frequencies, indexing="ij"), -1).reshape(-1, 2)
    # A wave and its opposite carry the same real term, so one of each pair counts twice.
    spectrum *= 1 + np.sign(waves @ [_GRID, 1])[:, None]
    strength = np.linalg.norm(spectrum, axis=-1)
    kept = np.argsort(-strength)[:_MOST_TERMS]
    kept = kept[strength[kept] > _WANTED_ERROR * size]
    terms = torch.from_numpy(np.hstack([waves[kept], spectrum[kept].real, -spectrum[kept].imag]))
    between = np.stack([u, v], -1) + math.pi / _GRID
    fitted = evaluate_series(terms, torch.from_numpy(between)).numpy()
    error = np.abs(fitted - _sample(embedding, domain, between[..., 0], between[..., 1])).max()
    if not error < _ALLOWED_ERROR * size:
        raise InputError(
            f"The embedding is not a smooth closed surface over the domain {domain!r}. "
            "On 'sphere', u runs from pole to pole (0 to π) and v has period 2π. "
            "On 'torus' both have period 2π."
        )
    return terms


def _sample(embedding: Embedding, domain: str, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    if domain == "sphere":
        is_over = u > math.pi
        u, v = np.where(is_over, math.tau - u, u), (v + math.pi * is_over) % math.tau
    try:
        x, y, z = np.broadcast_arrays(*embedding(u, v))
    except Exception as error:
        raise InputError(
            f"embedding(u, v) must take two NumPy arrays and return x, y, z. It gave: {error!r}"
        ) from error
    return np.stack([x, y, z], -1).astype(np.float64)
