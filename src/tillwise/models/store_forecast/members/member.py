"""What every forecaster in a blend can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from tillwise.data.state import Stored
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.analogues import Analogues
from tillwise.models.store_forecast.members.history import Closures, History
from tillwise.models.store_forecast.members.holiday_lift import HolidayLift
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.settings import ForecastSettings


@dataclass(frozen=True)
class Fitting:
    """What a member is told as it learns."""

    settings: ForecastSettings
    callbacks: Callbacks = field(default_factory=Callbacks)
    earlier: "Member | None" = None  # the same kind, fitted on fewer periods and perhaps fewer series
    trial: bool = False  # whether the fit is only to be compared with others like it

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)


@dataclass(frozen=True)
class Member(ABC):
    """A fitted forecaster, as plain data.

    It may be asked about any panel under its encoding: other series, and later periods. So what it stores
    is keyed by id, and a series' answer does not depend on which other products the panel holds.

    It learns and forecasts ordinary demand. Stock-outs, holidays and series with no past are dealt with here.
    """

    closures: Closures
    holidays: Annotated[HolidayLift, Stored(prefix="holidays.")] = field(
        default_factory=HolidayLift, kw_only=True
    )
    analogues: Annotated[Analogues, Stored(prefix="analogues.")] = field(
        default_factory=Analogues, kw_only=True
    )

    @property
    def reads_other_products(self) -> bool:
        """Whether it breaks that rule. Scoring then gives it all products, so the shop must be small."""
        return False

    @classmethod
    def fit(cls, panel: Panel, encoding: Encoding, stop: int, fitting: Fitting) -> Self:
        """Learn from the columns before `stop`."""
        closures = Closures.fit(panel, encoding, stop)
        history = History.at(panel, encoding, closures, stop - 1)
        if (key := ("shared", stop)) not in panel.memo:
            holidays = HolidayLift.fit(history)
            panel.memo[key] = holidays, Analogues.fit(holidays.removed(history))
        holidays, analogues = panel.memo[key]
        member = cls.learn(holidays.removed(history), closures, replace(fitting))
        return replace(member, holidays=holidays, analogues=analogues)

    def forecast(self, panel: Panel, encoding: Encoding, origin: int) -> np.ndarray:
        """Give mean units [series, horizon], from the units up to the column `origin` and the plan."""
        history = self.holidays.removed(History.at(panel, encoding, self.closures, origin))
        units = np.nan_to_num(self.expect(history)).clip(0)
        if (new := np.isnan(history.units).all(axis=1)).any():
            units[new] = self.analogues.forecast(history, units, new)
        return (units * history.lift * history.selling).astype(np.float32)

    @classmethod
    @abstractmethod
    def learn(cls, history: History, closures: Closures, fitting: Fitting) -> Self: ...

    @abstractmethod
    def expect(self, history: History) -> np.ndarray:
        """Give mean units [series, horizon] as if every series could sell. NaN counts as zero."""
