"""The population that the settings describe."""

from collections.abc import Iterable, Mapping

import numpy as np

from tillwise.errors import InputError, suggest
from tillwise.models.slate_policy.settings import INTEREST_PREFIX, TRAITS, Profile, WorldSettings
from tillwise.models.slate_policy.simulation.population import Population

USUAL_THRESHOLDS = {"interest_threshold": 0.5, "satisfaction_threshold": 0.7}


def population_of(
    settings: WorldSettings, topics: list[str], arrivals: np.ndarray, calibrated: Profile | None = None
) -> Population:
    """A profile's own value wins over the setting, and that over the calibrated or usual one."""
    common = (
        USUAL_THRESHOLDS | (calibrated or {}) | settings.model_dump(include=set(TRAITS), exclude_none=True)
    )
    profiles = [{"share": 1.0} | common | profile for profile in settings.population or [{}]]
    traits = np.empty((len(profiles), len(TRAITS), 2))
    interests = np.full((len(profiles), len(topics), 2), np.nan)
    for number, profile in enumerate(profiles):
        traits[number] = [np.broadcast_to(profile[name], 2) for name in TRAITS]
        for topic, name in _stated_interests(profile, topics).items():
            interests[number, topics.index(topic)] = profile[name]
    shares = np.array([np.mean(profile["share"]) for profile in profiles])
    return Population(shares / shares.sum(), traits, interests, arrivals)


def interest_names(names: Iterable[str], topics: Iterable[str]) -> dict[str, str]:
    """For each topic that has one, the name `interest_TOPIC` or `TOPIC`, in any case or spacing."""
    exact = set(names)
    loose = {_fold(name): name for name in sorted(exact)}
    found = {}
    for topic in topics:
        for spelling in (topic, INTEREST_PREFIX + topic):
            if name := spelling if spelling in exact else loose.get(_fold(spelling)):
                found[topic] = name
    return found


def _fold(name: str) -> str:
    return "_".join(name.casefold().split())


def _stated_interests(profile: Mapping[str, object], topics: list[str]) -> dict[str, str]:
    names = profile.keys() - {"share", *TRAITS}
    found = interest_names(names, topics) if names else {}
    if unknown := sorted(names - set(found.values())):
        known = [*TRAITS, *(INTEREST_PREFIX + topic for topic in topics[:100])]
        raise InputError(f"population: '{unknown[0]}' names no topic. {suggest(unknown[0], known)}")
    return found
