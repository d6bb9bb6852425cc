"""Covariates: the further columns of `sales`, such as price and promotion, and how each is encoded."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.coverage import Coverage
from tillwise.preprocessing.attributes import FIRST_LEVEL, label_codes
from tillwise.preprocessing.scaling import Scaler

SERIES = ["store_id", "product_id"]
CORE = [*SERIES, "date", "units"]
EXTREME = 10.0  # in standard deviations; a mistyped price counts as no more than this


@dataclass(frozen=True)
class NumericCovariate:
    """A number, such as price, and how to scale it."""

    name: str
    blank_is_zero: bool
    zero_is_blank: bool
    unit: float  # log1p is taken in this unit, so that cents and euros give the same features
    centre: float
    spread: float
    swing: float  # the spread within a series, after standardising

    @classmethod
    def fit(cls, values: pd.Series, sold: pd.Series, series: np.ndarray, keeps_zero: bool) -> Self:
        blank_is_zero = mostly_blank(values[sold])
        # Some tills write a price of zero when nothing sold, which would give the outcome away.
        zero_is_blank = not (keeps_zero or blank_is_zero or (values[sold] == 0).any())
        values = _resolve_blanks(values, blank_is_zero, zero_is_blank)
        size = values[values != 0].abs().median()
        # Where no value is near zero, as with prices, a small unit makes log1p a plain logarithm.
        unit = float(size / 100 if values.min() > 0 else size if size > 0 else 1)
        logs = pd.Series(Scaler(unit).log(values.to_numpy(float)))
        spread = float(logs.std(ddof=0)) or 1.0
        swing = max(float(demeaned(logs, series).std(ddof=0)) / spread, 0.02)
        return cls(str(values.name), blank_is_zero, zero_is_blank, unit, float(logs.median()), spread, swing)

    def encode(self, values: pd.Series) -> np.ndarray:
        numbers = _resolve_blanks(values, self.blank_is_zero, self.zero_is_blank).to_numpy(float)
        return Scaler(self.unit, self.centre, self.spread, EXTREME).transform(numbers)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Invert `encode`, to the six digits that a panel keeps."""
        values = Scaler(self.unit, self.centre, self.spread).inverse_transform(encoded.astype(float))
        steps = 10 ** (np.floor(np.log10(np.abs(values) + self.unit)) - 5)
        return ((values / steps).round() * steps).round(10) + 0.0

    def change(self, value: np.ndarray, usual: np.ndarray) -> np.ndarray:
        """Measure how far an encoded value is from its series' usual one, in swings."""
        return np.nan_to_num((value - usual) / self.swing).clip(-EXTREME, EXTREME)


@dataclass(frozen=True)
class CategoricalCovariate:
    """A label, such as the kind of promotion, and its levels."""

    name: str
    levels: list[str]
    blank_is_level: bool  # as when a blank means no promotion

    def encode(self, values: pd.Series) -> np.ndarray:
        return np.where(values.notna() | self.blank_is_level, label_codes(values, self.levels), np.nan)


Covariate = NumericCovariate | CategoricalCovariate


@dataclass(frozen=True)
class Covariates:
    """The planned covariates, and those known only afterwards. In every array, numbers come first."""

    numbers: list[NumericCovariate]
    categories: list[CategoricalCovariate]
    past_numbers: list[NumericCovariate] = field(default_factory=list)
    past_categories: list[CategoricalCovariate] = field(default_factory=list)
    coverage: dict[str, Coverage] = field(default_factory=dict)  # of the planned ones, by name
    # Whether a period's first row speaks for it. An average of till lines would show how many there were.
    first_row: bool = False

    @classmethod
    def of(
        cls, planned: list[Covariate], past: list[Covariate], coverage: dict[str, Coverage], first_row: bool
    ) -> Self:
        return cls(*_by_type(planned), *_by_type(past), coverage, first_row)

    @property
    def names(self) -> list[str]:
        """The planned columns."""
        return [covariate.name for covariate in self.numbers + self.categories]

    @property
    def past_names(self) -> list[str]:
        return [covariate.name for covariate in self.past_numbers + self.past_categories]

    def sources(self, index: int, products: pd.Series) -> np.ndarray:
        """Give the `Source` of a planned covariate for each of these products."""
        return self.coverage.get(self.names[index], Coverage()).sources(products)

    def encode(self, sales: pd.DataFrame) -> pd.DataFrame:
        """Give the planned numbers, standardised, then label codes. NaN stands for a series' usual value."""
        columns = {c.name: c.encode(sales[c.name]) for c in self.numbers + self.categories if c.name in sales}
        encoded = pd.DataFrame(columns, sales.index, self.names, np.float32)
        encoded.loc[sales["units"] <= 0, [name for name, c in self.coverage.items() if c.needs_sale]] = np.nan
        return encoded

    def decode(self, numbers: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
        """Give the planned values that these rows of a panel's arrays stand for."""
        columns = {
            c.name: pd.Series(c.decode(values)) for c, values in zip(self.numbers, numbers.T, strict=True)
        }
        for category, codes in zip(self.categories, labels.T, strict=True):
            columns[category.name] = (
                pd.Series(codes).map(dict(enumerate(category.levels, FIRST_LEVEL))).astype("str")
            )
        return pd.DataFrame(columns, range(len(numbers)))

    def encode_past(self, sales: pd.DataFrame) -> pd.DataFrame:
        """Give the numbers known only afterwards, in swings, then an indicator for each level of a label."""
        given = sales.reindex(columns=self.past_names)
        columns = {c.name: c.encode(given[c.name]) / c.swing for c in self.past_numbers}
        for category in self.past_categories:
            codes = label_codes(given[category.name], category.levels)
            for code, level in enumerate(category.levels, FIRST_LEVEL):
                columns[f"{category.name}={level}"] = codes == code
        return pd.DataFrame(columns, sales.index, dtype=np.float32)


def mostly_blank(values: pd.Series) -> bool:
    """Tell whether a column is filled in only where it applies, as a discount is."""
    return bool(values.isna().mean() > 0.5)


def demeaned(values: pd.Series, series: np.ndarray) -> pd.Series:
    return values - values.groupby(series).transform("mean")


def _resolve_blanks(values: pd.Series, blank_is_zero: bool, zero_is_blank: bool) -> pd.Series:
    return values.fillna(0) if blank_is_zero else values.mask(zero_is_blank & (values == 0))


def _by_type(covariates: list[Covariate]) -> tuple[list[NumericCovariate], list[CategoricalCovariate]]:
    numbers = [each for each in covariates if isinstance(each, NumericCovariate)]
    return numbers, [each for each in covariates if isinstance(each, CategoricalCovariate)]
