"""Meshes: the time to prepare one, and the error of its distances."""

import os
import resource
import time
from pathlib import Path

import numpy as np
import torch
import trimesh
from potpourri3d import EdgeFlipGeodesicSolver

import rnsde_lightning as rl
from datamodules.download import data_folder
from experiments.benchmarks import Table

_PAIRS = 300


def meshes(folder: Path) -> Table:
    """Against the geodesics that edge flips find (Sharp and Crane, 2020), between vertices."""
    os.environ["RNSDE_CACHE"] = str(folder)
    trimesh.creation.icosphere(6).export(folder / "icosphere.ply")
    rows = []
    for path in (data_folder() / "spot.obj", folder / "icosphere.ply"):
        started = time.perf_counter()
        mesh = rl.Mesh.from_file(path)
        pairs = np.random.default_rng(0).choice(len(mesh.vertices), (2, _PAIRS), replace=False)
        ours = mesh.dist(*mesh.vertex_points[torch.from_numpy(pairs)]).numpy()
        seconds, peak = time.perf_counter() - started, resource.getrusage(0).ru_maxrss * 1024
        solver = EdgeFlipGeodesicSolver(mesh.vertices.numpy(), mesh.faces.numpy())
        lines = (np.diff(solver.find_geodesic_path(*pair), axis=0) for pair in pairs.T)
        errors = abs(ours / [np.linalg.norm(line, axis=1).sum() for line in lines] - 1)
        rows.append(
            {
                "Mesh": path.stem,
                "Faces": f"{len(mesh.faces):,}",
                "Seconds": f"{seconds:.1f}",
                "Peak memory, GB": f"{peak / 1e9:.2f}",
                "Mean error": f"{errors.mean():.1%}",
                "95th percentile": f"{np.quantile(errors, 0.95):.1%}",
                "Largest": f"{errors.max():.1%}",
            }
        )
    return rows
