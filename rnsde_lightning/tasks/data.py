"""Feeding a split to Lightning."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import count

from pytorch_lightning import LightningDataModule

from rnsde_lightning.errors import require_count
from rnsde_lightning.populations import Batch, Split
from rnsde_lightning.tensors import seeded

DEFAULT_BATCH_SIZE = 1024
_BATCH_STREAM = 1


class PopulationDataModule(LightningDataModule, ABC):
    """Endless random batches of the training points. Validation and test are scored whole."""

    def __init__(self, seed: int = 0, batch_size: int = DEFAULT_BATCH_SIZE) -> None:
        super().__init__()
        require_count(0, seed=seed)
        require_count(2, **{"data.batch_size": batch_size})
        self.seed, self.batch_size = seed, batch_size

    @abstractmethod
    def make_split(self) -> Split: ...

    @cached_property
    def split(self) -> Split:
        return self.make_split()

    def train_dataloader(self) -> Iterator[Batch]:
        rank = self.trainer.global_rank if self.trainer else 0
        for step in count():
            yield self.split.train.draw(
                self.batch_size, seeded(self.seed, rank, step, _BATCH_STREAM)
            )

    def test_dataloader(self) -> range:
        return range(1)


class SplitDataModule(PopulationDataModule):
    """Points that are already split."""

    def __init__(self, split: Split, seed: int = 0, batch_size: int = DEFAULT_BATCH_SIZE) -> None:
        super().__init__(seed, batch_size)
        self._given = split

    def make_split(self) -> Split:
        return self._given
