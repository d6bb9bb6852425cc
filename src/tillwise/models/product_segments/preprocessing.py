"""Leaves out outliers, and maps the other products' metrics to the points that are clustered.

Training and scoring apply the same rules. Equation numbers are those of the paper that `pso` cites.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pandas as pd

from tillwise.data.state import State, Stored
from tillwise.errors import InputError
from tillwise.models.product_segments._kernels import by_rows, nearest_donors
from tillwise.models.product_segments.settings import DataSettings
from tillwise.preprocessing.entropy import bound_flags, entropy_weights
from tillwise.preprocessing.scaling import Scaler, signed_log1p

_DONORS, _NEIGHBOURS = 1000, 7


@dataclass(frozen=True)
class Fence:
    """A metric's usual range, on its log scale if it has one."""

    metric: str
    log_unit: float
    low: float
    high: float


@dataclass(frozen=True)
class Outliers:
    """The rules by which a product gets no segment."""

    metrics: list[str]  # at least one must be filled
    nonzero: str | None
    fences: list[Fence]

    @classmethod
    def fit(cls, products: pd.DataFrame, metrics: list[str], settings: DataSettings) -> Self:
        rules = cls(metrics, settings.leave_out_zero, [])
        if settings.outlier_limit is None:
            return rules
        values = values_of(products[rules.reasons(products).isna()], metrics)
        units = log_units(values, settings.log_above_skew)
        logs = pd.DataFrame(Scaler(units).log(values))
        reaches = settings.outlier_limit * logs.std()
        fences = [
            Fence(name, float(unit), mean - reach, mean + reach)
            for name, unit, mean, reach in zip(metrics, units, logs.mean(), reaches, strict=True)
            if reach > 1e-12 * abs(mean)
        ]
        return replace(rules, fences=fences)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.metrics, *filter(None, [self.nonzero])]))

    def reasons(self, products: pd.DataFrame) -> pd.Series:
        """Give the first rule that each product breaks, or NaN."""
        broken = {"every metric is missing": np.isnan(values_of(products, self.metrics)).all(axis=1)}
        if self.nonzero:
            broken[f"{self.nonzero} is zero"] = values_of(products, [self.nonzero])[:, 0] == 0
        for fence in self.fences:
            logs = Scaler(fence.log_unit).log(values_of(products, [fence.metric])[:, 0])
            broken[f"{fence.metric} is an extreme outlier"] = (logs < fence.low) | (logs > fence.high)
        first = np.select(list(broken.values()), range(len(broken)), default=-1)
        return pd.Series(pd.array(list(broken), dtype="str").take(first, allow_fill=True), products.index)


@dataclass(frozen=True)
class Preprocessor:
    """Imputes, logs, scales and weights the metrics. Each field has an entry for each of them."""

    metrics: Annotated[list[str], Stored("metric")]
    median: np.ndarray  # stands in for a blank that no donor fills
    log_unit: np.ndarray  # 0 for a metric that is not logged
    low: np.ndarray
    span: np.ndarray  # 0 for a constant metric
    weight: np.ndarray
    donors: list[
        np.ndarray
    ]  # the values of a sample of products, which fill blanks; none in the first format

    @staticmethod
    def migrate(state: State) -> State:
        """Bring the preprocessor of a stored model or dataset up from the first format."""
        space = state.frames["space"]
        return replace(
            state, frames=state.frames | {"space": space.assign(donors=[np.empty(0)] * len(space))}
        )

    @classmethod
    def fit(cls, metrics: list[str], values: np.ndarray, settings: DataSettings) -> Self:
        median = pd.DataFrame(values).median().fillna(0).to_numpy()
        log_unit = log_units(values, settings.log_above_skew)
        logs = Scaler(log_unit).log(np.where(np.isnan(values), median, values))
        low, span = logs.min(axis=0), np.ptp(logs, axis=0)
        span[span <= 1e-12 * np.abs(low)] = 0  # rounding error is not variation
        if not span.any():
            raise InputError(
                "Every metric in products is the same for all products, so nothing sets them apart. "
                "Add a numeric column that varies."
            )
        equal = (span > 0) / np.count_nonzero(span)
        space = cls(metrics, median, log_unit, low, span, equal, list(values[:0].T))
        if settings.weighting == "entropy":
            space = space.weighted_by_entropy(values, settings.flag_limit)
        return space.with_donors(values)

    def with_donors(self, values: np.ndarray) -> Self:
        """Take an even sample of these products to fill blanks from, unless there is one already."""
        if len(self.donors[0]):
            return self
        order = np.argsort(self._scale_by_medians(values) @ self.weight)  # so that the file's has no say
        chosen = order[np.linspace(0, len(order) - 1, min(len(order), _DONORS), dtype=int)]
        # Shuffled, since the first of several donors that are as near is the one taken.
        return replace(self, donors=list(np.random.default_rng(0).permutation(values[chosen]).T))

    def weighted_by_entropy(self, values: np.ndarray, flag_limit: float | None) -> Self:
        """Give the same scales with entropy weights, which are the paper's if there is no `flag_limit`."""
        scaled = self._scale_by_medians(values)  # the nearest donors depend on the weights
        weight = entropy_weights(scaled)  # (2) to (5)
        return replace(self, weight=bound_flags(weight, scaled, flag_limit) if flag_limit else weight)

    def impute(self, values: np.ndarray) -> np.ndarray:
        """Fill a product's blanks from the donors that are nearest to it on the metrics that it has."""
        if not (blank := np.isnan(values)).any():
            return values
        rows, given = blank.any(axis=1), np.array(self.donors, float)
        points, donors = (
            self._scale_by_medians(each) * np.sqrt(self.weight) for each in (values[rows], given.T)
        )
        points[blank[rows]] = np.nan
        found = np.full((blank.sum(), _NEIGHBOURS), np.nan)
        nearest_donors(by_rows(points), by_rows(donors.T), by_rows(given), found)
        # The middle one is a value that some product has. A mean could fall between two groups, in a third.
        middle = (np.isfinite(found).sum(axis=1) - 1) // 2
        filled = values.copy()
        filled[blank] = np.sort(found)[np.arange(len(found)), middle]
        return np.where(np.isnan(filled), self.median, filled)

    def scale(self, values: np.ndarray) -> np.ndarray:
        """Give z, from 0 to 1 on the fitted rows (§1.1). Standardising first would cancel out."""
        return self._scale_by_medians(self.impute(values))

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Give the points √ω z, so that squared Euclidean distance is Σ_j ω_j (z_j − c_j)²."""
        return np.ascontiguousarray(self.scale(values) * np.sqrt(self.weight))

    def inverse_transform(self, points: np.ndarray) -> np.ndarray:
        """Put points back in the user's units."""
        return self._scaler.inverse_transform(points / np.sqrt(np.where(self.weight > 0, self.weight, 1)))

    def _scale_by_medians(self, values: np.ndarray) -> np.ndarray:
        return self._scaler.transform(np.where(np.isnan(values), self.median, values)) * (self.span > 0)

    @property
    def _scaler(self) -> Scaler:
        return Scaler(self.log_unit, self.low, np.where(self.span > 0, self.span, 1))


def values_of(products: pd.DataFrame, metrics: list[str]) -> np.ndarray:
    """Give the metrics as an array, with a row for each product. An absent column is blank."""
    return products.reindex(columns=metrics).to_numpy(dtype=float, na_value=np.nan)


def log_units(values: np.ndarray, above_skew: float | None) -> np.ndarray:
    """Choose the unit in which to take log1p of each heavy-tailed column, and 0 for the others.

    The unit is the column's typical size. Plain log1p would leave a rate as it is, and would give other
    segments for pence than for pounds.
    """
    units = np.zeros(values.shape[1])
    if above_skew is None:
        return units
    for j, column in enumerate(values.T):
        sizes = np.abs(column)
        if (sizes > 0).any():
            unit = np.median(sizes[sizes > 0])
            skew = _skew(column / unit)
            if skew > above_skew and _skew(signed_log1p(column / unit)) < skew:
                units[j] = unit
    return units


def _skew(column: np.ndarray) -> float:
    return abs(pd.Series(column).skew())
