"""Which products get no segment, and why. Training and scoring apply the same rules."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.product_segments.settings import SpaceSettings
from tillwise.models.product_segments.space import compress, log_units


@dataclass(frozen=True)
class Fence:
    """A metric's usual range, on its log scale if it has one."""

    metric: str
    log_unit: float
    low: float
    high: float


@dataclass(frozen=True)
class Screen:
    metrics: list[str]
    nonzero: str | None
    fences: list[Fence]

    @classmethod
    def fit(cls, products: pd.DataFrame, metrics: list[str], settings: SpaceSettings) -> Self:
        screen = cls(metrics, settings.leave_out_zero, [])
        if settings.outlier_limit is None:
            return screen
        values = values_of(products[screen.reasons(products).isna()], metrics)
        units = log_units(values, settings.log_above_skew)
        logged = pd.DataFrame(compress(values, units))
        fences = [
            Fence(name, float(unit), middle - reach, middle + reach)
            for name, unit, middle, reach in zip(
                metrics, units, logged.mean(), settings.outlier_limit * logged.std(), strict=True
            )
            if reach > 1e-12 * abs(middle)
        ]
        return replace(screen, fences=fences)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.metrics, *filter(None, [self.nonzero])]))

    def reasons(self, products: pd.DataFrame) -> pd.Series:
        """The first rule that each product breaks, or NaN."""
        broken = {"every metric is missing": np.isnan(values_of(products, self.metrics)).all(axis=1)}
        if self.nonzero:
            broken[f"{self.nonzero} is zero"] = values_of(products, [self.nonzero])[:, 0] == 0
        for fence in self.fences:
            logged = compress(values_of(products, [fence.metric]), np.array([fence.log_unit]))[:, 0]
            broken[f"{fence.metric} is an extreme outlier"] = (logged < fence.low) | (logged > fence.high)
        first = np.select(list(broken.values()), range(len(broken)), default=-1)
        return pd.Series(pd.array(list(broken), dtype="str").take(first, allow_fill=True), products.index)

    @classmethod
    def from_facts(cls, facts: dict) -> Self:
        return cls(facts["metrics"], facts["nonzero"], [Fence(**fence) for fence in facts["fences"]])


def values_of(products: pd.DataFrame, metrics: list[str]) -> np.ndarray:
    """The metrics as an array. An absent column is blank."""
    return products.reindex(columns=metrics).to_numpy(dtype=float, na_value=np.nan)
