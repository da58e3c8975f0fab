"""Models, and opening a saved one."""

from pathlib import Path

import torch

from rnsde_lightning.checkpoint import read_checkpoint
from rnsde_lightning.errors import InputError
from rnsde_lightning.models.base import Model, Progress
from rnsde_lightning.models.baselines.analogues import Analogues
from rnsde_lightning.models.baselines.emsre import EMSRE
from rnsde_lightning.models.baselines.flow_matching import FlowMatching
from rnsde_lightning.models.baselines.geodesic import Geodesic
from rnsde_lightning.models.baselines.kde import KDE
from rnsde_lightning.models.baselines.latent_ode import LatentODE
from rnsde_lightning.models.baselines.mcnf import MCNF
from rnsde_lightning.models.baselines.ode_rnn import ODERNN
from rnsde_lightning.models.baselines.rcpm import RCPM
from rnsde_lightning.models.density import DensityModel
from rnsde_lightning.models.rnsde import RNSDE
from rnsde_lightning.models.rnsde.routes import RouteRNSDE
from rnsde_lightning.models.route import RouteModel
from rnsde_lightning.tensors import default_device

__all__ = [
    "EMSRE",
    "KDE",
    "MCNF",
    "ODERNN",
    "RCPM",
    "RNSDE",
    "Analogues",
    "DensityModel",
    "FlowMatching",
    "Geodesic",
    "LatentODE",
    "Model",
    "Progress",
    "RouteModel",
    "RouteRNSDE",
    "load",
]

_OF_POINTS = RNSDE, KDE, MCNF, RCPM, EMSRE, FlowMatching
_OF_ROUTES = RouteRNSDE, Analogues, Geodesic, LatentODE, ODERNN
_MODELS: dict[str, type[Model]] = {model.name: model for model in (*_OF_POINTS, *_OF_ROUTES)}


def load(path: str | Path, device: torch.device | str | None = None) -> Model:
    """Opens a `model.ckpt`, or the run folder that holds one, on a GPU when there is one."""
    saved = read_checkpoint(path)
    try:
        # Building draws first weights, which should not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            model = _MODELS[saved.name].from_settings(saved.manifold, saved.settings)
            model.build(saved.layout)
        model.load_state_dict(saved.state)
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} holds no model that this version can build: {error!r}") from error
    return model.to(device or default_device()).eval()
