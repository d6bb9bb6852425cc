"""A logistic mixed model: the log odds of a return are a sum of effects, each drawn towards zero.

A customer, a product, a size and a customer's own record with that size each have one. Unlike separate return
rates, they do not blame a product for its buyers. The fit is by penalised likelihood, a factor at a time.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tillwise.models.return_risk._kernels import step_effects
from tillwise.models.return_risk.basket import basket_features
from tillwise.models.return_risk.delay import kept_weight, overall_rate
from tillwise.models.return_risk.history import PairIndex, take
from tillwise.models.return_risk.line_attributes import PREFIX, LineAttributes, spelled
from tillwise.models.return_risk.updates import Updates

Factor = tuple[str, ...]  # one column, or two
CUSTOMER, PRODUCT = "customer_id", "product_id"
FAMILY = "family"  # codes that differ only in their last character, as a style's variants often do
MOST_CROSSED = 12  # factors that pair an attribute with the customer or the product
SLOPE_PENALTY = 25.0
# One over the variance of a factor's effects. Estimating them gave worse test scores in both real shops.
PENALTIES: dict[Factor, float] = {(CUSTOMER,): 1.3, (PRODUCT,): 3.5, (FAMILY,): 8.0}
CROSSED_CUSTOMER_PENALTY, BASKET_PENALTY, OTHER_PENALTY = 10.0, 1.5, 30.0


def feature_name(*factor: str) -> str:
    return "effect:" + "×".join(factor)


def _factorized(lines: pd.DataFrame, columns: set[str]) -> dict[str, tuple[np.ndarray, pd.Index]]:
    """Give each line's place among the distinct values of each column, and those values as text."""
    found = {name: pd.factorize(lines[name]) for name in columns - {FAMILY}}
    if FAMILY in columns:
        code, products = found[PRODUCT]
        family, stems = pd.factorize(np.array([each[:-1] for each in products.tolist()], object))
        found[FAMILY] = take(family, code, -1).astype(int), pd.Index(stems, dtype="str")
    return {
        name: (code, pd.Index(spelled(values), dtype="str") if values.dtype.kind == "f" else values)
        for name, (code, values) in found.items()
    }


def _keys(codes: dict[str, np.ndarray], factor: Factor) -> np.ndarray:
    """Give each line's level of a factor as an integer, which is negative where it has none."""
    return PairIndex.key(*(codes[name] for name in factor)) if len(factor) > 1 else codes[factor[0]]


@dataclass(frozen=True)
class Effects:
    """The fitted model. A version of format 1 has one with no factors."""

    levels: pd.DataFrame  # column and value; a value's code is its place among its column's
    table: pd.DataFrame  # factor, key, effect and information, sorted by the first two
    factors: list[Factor] = field(default_factory=list)
    penalties: list[float] = field(default_factory=list)  # of the factors, and last of a basket's own effect
    slopes: dict[str, tuple[float, float]] = field(default_factory=dict)  # basket feature -> mean and slope
    intercept: float = 0.0

    @classmethod
    def none(cls) -> Self:
        levels = pd.DataFrame({"column": [], "value": []}, dtype="str")
        table = pd.DataFrame({"factor": [], "key": [], "effect": [], "information": []})
        return cls(levels, table)

    @property
    def coefficients(self) -> dict[str, float]:
        """The log odds, as a weight on each of the classifier's features."""
        slopes = {name: slope for name, (_, slope) in self.slopes.items()}
        return slopes | {feature_name(*factor): 1.0 for factor in self.factors}

    @cached_property
    def _values(self) -> dict[str, pd.Index]:
        columns = {name for factor in self.factors for name in factor}
        return {name: pd.Index(self.levels["value"][self.levels["column"] == name]) for name in columns}

    @cached_property
    def _by_factor(self) -> list[tuple[np.ndarray, ...]]:
        edges = self.table["factor"].searchsorted(np.arange(1, len(self.factors)))
        columns = (np.split(self.table[name].to_numpy(), edges) for name in ("key", "effect", "information"))
        return list(zip(*columns, strict=True))

    def features(
        self, lines: pd.DataFrame, attributes: LineAttributes, updates: Updates | None
    ) -> dict[str, np.ndarray]:
        """Look up each line's effect for each factor, which is 0 for a level that is new."""
        found = _factorized(updates.rows if updates else lines, set(self._values))
        codes = {
            n: take(self._values[n].get_indexer(values), code, -1).astype(int)
            for n, (code, values) in found.items()
        }
        looked_up = []
        for factor, (keys, stored, information) in zip(self.factors, self._by_factor, strict=False):
            wanted = _keys(codes, factor)
            place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
            place = np.where(keys[place] == wanted, place, -1) if len(keys) else place
            looked_up.append((take(stored, place, 0), take(information, place, 0)))
        if updates and self.factors:
            effects = self._updated(
                looked_up, {name: code for name, (code, _) in found.items()}, attributes, updates
            )
        else:
            effects = [effect for effect, _ in looked_up]
        return {feature_name(*factor): effect for factor, effect in zip(self.factors, effects, strict=True)}

    def _updated(
        self,
        looked_up: list[tuple[np.ndarray, np.ndarray]],
        codes: dict[str, np.ndarray],
        attributes: LineAttributes,
        updates: Updates,
    ) -> list[np.ndarray]:
        """Take a Newton step away from each line's own order, and a step towards the fresh history."""
        rows, entries = updates.rows, updates.entries
        shown = basket_features(rows, attributes)
        fixed = sum(slope * np.nan_to_num(shown[name] - mean) for name, (mean, slope) in self.slopes.items())
        chance = expit(self.intercept + fixed + sum(effect for effect, _ in looked_up))
        variance, basket = chance * (1 - chance), rows["basket"].to_numpy()
        # An order's lines come back together, so a large one says less than its size suggests.
        design_effect = 1 + np.bincount(basket, variance)[basket] / self.penalties[-1]
        weight = ~updates.own / design_effect[entries.row]
        amounts = {
            "residual": weight * (entries.returned - chance[entries.row] * entries.due),
            "information": weight * variance[entries.row] * entries.due,
            "expected": weight * chance[entries.row] * entries.due,
            "due": weight * entries.due,
            **{
                f"own_{name}": np.where(updates.own, rows[name].to_numpy()[entries.row], 0)
                for name in ("residual", "information")
            },
        }
        effects = []
        for factor, penalty, (effect, information) in zip(
            self.factors, self.penalties, looked_up, strict=False
        ):
            sums, count = updates.sums(_keys(codes, factor), amounts), updates.count
            left = np.maximum(information[:count] - sums["own_information"], 0)
            without_own = np.where(left > 1e-6, effect[:count] - sums["own_residual"] / (left + penalty), 0)
            usual = (sums["expected"] + 1e-6 * chance[:count]) / (sums["due"] + 1e-6)
            effects.append(without_own + _shift(sums["residual"], sums["information"], left + penalty, usual))
        return effects


class EffectsFitter:
    """Fits the effects on ever more of the same lines, each time from where the last fit ended."""

    def __init__(self, lines: pd.DataFrame, attributes: LineAttributes) -> None:
        columns = [PREFIX + name for name in attributes.levels]
        found = _factorized(lines, {CUSTOMER, PRODUCT, FAMILY, *columns})
        codes = {name: code for name, (code, _) in found.items()}
        self._levels = pd.concat(
            [pd.DataFrame({"column": name, "value": found[name][1]}, dtype="str") for name in sorted(found)],
            ignore_index=True,
        )
        crossed = [
            (who, name) for name in columns for who in (PRODUCT, CUSTOMER) if _varies(codes, who, name)
        ]
        self._factors: list[Factor] = [
            *((n,) for n in (*columns, FAMILY, PRODUCT, CUSTOMER)),
            *crossed[:MOST_CROSSED],
        ]
        # A basket and a week have effects too, which keep their luck out of the others and are then dropped.
        week = lines["ordered_at"].to_numpy().astype("M8[W]").astype(np.int64) + 2**20
        keys = [*(_keys(codes, factor) for factor in self._factors), week, lines["basket"].to_numpy()]
        self._groups, self._keys = zip(*(_dense(each) for each in keys), strict=True)
        self._penalties = [*map(_penalty, self._factors), OTHER_PENALTY, BASKET_PENALTY]
        self._effects = [np.zeros(len(each)) for each in self._keys]
        self._shown = pd.DataFrame(basket_features(lines, attributes))
        self._slopes = np.zeros(self._shown.shape[1])

    def fit(self, returned: np.ndarray, due: np.ndarray, sweeps: int) -> tuple[Effects, pd.DataFrame]:
        """Fit on the first lines, as many as have outcomes. Also give each one's residual and information."""
        count, shown = len(returned), self._shown.iloc[: len(returned)]
        mean, spread = shown.mean().fillna(0).to_numpy(), shown.std().fillna(0).to_numpy()
        design = np.nan_to_num(shown.to_numpy() - mean)
        groups = [each[:count] for each in self._groups]

        def summed(factors: slice) -> np.ndarray:
            pairs = zip(self._effects[factors], groups[factors], strict=True)
            return design @ self._slopes + sum(take(effects, group, 0) for effects, group in pairs)

        odds = np.exp(summed(slice(None)))
        odds *= np.exp(_intercept(odds, returned, due))
        with_one = np.column_stack([design, np.ones(count)])
        ridge = np.append(SLOPE_PENALTY * np.maximum(spread, 0.1) ** 2, 1e-3)
        for _ in range(sweeps):
            residual, information = _derivatives(odds, returned, due)
            gradient = with_one.T @ residual - ridge * np.append(self._slopes, 0)
            step = np.linalg.solve((with_one.T * information) @ with_one + np.diag(ridge), gradient)
            # Far from the fit, a full step overshoots.
            step /= max(1, np.abs(with_one @ step).max(initial=0) / 2)
            self._slopes, odds = self._slopes + step[:-1], odds * np.exp(with_one @ step)
            for group, effects, penalty in zip(groups, self._effects, self._penalties, strict=True):
                step_effects(group, returned, due, penalty, effects, odds)

        residual, information = _derivatives(odds, returned, due)
        tables = []
        for place, (keys, group, effects) in enumerate(
            zip(self._keys[:-2], groups, self._effects, strict=False)
        ):
            known = np.bincount(group + 1, information, len(keys) + 1)[1:]
            tables.append(
                pd.DataFrame({"factor": place, "key": keys, "effect": effects, "information": known})[
                    known > 0
                ]
            )
        fitted = Effects(
            self._levels,
            pd.concat(tables, ignore_index=True),
            self._factors,
            np.delete(self._penalties, -2).tolist(),
            dict(zip(shown.columns, zip(mean.tolist(), self._slopes.tolist(), strict=True), strict=True)),
            _intercept(np.exp(summed(slice(-2))), returned, due),
        )
        return fitted, pd.DataFrame({"residual": residual, "information": information})


def _shift(
    residual: np.ndarray, information: np.ndarray, prior: np.ndarray, chance: np.ndarray
) -> np.ndarray:
    """Move log odds as the counts of a beta prior of that precision would.

    This is Newton's step while it is small, and does not overshoot on forty returns out of forty.
    """
    step, least = residual / (prior + information), 0.5 * prior / (prior + information)
    return np.log(np.maximum(1 + step * (1 - chance), least) / np.maximum(1 - step * chance, least))


def _penalty(factor: Factor) -> float:
    return PENALTIES.get(factor, CROSSED_CUSTOMER_PENALTY if CUSTOMER in factor else OTHER_PENALTY)


def _dense(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the keys in order, with -1 for a negative one, and give the distinct keys."""
    distinct, group = np.unique(np.append(-1, np.maximum(keys, -1)), return_inverse=True)
    return group[1:] - 1, distinct[1:]


def _varies(codes: dict[str, np.ndarray], within: str, name: str) -> bool:
    """Tell whether an attribute differs among the lines of one customer, or product, more than by a slip."""
    pairs = np.unique(_keys(codes, (within, name)))
    pairs = pairs[pairs >= 0]
    return len(pairs) > 1.05 * len(np.unique(pairs >> 32))


def _derivatives(odds: np.ndarray, returned: np.ndarray, due: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    chance = odds / (1 + odds)
    weight = np.where(returned, 1, kept_weight(chance, due))
    return weight * (returned - chance), weight * chance * (1 - chance)


def _intercept(odds: np.ndarray, returned: np.ndarray, due: np.ndarray) -> float:
    """Find the shift of the log odds under which as many returns are due as have come."""
    if not len(odds):
        return 0.0
    shift = np.array([logit(overall_rate(returned, due)) - np.log(odds.mean())])
    odds, everyone = odds * np.exp(shift), np.zeros(len(odds), np.int64)
    for _ in range(4):
        step_effects(everyone, returned, due, 1e-3, shift, odds)
    return float(shift[0])
