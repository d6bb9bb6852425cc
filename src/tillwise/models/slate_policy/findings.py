"""The findings of the paper's sections 4.3.1 to 4.3.4, checked against the study."""

from typing import NamedTuple

import pandas as pd

from tillwise.models.slate_policy.simulation.episodes import margin

HOLDS, FAILS, UNCLEAR = "holds", "does not hold", "too close to call"
# Each shape lists (smaller, larger) pairs among a trait's low, middle and high values.
RISES, FALLS, PEAKS = ((0, 1), (1, 2)), ((1, 0), (2, 1)), ((0, 1), (2, 1))
LEAST_WHEN_LOW, LEAST_WHEN_HIGH = ((0, 1), (0, 2)), ((2, 0), (2, 1))


class Finding(NamedTuple):
    section: str
    trait: str
    measure: str
    shape: tuple[tuple[int, int], ...]
    claim: str


def _section(
    number: str, trait: str, *findings: tuple[str, tuple[tuple[int, int], ...], str]
) -> list[Finding]:
    return [Finding(number, trait, *finding) for finding in findings]


FINDINGS = [
    *_section(
        "4.3.1",
        "rationality",
        ("profit", LEAST_WHEN_HIGH, "The most rational consumers bring the least profit"),
        ("satisfaction", LEAST_WHEN_HIGH, "The most rational are the least satisfied"),
        ("click_rate", LEAST_WHEN_LOW, "The least rational click least"),
    ),
    *_section(
        "4.3.2",
        "enjoyment",
        ("episode_length", RISES, "More enjoyment makes visits longer"),
        ("profit", LEAST_WHEN_LOW, "Those who enjoy browsing least bring the least profit"),
        ("satisfaction", LEAST_WHEN_LOW, "Those who enjoy it least are the least satisfied"),
        ("click_rate", PEAKS, "The click rate is highest at middling enjoyment"),
    ),
    *_section(
        "4.3.3",
        "interest_threshold",
        ("profit", FALLS, "A lower interest threshold brings more profit"),
        ("satisfaction", FALLS, "A lower interest threshold brings more satisfaction"),
        ("click_rate", FALLS, "A lower interest threshold raises the click rate"),
        ("episode_length", FALLS, "A lower interest threshold makes visits longer"),
    ),
    *_section(
        "4.3.4",
        "satisfaction_threshold",
        ("profit", LEAST_WHEN_HIGH, "Those hardest to satisfy bring the least profit"),
        ("satisfaction", LEAST_WHEN_LOW, "Those quickest to add to cart gather the least satisfaction"),
        ("click_rate", LEAST_WHEN_LOW, "Those quickest to add to cart click least"),
    ),
]


def by_seed(study: pd.DataFrame, trait: str, measure: str) -> pd.DataFrame:
    """A row for each seed, and a column for each value of the trait, rising."""
    return study[study["trait"] == trait].pivot(index="seed", columns="value", values=measure)


def verdict(finding: Finding, study: pd.DataFrame) -> str:
    """Each gap must clear its 95% interval over the seeds. One seed has none, so its sign decides."""
    results = by_seed(study, finding.trait, finding.measure)
    gaps = [results.iloc[:, larger] - results.iloc[:, smaller] for smaller, larger in finding.shape]
    intervals = [(gap.mean(), margin(gap) if len(gap) > 1 else 0.0) for gap in gaps]
    if any(mean + half <= 0 for mean, half in intervals):
        return FAILS
    return HOLDS if all(mean > half for mean, half in intervals) else UNCLEAR
