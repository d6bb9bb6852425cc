"""Who visits: a mix of profiles, each a range for every trait."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tillwise.models.slate_policy.settings import TRAITS
from tillwise.models.slate_policy.simulation.choice import INTEREST_THRESHOLD, PATIENCE


@dataclass(frozen=True)
class Population:
    shares: np.ndarray  # by profile
    traits: np.ndarray  # [profile, trait, low and high]
    interests: np.ndarray  # [profile, topic, low and high]; NaN takes the interest from `arrivals`
    arrivals: np.ndarray  # [visit, topic]: starting interests, of which each consumer takes one row

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The traits and starting interests of new consumers."""
        profile = rng.choice(len(self.shares), count, p=self.shares)
        traits = _between(self.traits[profile], rng.random((count, len(TRAITS))))
        interests = self.arrivals[rng.integers(len(self.arrivals), size=count)]
        stated = np.flatnonzero(~np.isnan(self.interests).all(axis=(0, 2)))
        own = _between(self.interests[:, stated][profile], rng.random((count, len(stated))))
        interests[:, stated] = np.where(np.isnan(own), interests[:, stated], own)
        return traits, interests

    def panel(self, size: int = 16) -> tuple[np.ndarray, np.ndarray]:
        """The traits and shares of a few consumers who stand for all: a Latin hypercube of each profile."""
        levels = np.tile((np.arange(size) + 0.5) / size, (len(TRAITS), 1))
        cube = np.random.default_rng(0).permuted(levels, axis=1).T
        members = _between(self.traits[:, None], cube).reshape(-1, len(TRAITS))
        traits, kind = np.unique(members, axis=0, return_inverse=True)
        return traits, np.bincount(kind, np.repeat(self.shares / size, size))

    def interest_thresholds(self) -> tuple[np.ndarray, np.ndarray]:
        """Values and their shares, on a finer grid: in a real log, only a few in a hundred click."""
        traits, shares = self.panel(64)
        values, kind = np.unique(traits[:, INTEREST_THRESHOLD], return_inverse=True)
        return values, np.bincount(kind, shares)

    def usual_interests(self) -> np.ndarray:
        stated = self.interests.mean(axis=2)
        usual = self.shares @ np.where(np.isnan(stated), self.arrivals.mean(axis=0), stated)
        return usual.round(12)  # an interest on its threshold must not slip under it

    def usual_patience(self) -> float:
        return float(self.shares @ self.traits[:, PATIENCE].mean(axis=1))

    def most_patience(self) -> float:
        return float(self.traits[:, PATIENCE].max())

    def with_trait(self, name: str, value: float) -> Self:
        traits = self.traits.copy()
        traits[:, TRAITS.index(name)] = value
        return replace(self, traits=traits)


def _between(ranges: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return ranges[..., 0] + fraction * (ranges[..., 1] - ranges[..., 0])
