"""Weights & Biases."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import wandb
from pytorch_lightning.loggers import WandbLogger
from wandb.sdk.lib.wbauth import read_netrc_auth

from rnsde_lightning.errors import InputError


def choose_mode(requested: str | None) -> str:
    """The user's own choice, by override or by W&B's settings, or else online with credentials."""
    # Reading the settings starts no service. They hold the environment's and `wandb offline`'s.
    settings = wandb.sdk.wandb_setup.singleton().settings
    mode = requested or settings.mode
    has_key = (
        settings.api_key or settings.identity_token_file or read_netrc_auth(host=settings.base_url)
    )
    return "offline" if mode == "online" and not has_key else mode


@contextmanager
def tracking(
    options: dict[str, Any], config: dict[str, Any], folder: Path
) -> Iterator[WandbLogger | None]:
    """A logger for one run, which is marked as failed if the block raises. It never prompts."""
    options = dict(options)
    if not options.pop("enabled"):
        yield None
        return
    requested = options.pop("mode")
    options = {"name": folder.name, "dir": folder, "config": config, **options}
    quiet = wandb.Settings(silent=True, init_timeout=30)
    try:
        if (mode := choose_mode(requested)) != "online":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        run = wandb.init(mode=cast(Any, mode), settings=quiet, **options)
    except wandb.errors.Error as error:
        print(f"W&B could not go online: {error}", file=sys.stderr)
        run = wandb.init(mode="offline", settings=quiet, **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"Check the logger's settings: {error}") from error
    if run.offline:
        print(
            f"W&B is offline. To upload this run: wandb login && wandb sync {Path(run.dir).parent}",
            file=sys.stderr,
        )
    elif run.url:
        print(f"W&B run: {run.url}", file=sys.stderr)
    run.define_metric("*", step_metric="trainer/global_step")
    exit_code = 1
    try:
        yield WandbLogger(experiment=run)
        exit_code = 0
    finally:
        run.finish(exit_code)


def log_results(logger: WandbLogger, metrics: dict[str, Any], figures: Sequence[Path]) -> None:
    names = {
        path: f"{'animations' if path.suffix == '.gif' else 'figures'}/{path.stem}"
        for path in figures
    }
    logger.experiment.log(metrics | {name: _media(path) for path, name in names.items()})


def _media(path: Path) -> wandb.Image | wandb.Video:
    return wandb.Video(str(path), format="gif") if path.suffix == ".gif" else wandb.Image(str(path))
