"""The raw rows that auto mode keeps, and the points of the stream at which it refits on them.

Both follow from the rows' places in the stream alone, so it never matters how the stream was cut into runs.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.listing_sales.encoder import label
from tillwise.models.listing_sales.settings import DataSettings
from tillwise.models.listing_sales.spec import NOT_ATTRIBUTES
from tillwise.preprocessing.attributes import sort_attributes

_GOLDEN = (5**0.5 - 1) / 2
# Text that is too varied for a category may yet become one, unless it is nearly all unique, or long.
_UNIQUE, _LONG, _LEAST_CELLS = 0.9, 30, 20


@dataclass(frozen=True)
class Memory:
    """A representative sample of the stream, and its latest rows. The other modes leave it empty."""

    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    places: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # in the stream, rising

    @classmethod
    def for_columns(cls, rows: pd.DataFrame, settings: DataSettings) -> Self:
        """Make an empty memory for the columns that could ever be learned from, constant ones too."""
        useless = [
            *rows.select_dtypes(["datetime", "datetimetz"]),
            *free_text(rows, settings),
            *settings.ignore,
        ]
        kept = [name for name in rows if name not in {*NOT_ATTRIBUTES, *useless}]
        return cls(rows.filter([*kept, "observed_at", "sales"])[:0])

    @property
    def count(self) -> int:
        """How many rows the stream has had. The latest is always kept."""
        return int(self.places[-1]) + 1 if len(self.places) else 0

    @property
    def has_times(self) -> bool:
        return has_times(self.rows)

    def including(self, rows: pd.DataFrame, capacity: int) -> Self:
        """Add rows, and drop those that neither the last refit nor any later one can use."""
        places = np.append(self.places, self.count + np.arange(len(rows)))
        refitted, _ = refit_points(self.count + len(rows), capacity)
        # The row just before the refit stays even without times, since `count` is read from its place.
        kept = places >= refitted - (capacity if "observed_at" in self.rows else 1)
        kept[representative(places[places < refitted], capacity)] = True
        return replace(self, rows=self.followed_by(rows)[kept].reset_index(drop=True), places=places[kept])

    def followed_by(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Stack `rows` under those kept, in the same columns."""
        parts = [self.rows, rows.reindex(columns=self.rows.columns)]
        stacked = pd.concat([part for part in parts if len(part)], ignore_index=True).infer_objects()
        # A column can be numbers in one file and text in the next.
        for name in stacked.columns[stacked.dtypes == np.dtype(object)]:
            stacked[name] = stacked[name].map(label, na_action="ignore").astype("str")
        return stacked

    def before(self, place: int) -> Self:
        return self.take(np.flatnonzero(self.places < place))

    def latest(self, count: int) -> Self:
        return self.take(np.arange(len(self.places))[-count:])

    def sample(self, count: int) -> Self:
        return self.take(representative(self.places, count))

    def take(self, positions: np.ndarray) -> Self:
        return replace(self, rows=self.rows.iloc[positions], places=self.places[positions])

    def without(self, columns: list[str]) -> Self:
        return replace(self, rows=self.rows.drop(columns=columns, errors="ignore"))


def free_text(rows: pd.DataFrame, settings: DataSettings) -> list[str]:
    """Name the columns of titles, notes or ids, which are never learned from and so never stored."""

    def is_free(cells: pd.Series) -> bool:
        if len(cells) < _LEAST_CELLS:
            return False
        return cells.nunique() > _UNIQUE * len(cells) or cells.astype("str").str.len().median() > _LONG

    text = rows[[name for name in rows if rows[name].dtype.kind == "O"]]
    unused = sort_attributes(text, skip=[*NOT_ATTRIBUTES, *settings.levels]).ignored
    return [name for name in unused if rows[name].nunique() > 1 and is_free(rows[name].dropna())]


def has_times(rows: pd.DataFrame) -> bool:
    """Say whether the rows were observed at different times. One date on every row tells nothing."""
    return "observed_at" in rows and rows["observed_at"].nunique() > 1


def representative(places: np.ndarray, count: int) -> np.ndarray:
    """Give the positions of up to `count` of these places, spread evenly over the whole stream.

    Multiples of the golden ratio rank the places once and for all, so a smaller or a later sample never
    needs a row that an earlier one dropped, and they fall in step with no period in the rows.
    """
    return np.sort(np.argsort(places * _GOLDEN % 1)[:count])


def refit_points(count: int, capacity: int) -> tuple[int, int]:
    """Give the last point up to `count` rows and the next: a quarter more rows, then half of `capacity`."""
    last = 0
    while last < capacity:
        following = min(last + max(1, last // 4), capacity + 1)
        if following > count:
            return last, following
        last = following
    step = capacity // 2
    last += (count - last) // step * step
    return last, last + step
