"""Which way each column moves the predictions, by partial dependence: set it to one value in every row."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tillwise.models.listing_sales.encoder import Attribute
from tillwise.models.listing_sales.learner import Learner
from tillwise.report.blocks import show

_PROBES = 200
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_LEVELS = 8  # the commonest of a category
_SLIGHT = 0.03  # in log sales


class Driver(NamedTuple):
    column: str
    direction: str
    start: str  # a value of the column
    end: str
    change: float  # in 1 + sales from one to the other, as a share


def driver(learner: Learner, rows: pd.DataFrame, attribute: Attribute, seed: int) -> Driver:
    """Compare a number's low and high values, or a category's weakest and strongest common levels."""
    name, values = attribute.name, _values(attribute, rows[attribute.name])
    if len(values) < 2:
        return Driver(name, "only whether it is blank", "", "", np.nan)
    probes = rows.sample(min(len(rows), _PROBES), random_state=seed)
    logs = np.array(
        [learner.predict_logs(learner.encoder.encode(probes.assign(**{name: v}))).mean() for v in values]
    )
    start, end = (logs.argmin(), logs.argmax()) if attribute.kind == "category" else (0, -1)
    direction = "differs by level" if attribute.kind == "category" else _shape(logs)
    if np.ptp(logs) < _SLIGHT:
        direction = "hardly any"
    return Driver(name, direction, show(values[start]), show(values[end]), np.expm1(logs[end] - logs[start]))


def _values(attribute: Attribute, cells: pd.Series) -> list[object]:
    """Choose cells to try: the commonest labels, or else rising values."""
    read = pd.Series(attribute.read_column(cells), cells.index).dropna()
    if read.empty:
        return []
    if attribute.kind == "category":
        chosen = read.value_counts().index[:_LEVELS].to_numpy()
    else:
        chosen = np.unique(np.quantile(read, _QUANTILES, method="nearest"))
        chosen = chosen if len(chosen) > 1 else np.unique([read.min(), read.max()])
    return cells[[read.eq(value).idxmax() for value in chosen]].tolist()


def _shape(logs: np.ndarray) -> str:
    slack, ends = max(_SLIGHT, np.ptp(logs) / 4), logs[[0, -1]]
    if logs.max() > ends.max() + slack:
        return "sells most in between"
    if logs.min() < ends.min() - slack:
        return "sells least in between"
    return "higher sells more" if ends[1] > ends[0] else "higher sells less"
