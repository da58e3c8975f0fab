"""From a composed config to objects, refusing any setting that nothing would read."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from hydra import compose, initialize_config_dir
from hydra.utils import get_object
from omegaconf import DictConfig, OmegaConf

from datamodules.base import ObservedDataModule
from datamodules.reading import Columns
from experiments.folder import flatten
from experiments.launch import CONF, normalise
from rnsde_lightning.errors import (
    InputError,
    require_choice,
    require_count,
    require_flag,
    unknown_name,
)
from rnsde_lightning.manifolds import Manifold
from rnsde_lightning.models import Model
from rnsde_lightning.tasks import Budget, Task
from rnsde_lightning.tasks.base import MakeOptimizer

Settings = dict[str, Any]

_SECTIONS = (
    "manifold",
    "data",
    "task",
    "model",
    "solver",
    "sinkhorn",
    "optimizer",
    "trainer",
    "logger",
    "budget",
)
_VALUES = ("seed", "figures", "resume")
_FLAGS = ("figures", "overwrite", "fill", "logger.enabled", "trainer.progress_bar")


def resolve(config: DictConfig) -> Settings:
    """The config as plain containers, with its top level checked."""
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    for key in settings:
        if key not in (*_SECTIONS, *_VALUES):
            nested = (
                f"{name}.{item}" for name in _SECTIONS for item in settings[name] if item[0] != "_"
            )
            raise unknown_name("setting", key, [*_SECTIONS, *_VALUES, *nested])
    groups = {name: settings[name] for name in _SECTIONS}
    for name, group in (groups | {"data.columns": _columns(settings)}).items():
        if not isinstance(group, dict):
            raise InputError(f"{name} is a group of settings, not one value. See --help.")
    _check_names("data.columns", Columns, _columns(settings))
    check_values(settings)
    return settings


def check_values(settings: Settings) -> None:
    """The switches and the seed at the top of any command's config."""
    flat = flatten(settings)
    require_flag(**{name: flat[name] for name in _FLAGS if name in flat})
    if settings["seed"] is not None:
        require_count(0, seed=settings["seed"])


def _columns(settings: Settings) -> Any:
    return (isinstance(settings["data"], dict) and settings["data"].get("columns")) or {}


def compose_settings(*overrides: str) -> Settings:
    """The settings that a command with these arguments would have."""
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return resolve(compose("config", [normalise(override) for override in overrides]))


def build_data(settings: Settings) -> ObservedDataModule:
    manifold: Manifold = instantiate("manifold", settings["manifold"])
    return instantiate("data", settings["data"], manifold=manifold, seed=settings["seed"])


def build_model(settings: Settings, manifold: Manifold) -> Model:
    task, kind = (_target(name, settings[name]) for name in ("task", "model"))
    if isinstance(kind, type) and not issubclass(kind, task.model_type):
        raise InputError(
            f"{kind.__name__} does not learn from {task.subject}, which is what this data holds. "
            "Use model=rnsde, or other data."
        )
    parts = {
        "solver": instantiate("solver", settings["solver"], manifold=manifold),
        "sinkhorn": instantiate("sinkhorn", settings["sinkhorn"]),
    }
    accepted = _parameters(kind)
    used = {name: part for name, part in parts.items() if name in accepted}
    return instantiate("model", settings["model"], manifold=manifold, **used)


def build_task(settings: Settings, model: Model, **options: Any) -> Task:
    return instantiate("task", settings["task"], model=model, seed=settings["seed"], **options)


def build_optimizer(settings: Settings) -> MakeOptimizer:
    def make(parameters: Any) -> torch.optim.Optimizer:
        return instantiate("optimizer", settings["optimizer"], params=parameters)

    try:
        make([torch.zeros(1, requires_grad=True)])
    except (TypeError, ValueError) as error:
        raise InputError(f"Check the optimizer's settings: {error}") from error
    return make


def build_budget(settings: Settings) -> Budget:
    _check_names("budget", Budget, settings["budget"])
    return Budget(**settings["budget"])


def instantiate(section: str, node: Mapping[str, Any], **given: Any) -> Any:
    """Like Hydra's, but it names unknown keys and lets our own errors through unwrapped."""
    target = _target(section, node)
    options = {key: _built(f"{section}.{key}", node[key]) for key in node if key != "_target_"}
    _check_names(section, target, options)
    try:
        return partial(target, **given)(**options)
    except TypeError as error:
        raise InputError(f"A setting of {section} is of the wrong kind: {error}") from error


def _target(section: str, node: Mapping[str, Any]) -> Any:
    try:
        return get_object(node["_target_"])
    except (KeyError, ImportError) as error:
        raise InputError(
            f"{section}._target_ names nothing that can be imported: {error}"
        ) from error


def _built(section: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_built(section, item) for item in value]
    return instantiate(section, value) if isinstance(value, dict) and "_target_" in value else value


def _check_names(section: str, target: Callable[..., Any], options: Mapping[str, Any]) -> None:
    kinds = _parameters(target)
    known = [f"{section}.{name}" for name in kinds.keys() - {"manifold", "params"}]
    for key, value in options.items():
        require_choice("setting", f"{section}.{key}", known)
        if value is not None and kinds[key] in (bool, bool | None):
            require_flag(**{f"{section}.{key}": value})


def _parameters(target: Any) -> dict[str, Any]:
    """What a target takes and its types, following `**options` to its bases or `options_type`."""
    kinds: dict[str, Any] = {}
    for step in getattr(target, "__mro__", [target]):
        parameters = inspect.signature(step).parameters.values()
        named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        kinds |= {parameter.name: parameter.annotation for parameter in named}
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            break
    if options_type := getattr(target, "options_type", None):
        kinds |= {field.name: field.type for field in dataclasses.fields(options_type)}
    return kinds
