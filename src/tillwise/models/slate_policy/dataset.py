"""Builds a world with assumed rules from the settings and any catalog. A click log goes to `fitted`."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.sample.shop import Shop
from tillwise.data.state import State, Stored
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.slate_policy.catalog import (
    complete_catalog,
    evolution_catalog,
    shop_catalog,
    topics_by_size,
)
from tillwise.models.slate_policy.examples import example_requests
from tillwise.models.slate_policy.fitted.dataset import LogDataset
from tillwise.models.slate_policy.settings import INTEREST_PREFIX, WorldSettings
from tillwise.models.slate_policy.simulation.world import Population, Rules, World

STARTING_INTERESTS = (1, 0.8, 0.5, 0.2, 0)  # from the cheapest topic to the dearest (section 4.2.2)


@dataclass(frozen=True)
class Assumptions:
    """What scoring assumes where its tables are silent."""

    interests: list[float]  # by topic, for a session that shows none
    skip_weight: float = 0.05  # how much of a click one skip cancels
    price_bands: tuple[float, ...] = ()  # the prices that divide topics, where bands stand for them


@dataclass(frozen=True)
class SlateDataset(Dataset):
    """A world to simulate. It has no split, since every use of it draws new consumers."""

    world: Annotated[World, Stored(inline=True)]
    assumptions: Assumptions

    @classmethod
    def from_tables(cls, tables: Tables, settings: WorldSettings) -> Self:
        if settings.world == "shop":
            return cls._shop(tables.get("catalog"), settings)
        if tables:
            raise InputError(
                f"world=interest_evolution has products and consumers of its own. Leave out "
                f"{' and '.join(tables)}, or use world=shop."
            )
        world = _interest_evolution(settings)
        return cls(world, Assumptions(world.population.mean_interests().tolist()))

    @classmethod
    def _shop(cls, given: pd.DataFrame | None, settings: WorldSettings) -> Self:
        remarks = Remarks()
        catalog, edges = (shop_catalog(), []) if given is None else complete_catalog(given, None, remarks)
        rules, prices = Rules.for_catalog(len(catalog), settings), topics_by_size(catalog)
        if rules.candidate_count < settings.candidate_count:
            remarks.note(f"The catalog has {len(catalog)} products, so every step offers them all.")
        if given is not None:
            remarks.note(
                "With no events, interest is assumed to fall from 1 for the cheapest topic to 0 for the "
                "dearest, unless the setting population says otherwise."
            )
        topics = prices.index.tolist()
        population = Population.from_settings(settings, topics, _interests_by_price(prices)[None])
        assumptions = Assumptions(population.mean_interests().tolist(), price_bands=tuple(edges))
        return cls(World(rules, topics, catalog, population), assumptions, remarks=remarks)

    def examples(self) -> dict[str, Tables]:
        hidden = [] if self.world.rules.is_shop else ["quality"]
        return example_requests(self.world.catalog.drop(columns=hidden), self.world.topics)


def _interest_evolution(settings: WorldSettings) -> World:
    """Build the fixed world of Ie et al. (2019)."""
    catalog = evolution_catalog()
    topics = catalog["topic"].unique().tolist()
    profile = {"patience": 200.0} | {INTEREST_PREFIX + topic: [-1.0, 1.0] for topic in topics}
    fixed = {"choice_model": "proportional", "candidate_count": 10, "slate_size": 3, "population": [profile]}
    published = settings.model_copy(update=fixed)
    population = Population.from_settings(published, topics, np.zeros((1, len(topics))))
    return World(Rules.from_settings(published), topics, catalog, population)


def _interests_by_price(prices: pd.Series) -> np.ndarray:
    """Spread `STARTING_INTERESTS` over topics by the rank of their prices."""
    rank = (prices.rank(method="first").to_numpy() - 1) / max(len(prices) - 1, 1)
    return np.interp(rank, np.linspace(0, 1, len(STARTING_INTERESTS)), STARTING_INTERESTS)


class EitherDataset(Dataset):
    """Makes and loads a dataset of either sort."""

    @classmethod
    def from_tables(cls, tables: Tables, settings: WorldSettings) -> Any:
        sort = LogDataset if "events" in tables and settings.world == "shop" else SlateDataset
        return sort.from_tables(tables, settings)

    @classmethod
    def from_state(cls, state: State, format_version: int) -> Any:
        sort = LogDataset if "conventions" in state.facts else SlateDataset
        return sort.from_state(state, format_version)

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        """Give no tables: without any, the settings alone describe the world."""
        return {}


DATASET = EitherDataset
