"""The heterogeneity study of Chen and Zhao (2023), section 4.3: the traits varied, and the findings."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from tillwise.models.noise import margin
from tillwise.models.slate_policy.simulation.world import World

GRID = {
    "rationality": (0.2, 0.5, 0.8),
    "enjoyment": (0.2, 0.5, 0.8),
    "interest_threshold": (0.2, 0.5, 0.8),
    "satisfaction_threshold": (0.5, 0.7, 0.9),
}
HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "too close to call"
# Each shape lists (smaller, larger) pairs among a trait's low, middle and high values.
RISES, FALLS, PEAKS = ((0, 1), (1, 2)), ((1, 0), (2, 1)), ((0, 1), (2, 1))
LEAST_WHEN_LOW, LEAST_WHEN_HIGH = ((0, 1), (0, 2)), ((2, 0), (2, 1))


class Finding(NamedTuple):
    """A claim of the paper about how one measure moves with one trait."""

    section: str
    trait: str
    measure: str
    shape: tuple[tuple[int, int], tuple[int, int]]
    claim: str


_CLAIMS = {
    ("4.3.1", "rationality"): [
        ("profit", LEAST_WHEN_HIGH, "The most rational consumers bring the least profit"),
        ("satisfaction", LEAST_WHEN_HIGH, "The most rational are the least satisfied"),
        ("click_rate", LEAST_WHEN_LOW, "The least rational click least"),
    ],
    ("4.3.2", "enjoyment"): [
        ("episode_length", RISES, "More enjoyment makes visits longer"),
        ("profit", LEAST_WHEN_LOW, "Those who enjoy browsing least bring the least profit"),
        ("satisfaction", LEAST_WHEN_LOW, "Those who enjoy it least are the least satisfied"),
        ("click_rate", PEAKS, "The click rate is highest at middling enjoyment"),
    ],
    ("4.3.3", "interest_threshold"): [
        ("profit", FALLS, "A lower interest threshold brings more profit"),
        ("satisfaction", FALLS, "A lower interest threshold brings more satisfaction"),
        ("click_rate", FALLS, "A lower interest threshold raises the click rate"),
        ("episode_length", FALLS, "A lower interest threshold makes visits longer"),
    ],
    ("4.3.4", "satisfaction_threshold"): [
        ("profit", LEAST_WHEN_HIGH, "Those hardest to satisfy bring the least profit"),
        ("satisfaction", LEAST_WHEN_LOW, "Those quickest to add to cart gather the least satisfaction"),
        ("click_rate", LEAST_WHEN_LOW, "Those quickest to add to cart click least"),
    ],
}
FINDINGS = [Finding._make(about + claim) for about, claims in _CLAIMS.items() for claim in claims]


def vary_traits(world: World, measure: Callable[[World], dict[str, float]]) -> pd.DataFrame:
    """Give every consumer each value of `GRID` in turn, and return a row of measures for each."""
    rows, measured = [], {}
    for trait, values in GRID.items():
        for value in values:
            population = world.population.with_trait(trait, value)
            if (kind := population.traits.tobytes()) not in measured:  # middle values are often the default
                measured[kind] = measure(replace(world, population=population))
            rows.append({"trait": trait, "value": value, **measured[kind]})
    return pd.DataFrame(rows)


def by_seed(study: pd.DataFrame, trait: str, measure: str) -> pd.DataFrame:
    """Pivot a measure to a row for each seed and a column for each value of the trait, rising."""
    return study[study["trait"] == trait].pivot(index="seed", columns="value", values=measure)


def verdict(finding: Finding, study: pd.DataFrame) -> str:
    """Judge a finding: each gap must clear its 95% interval over the seeds. With one, its sign decides."""
    results = by_seed(study, finding.trait, finding.measure)
    gaps = [results.iloc[:, larger] - results.iloc[:, smaller] for smaller, larger in finding.shape]
    intervals = [(gap.mean(), margin(gap)) for gap in gaps]
    if any(mean + half <= 0 for mean, half in intervals):
        return FAILS
    return HOLDS if all(mean > half for mean, half in intervals) else UNCLEAR
