"""Reads the column of `sales` that marks stock-outs, in which the units sold are a lower bound on demand."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, require_columns
from tillwise.data.parsing.text import NO, YES
from tillwise.data.state import Arrays
from tillwise.errors import InputError
from tillwise.models.store_forecast.covariates import CORE
from tillwise.models.store_forecast.periods import Calendar, distinct_days
from tillwise.models.store_forecast.settings import OFF, DataSettings
from tillwise.preprocessing.attributes import folded

MOST_MARKED = 0.8  # a column that marks more of the sales than this says when there was stock

_OUT = r"stock(ed)?outs?|outofstock|oos|soldout|是?否?(缺货|断货|售罄)|ausverkauft|rupture(destock)?|agotado"
_HEADER = re.compile(rf"(is|was|had)?({_OUT})(flag|flg|ind|indicator|share)?")
_YES = re.compile("|".join([*YES.to_pylist(), _OUT, "x|j|out|empty"]))
_NO = re.compile("|".join([*NO.to_pylist(), "instock|available|ok|none|有货"]))
_FORMAT = "Write yes or no, or the share of the period without stock, from 0 to 1."


@dataclass(frozen=True)
class StockoutColumn:
    """A row is marked yes if it ran out at some time, or with the share of its time that had no stock."""

    name: str | None = None
    days: int = 1  # how many dates a period has rows on

    @classmethod
    def fit(cls, sales: pd.DataFrame, calendar: Calendar, settings: DataSettings, remarks: Remarks) -> Self:
        """Take the column that is named, or else one whose header and values leave no doubt."""
        named, planned = settings.stockout_column, settings.known_ahead or []
        further = sales.columns.difference(CORE, sort=False)
        if named == OFF:
            return cls()
        if named:
            require_columns("stockout_column", [named], "sales", further)
            if named in planned:
                raise InputError(f"'{named}' marks stock-outs, so it cannot be in known_ahead too.")
        plain = (name for name in further if _HEADER.fullmatch(_letters(name)) and name not in planned)
        if (name := named or next(plain, None)) is None:
            return cls()
        sales = sales[["date", "units", name]].dropna(subset="units")
        try:
            marks = _marks(sales[name])
            if (marked := (marks[sales["units"] > 0] == 1).mean()) > MOST_MARKED:
                raise InputError(
                    f"Column '{name}' of sales marks {marked:.0%} of the rows that sold as stock-outs, which "
                    "leaves too few to show demand. If it says when there was stock, reverse it."
                )
        except InputError as error:
            if named:
                raise
            remarks.note(f"{error} Until then it is not read as stock-outs.")
            return cls()
        remarks.note(
            f"Column '{name}' of sales marks stock-outs, in {(marks > 0).mean():.1%} of rows. Their units "
            "are a lower bound on demand, which is estimated for training and for the test."
            + ("" if named else f" Set stockout_column={OFF} if it means something else.")
        )
        per_period = np.unique(calendar.periods(distinct_days(sales["date"])), return_counts=True)[1]
        return cls(name, round(np.median(per_period)) if calendar.summed else 1)

    @property
    def names(self) -> list[str]:
        return [self.name] if self.name else []

    def pool(self, sales: pd.DataFrame, key: np.ndarray) -> Arrays:
        """Give each key's `share` of time that stock-outs touched, and the units `sold` in that time."""
        if self.name is None:
            return {}
        marks = _marks(sales.reindex(columns=self.names)[self.name])
        rows = pd.DataFrame({"share": marks, "sold": sales["units"]})
        day = sales["date"].dt.normalize() if self.days > 1 else key
        days = rows.groupby([key, day]).agg({"share": "max", "sold": "sum"}).clip(lower=0)
        days["all"], days["sold"] = days["sold"], days["sold"] * (days["share"] == 1)
        periods = days.groupby(level=0).sum()
        share = (periods["share"] / self.days).clip(upper=1)
        sold = periods["sold"].where(share < 1, periods["all"])
        return {"share": share.to_numpy(np.float32), "sold": sold.to_numpy(np.float32)}

    def recalled(self, given: pd.DataFrame, kept: pd.DataFrame) -> pd.DataFrame:
        """Give rows that lack the column the marks that the same days had in the `kept` rows."""
        if self.name is None or self.name in given or kept.empty:
            return given
        marked = kept.loc[_marks(kept[self.name]) > 0, [*CORE[:3], self.name]].drop_duplicates(CORE[:3])
        return given.join(marked.set_index(CORE[:3]), on=CORE[:3])


def _marks(values: pd.Series) -> np.ndarray:
    """Read cells as numbers from 0 to 1. A blank is 0."""
    position, cells = pd.factorize(values)  # a blank is at -1
    marks = np.array([*map(_mark, cells), 0.0])
    if len(wrong := np.flatnonzero(~((marks >= 0) & (marks <= 1)))):
        cell = cells[wrong[0]]
        shown = f"{cell:g}" if isinstance(cell, float) else cell
        raise InputError(
            f"Column '{values.name}' of sales has '{shown}', which marks no stock-out. {_FORMAT}"
        )
    return marks[position]


def _mark(cell: object) -> float:
    text = folded(cell).strip()
    if number := re.fullmatch(r"(-?\d*[.,]?\d+(?:e-\d+)?) ?(%?)", text):
        return float(number[1].replace(",", ".")) / (100 if number[2] else 1)
    return 1.0 if _YES.fullmatch(_letters(text)) else 0.0 if _NO.fullmatch(_letters(text)) else np.nan


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", folded(text))
