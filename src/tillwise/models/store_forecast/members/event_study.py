"""Measures what each event did to a country's total demand, against the periods around it.

    log(units / usual) = a random walk + the calendar's waves + the events' terms · effects + noise

Most terms do nothing and a few do much, so each has a variance of its own (MacKay's evidence procedure).
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import sparse

from tillwise.models.store_forecast.events import ANY_HOLIDAY, DAY, Term, event_terms
from tillwise.models.store_forecast.members.drift import whiten
from tillwise.models.store_forecast.periods import MONDAY, Calendar

WALKS = (0.01, 0.06, 0.3)  # the variance that the level gains in a period, over that of the noise
ROUNDS = 12
WAVE = 0.1  # the expected size of one
# An export does not say whether a week's label is its first day or its last. These are the log odds of the
# last, by weekday from Monday, which is always the first.
ENDING_ODDS = (-np.inf, 0, 0, 0, 8, 8, 3)
PRIOR_COUNT = 1.0  # how firmly a term's variance is held to the typical one
LEAST_NOISE = 0.01
OUTLIER = 3.0  # in standard deviations
FLOOR = 0.01  # of the usual, added to both sides so that a closure has a logarithm
QUIET = 0.1  # of the mean: a period that usually sells less, as a closed Sunday does, shows nothing


@dataclass(frozen=True)
class EventStudy:
    terms: list[Term]
    design: np.ndarray  # [region, term, period]
    widths: list[int]  # of each term's window, in periods
    effects: np.ndarray  # on log demand
    ending: bool  # whether a week's label is its last day
    evidence: float  # the log marginal likelihood

    @classmethod
    def fit(
        cls,
        codes: list[str],
        by_region: sparse.csr_array,
        units: np.ndarray,
        usual: np.ndarray,
        calendar: Calendar,
        periods: np.ndarray,
    ) -> Self:
        """Fit the regions with these `codes` together. `usual` is zero where `units` are unknown."""
        sold, due = by_region @ units, by_region @ usual
        known = due > QUIET * due.mean(axis=1, keepdims=True)
        floor = FLOOR * due + units[units > 0].min() / 2
        logs = np.log((sold + floor) / (due + floor)) * known
        # Regions share most of their surprises, so together they count as one series.
        weight = due.sum(axis=1) / due.sum().clip(1e-9)
        waves = calendar.features(periods, annual=len(periods) >= calendar.seasonality.year).T
        odds = ENDING_ODDS[(calendar.anchor - MONDAY) % 7 if calendar.frequency == "weekly" else 0]
        candidates = []
        for ending, walk in product((False, True) if odds > -np.inf else (False,), WALKS):
            falling = [event_terms(code, calendar, periods, ending) for code in codes]
            terms = list(dict.fromkeys(term for each in falling for term in each))
            design = np.array([design_of(each, terms, len(periods)) for each in falling])
            columns = np.hstack([design, np.broadcast_to(waves, (len(codes), *waves.shape)), logs[:, None]])
            rows = whiten(columns.transpose(2, 0, 1).astype(float), known.T, walk)[known.T]
            effects, evidence = _solve(rows, np.broadcast_to(weight, known.T.shape)[known.T], terms)
            innovation = 1 + (walk + np.sqrt(walk**2 + 4 * walk)) / 2
            evidence -= weight @ known.sum(axis=1) * np.log(innovation) / 2
            evidence += odds if ending else 0
            widths = [term.periods(calendar) for term in terms]
            candidates.append(cls(terms, design, widths, effects.astype(np.float32), ending, evidence))
        return max(candidates, key=lambda each: each.evidence)


def design_of(falling: dict[Term, np.ndarray], terms: list[Term], length: int) -> np.ndarray:
    """Lay out some terms as [term, period]. One that does not fall in these periods is zero."""
    design = np.zeros((len(terms), length), np.float32)
    for row, term in enumerate(terms):
        design[row] = falling.get(term, 0)
    return design


def _first_size(term: Term) -> float:
    """Of terms that have always fallen together, the one that starts widest takes the effect."""
    return (2 if term.event == ANY_HOLIDAY else 1) * (1 if term.window == DAY else 0.5)


def _solve(rows: np.ndarray, weight: np.ndarray, terms: list[Term]) -> tuple[np.ndarray, float]:
    """Regress the last column on the terms and the waves. Give the terms' slopes, and the log evidence."""
    x, y, count, events = rows[:, :-1], rows[:, -1], weight.sum(), len(terms)
    gram = (x.T * weight) @ x
    variance = np.append([_first_size(term) for term in terms], [WAVE] * (len(gram) - events)) ** 2
    typical, noise = WAVE**2, (weight @ y**2 + LEAST_NOISE**2) / (count + 1) / 4
    for _ in range(ROUNDS):
        precision = gram / noise + np.diag(1 / variance)
        covariance = np.linalg.inv(precision)
        slopes = covariance @ (x.T @ (weight * y)) / noise
        errors, measured = y - x @ slopes, 1 - covariance.diagonal() / variance
        misfit = weight @ errors**2 / noise + slopes**2 @ (1 / variance) + count * np.log(noise)
        evidence = -(misfit + np.linalg.slogdet(precision)[1] + np.log(variance).sum()) / 2
        # A strike or a storm would otherwise pass for noise that every period has.
        errors = errors.clip(-OUTLIER * np.sqrt(noise), OUTLIER * np.sqrt(noise))
        noise = (weight @ errors**2) / max(count - measured.sum(), 1) + LEAST_NOISE**2
        squares, measured = slopes[:events] ** 2, measured[:events]
        typical = (squares @ (typical / variance[:events]) + 1e-9) / (measured.sum() + PRIOR_COUNT)
        variance[:events] = (squares + PRIOR_COUNT * typical) / (measured + PRIOR_COUNT)
    return slopes[:events], float(evidence)
