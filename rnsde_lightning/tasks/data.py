"""Feeding a split to Lightning."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Any, Generic, TypeVar

from pytorch_lightning import LightningDataModule

from rnsde_lightning.errors import require_count
from rnsde_lightning.populations import Split
from rnsde_lightning.routes import RouteSplit
from rnsde_lightning.tensors import seeded

SplitType = TypeVar("SplitType", bound=Split | RouteSplit)

_BATCH_STREAM = 1


class SplitDataModule(LightningDataModule, ABC, Generic[SplitType]):
    """Endless random batches of the training data. Validation and test are scored whole."""

    def __init__(self, seed: int = 0, batch_size: int = 1024) -> None:
        super().__init__()
        require_count(0, seed=seed)
        require_count(2, **{"data.batch_size": batch_size})
        self.seed, self.batch_size = seed, batch_size
        #: Where the batches begin, which for a resumed run is not 0.
        self.first_step = 0

    @abstractmethod
    def make_split(self) -> SplitType: ...

    @cached_property
    def split(self) -> SplitType:
        return self.make_split()

    def train_dataloader(self) -> Iterator[Any]:
        rank = self.trainer.global_rank if self.trainer else 0
        for step in count(self.first_step):
            yield self.split.train.draw(
                self.batch_size, seeded(self.seed, rank, step, _BATCH_STREAM)
            )

    def test_dataloader(self) -> range:
        return range(1)


class GivenSplit(SplitDataModule[SplitType]):
    """Data that is already split."""

    def __init__(self, split: SplitType, **options: int) -> None:
        super().__init__(**options)
        self._given = split

    def make_split(self) -> SplitType:
        return self._given
