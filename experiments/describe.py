"""Prints what the reader made of a file: `rnsde describe data=points data.path=FILE`."""

import json

from omegaconf import DictConfig

from experiments.launch import launch


def describe(config: DictConfig) -> None:
    from experiments.build import build_data, resolve

    print(json.dumps(build_data(resolve(config)).describe(), indent=2, ensure_ascii=False))


def main() -> None:
    # It writes nothing, so it needs no folder of its own.
    launch(describe, "hydra.run.dir=.")


if __name__ == "__main__":
    main()
