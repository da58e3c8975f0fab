"""Weights & Biases. Whatever goes wrong in it, the run goes on."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import wandb
from pytorch_lightning.loggers import WandbLogger
from wandb.sdk.lib.wbauth import read_netrc_auth

from rnsde_lightning.errors import InputError


class Tracker(WandbLogger):
    """After its first failure it logs nothing more."""

    has_failed = False

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                _report(error)
            self.has_failed = True

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self.has_failed:
            with self.guarded():
                super().log_metrics(metrics, step)

    def log_results(self, metrics: dict[str, Any], figures: Sequence[Path]) -> None:
        with self.guarded():
            self.experiment.log(metrics | dict(map(_media, figures)))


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
) -> Iterator[Tracker | None]:
    """A logger for one run, which is marked as failed if the block raises. It never prompts."""
    options = {"name": folder.name, "dir": folder, "config": config, **options}
    tracker = None
    try:
        if options.pop("enabled"):
            tracker = Tracker(experiment=_start(options))
    except (TypeError, ValueError) as error:
        raise InputError(f"Check the logger's settings: {error}") from error
    except Exception as error:
        _report(error)
    exit_code = 1
    try:
        yield tracker
        exit_code = 0
    finally:
        if tracker is not None:
            with tracker.guarded():
                tracker.experiment.finish(exit_code)


def _start(options: dict[str, Any]) -> wandb.Run:
    requested, quiet = options.pop("mode"), wandb.Settings(silent=True, init_timeout=30)
    try:
        if (mode := choose_mode(requested)) != "online":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        run = wandb.init(mode=cast(Any, mode), settings=quiet, **options)
    except wandb.errors.Error as error:
        print(f"W&B could not go online: {error}", file=sys.stderr)
        run = wandb.init(mode="offline", settings=quiet, **options)
    if run.offline:
        print(
            f"W&B is offline. To upload this run: wandb login && wandb sync {Path(run.dir).parent}",
            file=sys.stderr,
        )
    elif run.url:
        print(f"W&B run: {run.url}", file=sys.stderr)
    run.define_metric("*", step_metric="trainer/global_step")
    return run


def _report(error: Exception) -> None:
    print(f"W&B failed, and the run goes on without it: {error!r}", file=sys.stderr)


def _media(path: Path) -> tuple[str, wandb.Image | wandb.Video]:
    if path.suffix == ".gif":
        return f"animations/{path.stem}", wandb.Video(str(path), format="gif")
    return f"figures/{path.stem}", wandb.Image(str(path))
