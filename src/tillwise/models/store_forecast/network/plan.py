"""How the network reads the plan: against each series' usual values, and within the range that was seen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tillwise.models.store_forecast.members.history import History, known_mean, running_mean
from tillwise.models.store_forecast.network.habits import WEEK
from tillwise.models.store_forecast.panel import Panel
from tillwise.preprocessing.attributes import FIRST_LEVEL, id_codes

COMMON = 0.01  # any product may be planned as far as this share of all periods went
CREEP = 0.25  # a number drifts if half its mean squared move is below this share of its variance
FLEETING = 3 / 365  # in years: the half-life of a drifting number's usual value
CROSS = 2.0  # in swings: the most that the other products' changes count for


@dataclass(frozen=True)
class Plan:
    """What was learned of the planned numbers. A last axis holds the least and the greatest."""

    drifting: list[int]  # those that creep, as the temperature does, and so mostly tell the date
    numbers: np.ndarray  # [number, 2]
    changes: np.ndarray  # [product code, number, 2]

    @classmethod
    def learn(cls, history: History) -> Self:
        panel, encoding, known = history.panel, history.encoding, ~np.isnan(history.units)
        drifting = [index for index in range(panel.numbers.shape[2]) if _drifts(history, index)]
        changes = _changes(history, drifting)[:, : history.length]

        def extremes(values: np.ndarray, axis: int | tuple[int, int]) -> np.ndarray:
            return np.stack(
                [x(values, axis, initial=0, where=known[..., None]) for x in (np.min, np.max)], -1
            )

        reach = np.zeros((FIRST_LEVEL + len(encoding.products), changes.shape[2], 2), np.float32)
        if known.any() and reach.size:
            reach[:] = np.quantile(changes[known], [COMMON, 1 - COMMON], axis=0).T
        codes, own = id_codes(panel.keys["product_id"], encoding.products), extremes(changes, 1)
        np.minimum.at(reach[..., 0], codes, own[..., 0])
        np.maximum.at(reach[..., 1], codes, own[..., 1])
        numbers = extremes(panel.numbers[:, : history.length], (0, 1))
        numbers[drifting] = 0
        return cls(drifting, numbers, reach)

    def read(self, panel: Panel, history: History) -> Panel:
        """Rewrite the plan of the history's panel. Nothing is known of effects beyond the range seen."""
        reach = self.changes[id_codes(panel.keys["product_id"], history.encoding.products), None]
        cross_changes = CROSS * np.tanh(panel.cross_changes / CROSS)
        cross_changes[..., self.drifting] = 0
        return replace(
            panel,
            numbers=panel.numbers.clip(*self.numbers.T),
            changes=_changes(history, self.drifting).clip(reach[..., 0], reach[..., 1]),
            cross_changes=cross_changes,
        )


def _drifts(history: History, index: int) -> bool:
    """Tell whether a number's moves, from one week or month to the next, are small against its spread."""
    lag = WEEK if history.encoding.calendar.frequency == "daily" else 1
    values = np.where(np.isnan(history.units), np.nan, history.panel.numbers[:, : history.length, index])
    steps, spread = values[:, lag:] - values[:, :-lag], values - known_mean(values)[:, None]
    return bool(known_mean(steps[steps != 0] ** 2) / 2 < CREEP * known_mean(spread.ravel() ** 2))


def _changes(history: History, drifting: list[int]) -> np.ndarray:
    """Measure each number from its running mean over the periods that could sell, in swings.

    The panel's own changes are from a running median, which a promotion in every other week flips back and
    forth. Of a drifting number only the short-lived part is kept.
    """
    seasonality, numbers = (
        history.encoding.calendar.seasonality,
        history.panel.numbers[:, : len(history.periods)],
    )
    counted = np.hstack([~np.isnan(history.units), ~history.shut[:, history.length :]])
    changes = np.empty_like(numbers)
    for index, number in enumerate(history.encoding.covariates.numbers):
        half_life = FLEETING * seasonality.year if index in drifting else seasonality.memory
        usual = running_mean(np.where(counted, numbers[..., index], np.nan), half_life)
        changes[..., index] = number.change(numbers[..., index], usual)
    return changes
