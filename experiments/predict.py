"""Writes tracks, samples or log densities: `rnsde predict checkpoint=FILE output=FILE`."""

from omegaconf import DictConfig

from experiments.launch import launch


def predict(config: DictConfig) -> None:
    from experiments.prediction import write_prediction

    write_prediction(config)


def main() -> None:
    launch(predict, config_name="predict")


if __name__ == "__main__":
    main()
