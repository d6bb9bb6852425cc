"""Splits the periods by time, for the sweep and the test."""

from dataclasses import dataclass
from typing import Self

from tillwise.errors import InputError
from tillwise.models.store_forecast.periods import Seasonality
from tillwise.models.store_forecast.settings import DataSettings

LEAST_PERIODS, LEAST_LEARNED = 8, 6


@dataclass(frozen=True)
class Split:
    """The panel's columns at which each stretch begins, and at which the last ends."""

    validation: int
    test: int  # the tested model has seen nothing from here on
    scored: int  # later than `test`, so that every horizon is scored on the same periods
    end: int

    @property
    def validated(self) -> range:
        return range(self.validation, self.test)

    @property
    def tested(self) -> range:
        return range(self.test, self.end)

    @classmethod
    def of(cls, length: int, settings: DataSettings, seasonality: Seasonality) -> Self:
        """Split `length` periods, or refuse too few. A short history gives up at most a third to the test."""
        horizon, covers = settings.horizon, f"sales covers {length} whole {seasonality.noun}s"
        if length < LEAST_PERIODS:
            raise InputError(
                f"{covers}, and {LEAST_PERIODS} are needed to train and test. Give a longer history."
            )
        scored = settings.test_periods or max(horizon, min(seasonality.test_periods, length // 5))
        if scored < horizon:
            raise InputError(f"test_periods ({scored}) must be at least horizon ({horizon}).")
        unseen = scored + horizon - 1
        if not settings.test_periods and unseen > length // 3:
            unseen = length // 3
            scored = max(unseen - horizon, unseen // 2) + 1
        if (test := length - unseen) < LEAST_LEARNED:
            raise InputError(f"{covers}, so test_periods={scored} leaves too few to learn from. Lower it.")
        validated = min(max(horizon, min(seasonality.test_periods, test // 5)), test // 3)
        return cls(test - validated, test, length - scored, length)
