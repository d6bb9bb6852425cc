"""A world: its rules, its products and its population of consumers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
import pandas as pd

from tillwise.data.state import Stored
from tillwise.errors import InputError, suggest
from tillwise.models.slate_policy._kernels import CHOICE_MODELS, INTEREST_THRESHOLD, PATIENCE
from tillwise.models.slate_policy.settings import INTEREST_PREFIX, TRAITS, WorldSettings

DEFAULT_THRESHOLDS = {"interest_threshold": 0.5, "satisfaction_threshold": 0.7}


@dataclass(frozen=True)
class Rules:
    """The settings that hold for every consumer."""

    world: str
    choice_model: str
    candidate_count: int
    slate_size: int
    satisfaction_noise: float
    satisfaction_weight: float

    @classmethod
    def from_settings(cls, settings: WorldSettings) -> Self:
        return cls(*(getattr(settings, field.name) for field in fields(cls)))

    @classmethod
    def for_catalog(cls, products: int, settings: WorldSettings) -> Self:
        """Fit the settings' rules to a catalog of this size."""
        if products <= (size := settings.slate_size):
            raise InputError(
                f"A slate shows {size} products, and there are only {products} to learn from. "
                "Add products, or lower slate_size."
            )
        return replace(cls.from_settings(settings), candidate_count=min(products, settings.candidate_count))

    @property
    def is_shop(self) -> bool:
        return self.world == "shop"

    @property
    def choice(self) -> int:
        return CHOICE_MODELS.index(self.choice_model)

    @property
    def lowest_interest(self) -> float:
        return 0.0 if self.is_shop else -1.0

    def visible(self, quality: np.ndarray) -> np.ndarray:
        """Hide quality in the world of Ie et al., where an agent has to infer it from rewards."""
        return quality if self.is_shop else np.zeros_like(quality)


@dataclass(frozen=True)
class Population:
    """Who visits: a mix of profiles, each a range for every trait."""

    shares: np.ndarray  # by profile
    traits: np.ndarray  # [profile, trait, low and high]
    interests: np.ndarray  # [profile, topic, low and high]; NaN takes the interest from `arrivals`
    arrivals: np.ndarray  # [visit, topic]: starting interests, of which each consumer takes one row

    @classmethod
    def from_settings(cls, settings: WorldSettings, topics: list[str], arrivals: np.ndarray) -> Self:
        """Build the profiles. A profile's value wins over the setting."""
        given = settings.model_dump(include=set(TRAITS), exclude_none=True)
        common = {"share": 1.0} | DEFAULT_THRESHOLDS | given
        profiles = [common | profile for profile in settings.population or [{}]]
        traits = np.empty((len(profiles), len(TRAITS), 2))
        interests = np.full((len(profiles), len(topics), 2), np.nan)
        for number, profile in enumerate(profiles):
            traits[number] = [np.broadcast_to(profile[name], 2) for name in TRAITS]
            for topic, name in _stated_interests(profile, topics).items():
                interests[number, topics.index(topic)] = profile[name]
        shares = np.array([np.mean(profile["share"]) for profile in profiles])
        return cls(shares / shares.sum(), traits, interests, arrivals)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw the traits and starting interests of new consumers."""
        profile = rng.choice(len(self.shares), count, p=self.shares)
        traits = _between(self.traits[profile], rng.random((count, len(TRAITS))))
        interests = self.arrivals[rng.integers(len(self.arrivals), size=count)]
        stated = np.flatnonzero(~np.isnan(self.interests).all(axis=(0, 2)))
        own = _between(self.interests[:, stated][profile], rng.random((count, len(stated))))
        interests[:, stated] = np.where(np.isnan(own), interests[:, stated], own)
        return traits, interests

    def latin_hypercube(self, size: int = 16) -> tuple[np.ndarray, np.ndarray]:
        """Give the traits and shares of `size` consumers from each profile, who stand for all."""
        levels = np.tile((np.arange(size) + 0.5) / size, (len(TRAITS), 1))
        cube = np.random.default_rng(0).permuted(levels, axis=1).T
        members = _between(self.traits[:, None], cube).reshape(-1, len(TRAITS))
        traits, kind = np.unique(members, axis=0, return_inverse=True)
        return traits, np.bincount(kind, np.repeat(self.shares / size, size))

    def interest_thresholds(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the thresholds and their shares, on a fine grid: in a real log, few in a hundred click."""
        traits, shares = self.latin_hypercube(64)
        values, kind = np.unique(traits[:, INTEREST_THRESHOLD], return_inverse=True)
        return values, np.bincount(kind, shares)

    def mean_interests(self) -> np.ndarray:
        stated = self.interests.mean(axis=2)
        mean = self.shares @ np.where(np.isnan(stated), self.arrivals.mean(axis=0), stated)
        return mean.round(12)  # an interest on its threshold must not slip under it

    def mean_patience(self) -> float:
        return float(self.shares @ self.traits[:, PATIENCE].mean(axis=1))

    def max_patience(self) -> float:
        return float(self.traits[:, PATIENCE].max())

    def only(self, profile: int) -> Self:
        return replace(self, shares=np.eye(len(self.shares))[profile])

    def with_trait(self, name: str, value: float) -> Self:
        traits = self.traits.copy()
        traits[:, TRAITS.index(name)] = value
        return replace(self, traits=traits)


class Products(NamedTuple):
    """Products as arrays of one shape."""

    topic: np.ndarray  # a position in `World.topics`
    price: np.ndarray  # relative to the dearest product
    quality: np.ndarray

    def take(self, indices: np.ndarray) -> "Products":
        return Products(*(column.take(indices) for column in self))


@dataclass(frozen=True)
class World:
    """All that the simulator needs."""

    rules: Rules
    topics: list[str]  # those with most products first
    catalog: pd.DataFrame  # product_id, topic, price, quality
    population: Annotated[Population, Stored(prefix="population_")]

    @cached_property
    def products(self) -> Products:
        topic = pd.Index(self.topics).get_indexer(self.catalog["topic"])
        return Products(topic, self.relative_price(self.catalog["price"]), self.catalog["quality"].to_numpy())

    @cached_property
    def by_product(self) -> pd.DataFrame:
        return self.catalog.set_index("product_id")

    @property
    def max_patience(self) -> float:
        return self.population.max_patience()

    @cached_property
    def top_price(self) -> float:
        return float(self.catalog["price"].max())

    def relative_price(self, prices: pd.Series | np.ndarray) -> np.ndarray:
        return np.minimum(np.asarray(prices) / self.top_price, 1.0)


def interest_names(names: Iterable[str], topics: Iterable[str]) -> dict[str, str]:
    """Match topics to the names `interest_TOPIC` or `TOPIC`, in any case or spacing."""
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


def _between(ranges: np.ndarray, fraction: np.ndarray) -> np.ndarray:
    return ranges[..., 0] + fraction * (ranges[..., 1] - ranges[..., 0])
