"""Trains, scores and plots: `python -m experiments.run +manifold=sphere`."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from experiments.launch import launch


def run(config: DictConfig) -> None:
    from experiments.build import resolve
    from experiments.job import run_job

    run_job(resolve(config), Path(HydraConfig.get().runtime.output_dir))


def main() -> None:
    launch(run)


if __name__ == "__main__":
    main()
