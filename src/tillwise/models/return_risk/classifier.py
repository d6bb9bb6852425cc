"""The line classifier: log odds are an intercept, a linear part and trees, shared among reason codes."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

from tillwise.models.return_risk._kernels import NODE, add_tree_effects
from tillwise.preprocessing.scaling import Each, Scaler

MOST_SPREADS = 4.0  # the linear part is not extrapolated further from the mean
NOTHING_STANDS_OUT = "Nothing that is known sets this line apart"


@dataclass(frozen=True)
class ReasonCode:
    """A group of features that is reported as one reason. The first chooses which fact is stated."""

    features: dict[str, np.ndarray]
    low: str
    high: str
    blank: str = ""
    threshold: float | None = None  # between low and high; by default the mean in training
    monotonic: bool = False  # more of these features can only mean more risk

    def phrases(self) -> list[str]:
        """Word low, high and blank, each lowering and then raising the risk. Some are empty: never said."""
        said = [
            f"{fact} ({direction} the risk)" if fact else ""
            for fact in (self.low, self.high, self.blank)
            for direction in ("lowers", "raises")
        ]
        if self.monotonic:  # its other features outweigh the first, whose fact would mislead
            said[1] = said[2] = ""
        return said


def features_of(reason_codes: list[ReasonCode]) -> dict[str, np.ndarray]:
    return {name: values for reason in reason_codes for name, values in reason.features.items()}


def linear_scaler(mean: Each, spread: Each) -> Scaler:
    """Make the scaler of the linear part's features, for which a blank is the mean."""
    return Scaler(unit=0.0, centre=mean, spread=spread, limit=MOST_SPREADS, fill=0.0)


@dataclass(frozen=True)
class Classifier:
    """A logistic regression blended with boosted trees, as plain arrays."""

    intercept: float
    linear: pd.DataFrame  # feature, mean, spread and slope, in the order in which the trees number them
    forest: np.ndarray
    # In training, of the features that are log odds already. What lies beyond is added as it is.
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    ceiling: float = 1.0  # undoes the lower weight that training gave to lines that were never shipped

    @classmethod
    def constant(cls, intercept: float) -> Self:
        linear = pd.DataFrame({"feature": pd.Series(dtype="str"), "mean": [], "spread": [], "slope": []})
        return cls(intercept, linear, np.zeros((0, 2), NODE))

    @property
    def means(self) -> dict[str, float]:
        return dict(zip(self.linear["feature"].tolist(), self.linear["mean"].tolist(), strict=True))

    def effects(self, reason_codes: list[ReasonCode]) -> np.ndarray:
        """Compute what each reason code adds to each line's log odds."""
        where = {
            name: (place, values)
            for place, reason in enumerate(reason_codes)
            for name, values in reason.features.items()
        }
        count = len(next(iter(where.values()))[1])
        features, reason_of = np.empty((len(self.linear), count)), np.empty(len(self.linear), np.uint32)
        by_reason = np.zeros((len(reason_codes), count))
        for row, (name, mean, spread, slope) in enumerate(self.linear.to_numpy().tolist()):
            reason_of[row], features[row] = where[name]
            by_reason[reason_of[row]] += slope * linear_scaler(mean, spread).transform(features[row])
            if name in self.ranges:
                by_reason[reason_of[row]] += features[row] - features[row].clip(*self.ranges[name])
        effects = np.ascontiguousarray(by_reason.T)
        add_tree_effects(self.forest, features, reason_of, effects)
        return effects

    def probabilities(self, effects: np.ndarray) -> np.ndarray:
        return self.ceiling * expit(self.intercept + effects.sum(axis=1))

    def chances(self, features: dict[str, np.ndarray]) -> np.ndarray:
        """Give the probabilities alone, where no reasons are wanted."""
        return self.probabilities(self.effects([ReasonCode(features, "", "")]))


def top_reasons(
    reason_codes: list[ReasonCode], effects: np.ndarray, means: dict[str, float], count: int
) -> list[pd.api.extensions.ExtensionArray]:
    """Phrase each line's `count` largest effects, largest first."""
    phrases = [phrase for reason in reason_codes for phrase in reason.phrases()]
    phrase_of = np.empty(effects.shape[::-1], np.int16)
    for place, reason in enumerate(reason_codes):
        name, values = next(iter(reason.features.items()))
        threshold = means.get(name, 0.0) if reason.threshold is None else reason.threshold
        phrase_of[place] = 6 * place + 2 * np.where(np.isnan(values), 2, values > threshold)
    phrase_of = phrase_of.T + (effects > 0)

    sizes, line = np.abs(effects) * (np.array(phrases) != "")[phrase_of], np.arange(len(effects))
    words, chosen = pd.array([*phrases, NOTHING_STANDS_OUT], dtype="str"), []
    for rank in range(count):
        largest = sizes.argmax(axis=1)
        places = np.where(sizes[line, largest] > 0, phrase_of[line, largest], -1 if rank else len(phrases))
        chosen.append(words.take(places, allow_fill=True))
        sizes[line, largest] = 0
    return chosen
