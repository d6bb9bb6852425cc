"""Turns raw attributes, Taobao's credit grades among them, into the features that the kernel measures."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import limit_columns
from tillwise.errors import InputError
from tillwise.models.listing_sales.leaks import Leaks, find_leaks
from tillwise.models.listing_sales.settings import DataSettings
from tillwise.models.listing_sales.spec import NOT_ATTRIBUTES
from tillwise.preprocessing.attributes import folded, sort_attributes
from tillwise.preprocessing.scaling import Scaler

MOST_ATTRIBUTES = 500
_NUMBER = (float, int, np.number, np.bool_)

UNKNOWN_CREDIT = "其他"
_NUMERALS = {
    numeral: rank for numerals in ("12345", "一二三四五") for rank, numeral in enumerate(numerals, 1)
}
_NUMERALS["两"] = 2
_TIERS = {"心": 0, "红心": 0, "钻": 1, "钻石": 1, "蓝钻": 1, "蓝冠": 2, "皇冠": 2, "金冠": 3, "金皇冠": 3}
_GRADE = re.compile(f"([{''.join(_NUMERALS)}])[颗个]?({'|'.join(_TIERS)})")
_TMALL_RANK = 21
_SIMPLIFIED = str.maketrans("鑽藍貓紅兩顆個", "钻蓝猫红两颗个")


@dataclass(frozen=True)
class Attribute:
    """A column that is learned from, and how its cells are read."""

    name: str
    kind: Literal["number", "credit", "ordered", "category"]
    ranks: dict[str, int] | None = None  # of an ordered attribute's labels

    def read(self, value: Any) -> float:
        """Read a cell as its number, rank or category code, and NaN where it is blank or has no rank."""
        if value is None or value is pd.NA or value != value or value == "":
            return math.nan
        if self.kind == "number":
            if isinstance(value, _NUMBER) and math.isfinite(value):
                return float(value)
            raise not_a_number(self.name, value)
        text = label(value)
        if self.ranks:
            return self.ranks.get(text, math.nan)
        return _credit_rank(text) if self.kind == "credit" else _category_code(text)

    def read_column(self, values: pd.Series) -> np.ndarray:
        if self.kind == "number" and values.dtype.kind in "biuf" and not np.isinf(values).any():
            return values.to_numpy(float, na_value=np.nan)
        position, distinct = values.factorize()
        return np.array([*map(self.read, distinct), np.nan])[position]  # a blank's position is −1


@dataclass(frozen=True)
class Encoder:
    """Makes features: the scaled numbers and ranks, then flags for blanks, then category codes.

    A blank number or rank stands at the mean, and a blank category is a level of its own.
    """

    attributes: list[Attribute]  # categories last
    centre: np.ndarray  # of each attribute that is not a category
    spread: np.ndarray
    flagged: np.ndarray  # the positions of those that had blanks in the rows fitted
    notes: list[str]

    @classmethod
    def fit(cls, warmup: pd.DataFrame, settings: DataSettings) -> Self:
        attributes, notes = choose_attributes(warmup, settings, "the warm-up")
        scaled = [attribute for attribute in attributes if attribute.kind != "category"]
        values = read(scaled, warmup)
        scaler, flagged = Scaler.fit(values, _log_units(scaled)), np.flatnonzero(np.isnan(values).any(axis=0))
        return cls(attributes, np.asarray(scaler.centre), np.asarray(scaler.spread), flagged, notes)

    @property
    def numbers(self) -> int:
        """How many leading features are numbers."""
        return len(self.centre) + len(self.flagged)

    @property
    def sources(self) -> list[str]:
        """The column behind each feature."""
        names = [attribute.name for attribute in self.attributes]
        scaled = len(self.centre)
        return [*names[:scaled], *(names[position] for position in self.flagged), *names[scaled:]]

    def encode(self, rows: pd.DataFrame) -> np.ndarray:
        return self._features(read(self.attributes, rows))

    def encode_one(self, row: Mapping[str, Any]) -> np.ndarray:
        values = [attribute.read(row.get(attribute.name)) for attribute in self.attributes]
        return self._features(np.array([values]))[0]

    def decode(self, x: np.ndarray) -> pd.DataFrame:
        """Give the attributes behind these features: numbers and ranks, and categories by their codes."""
        scaled, names = x[:, : len(self.centre)], [attribute.name for attribute in self.attributes]
        values = np.where(scaled == 0, np.nan, self._scaler.inverse_transform(scaled).round(6))
        numbers = pd.DataFrame(values, columns=names[: len(self.centre)])
        return numbers.join(pd.DataFrame(x[:, self.numbers :], columns=names[len(self.centre) :]).astype(str))

    @cached_property
    def _scaler(self) -> Scaler:
        return Scaler(_log_units(self.attributes[: len(self.centre)]), self.centre, self.spread)

    def _features(self, values: np.ndarray) -> np.ndarray:
        scaled, codes = self._scaler.transform(values[:, : len(self.centre)]), values[:, len(self.centre) :]
        features = np.concatenate([scaled, np.isnan(scaled[:, self.flagged]), codes], axis=1)
        features[np.isnan(features)] = 0
        return features


def read(attributes: list[Attribute], rows: pd.DataFrame) -> np.ndarray:
    """Read a column for each attribute. One that `rows` lacks is blank."""
    values = np.full((len(rows), len(attributes)), np.nan)
    for position, attribute in enumerate(attributes):
        if attribute.name in rows:
            values[:, position] = attribute.read_column(rows[attribute.name])
    return values


def leaks_among(rows: pd.DataFrame, sales: np.ndarray, settings: DataSettings) -> Leaks:
    """Find the attributes of raw rows that give sales away, the trusted ones too."""
    attributes = rows.drop(columns=list(NOT_ATTRIBUTES), errors="ignore")
    _limit_attributes(attributes.columns.difference(settings.ignore))
    found = sort_attributes(attributes)
    attributes = attributes[found.numbers + found.categories]
    leaks = find_leaks(attributes, sales, settings.ignore)
    # A column that is filled in only from some point on hides among the rows before it.
    varying = {
        name: len(rows) - int((values.factorize()[0] != values[:1].factorize()[0]).argmax())
        for name, values in attributes.items()
    }
    tails = {name: 2 ** int(math.log2(count)) for name, count in varying.items() if count < 0.9 * len(rows)}
    for tail in sorted(set(tails.values())):
        late = find_leaks(attributes[-tail:], sales[-tail:], settings.ignore)
        leaks = {name: how for name, how in late.items() if tails.get(name) == tail} | leaks
    return leaks


def not_a_number(column: str, value: Any) -> InputError:
    return InputError(f"Column '{column}' needs a finite number or an empty cell, but holds '{value}'.")


def _log_units(attributes: list[Attribute]) -> np.ndarray:
    """Have `Scaler` log the numbers, and leave the ranks."""
    return np.array([attribute.kind == "number" for attribute in attributes], dtype=float)


def choose_attributes(
    rows: pd.DataFrame, settings: DataSettings, table: str = "listings"
) -> tuple[list[Attribute], list[str]]:
    """Give the columns that can be learned from, and a note on each of the others."""
    rows = rows.drop(columns=[*NOT_ATTRIBUTES, *settings.ignore], errors="ignore")
    _limit_attributes(rows.columns)
    ordered = [
        Attribute(name, "ordered", _declared_ranks(name, settings.levels[name]))
        if name in settings.levels
        else Attribute(name, "credit")
        for name in rows
        if name in settings.levels or _holds_credit_grades(rows[name])
    ]
    # Sorted by their ranks, so that one without two different ranks is dropped like any constant.
    ranked = rows.assign(**{each.name: each.read_column(rows[each.name]) for each in ordered})
    found = sort_attributes(ranked)
    by_name = {each.name: each for each in ordered}
    attributes = [by_name.get(name, Attribute(name, "number")) for name in found.numbers]
    return attributes + [Attribute(name, "category") for name in found.categories], found.notes(table)


def _limit_attributes(columns: pd.Index) -> None:
    limit_columns("listings", len(columns), MOST_ATTRIBUTES, "attribute columns", "Name some in ignore.")


def label(value: Any) -> str:
    """Give one spelling whatever the case, spacing, width or final stop, and for 38 as text or a number."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return folded("".join(str(value).split()))


def _category_code(text: str) -> float:
    """Hash a label to a code that needs no list of levels. A float holds its 48 bits exactly."""
    return float(int.from_bytes(blake2b(text.encode(), digest_size=6).digest()))


def _credit_rank(text: str) -> float:
    """Give 1 to 20 from one heart to five gold crowns, 21 for Tmall, and NaN for anything else."""
    text = text.translate(_SIMPLIFIED)
    if grade := _GRADE.fullmatch(text):
        return 5 * _TIERS[grade[2]] + _NUMERALS[grade[1]]
    return _TMALL_RANK if text == "天猫" else math.nan


def _holds_credit_grades(values: pd.Series) -> bool:
    """Say whether most cells are grades. Tmall alone could as well be one of several marketplaces."""
    if values.dtype.kind != "O":
        return False
    counts = values.value_counts().rename(label).drop(UNKNOWN_CREDIT, errors="ignore")
    ranks = pd.Series([_credit_rank(text) for text in counts.index], counts.index, dtype=float)
    return bool((ranks < _TMALL_RANK).any() and counts[ranks.notna().to_numpy()].sum() >= 0.8 * counts.sum())


def _declared_ranks(column: str, levels: Sequence[str]) -> dict[str, int]:
    ranks = {label(level): rank for rank, level in enumerate(levels, 1)}
    if len(ranks) < max(2, len(levels)):
        raise InputError(f"levels of '{column}' must list at least two values, each once, lowest first.")
    return ranks
