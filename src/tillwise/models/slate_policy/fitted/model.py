"""The registered policy that learned from a log. It serves with each product's fitted appeal."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd

from tillwise.data.state import Arrays, Stored
from tillwise.models.slate_policy.catalog import NO_TOPIC, as_products, price_band, respell
from tillwise.models.slate_policy.click_log import event_meanings
from tillwise.models.slate_policy.fitted.history import Attributes
from tillwise.models.slate_policy.fitted.log import Log
from tillwise.models.slate_policy.fitted.simulator import fitted_agent, interest_lift
from tillwise.models.slate_policy.fitted.world import USUAL_INTEREST, FittedWorld, Moments
from tillwise.models.slate_policy.serving import (
    Interests,
    Observe,
    ServedPolicy,
    stated_interests,
    stated_patience,
)
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.simulator import Observation, gather
from tillwise.models.slate_policy.slateq import SlateQ


class Assortment(NamedTuple):
    """The catalog, followed by the products of a request that are new to it."""

    topics: pd.Index  # those of training, then new ones
    known: Attributes
    price: np.ndarray


@dataclass(frozen=True)
class FittedModel(ServedPolicy):
    """A Q network's weights, with the fitted world that they were learnt in."""

    world: Annotated[FittedWorld, Stored(inline=True)]
    settings: SlateSettings
    weights: Annotated[Arrays, Stored("network")]

    def new_agent(self) -> SlateQ:
        return fitted_agent(self.world, self.settings, self.weights)

    def identify(self, *tables: pd.DataFrame) -> tuple[Assortment, list[np.ndarray]]:
        """Number the tables' products. A new one is described by its first row."""
        world, catalog = self.world, self.world.by_product
        codes = [catalog.index.get_indexer(rows["product_id"]) for rows in tables]
        known, price = world.attributes, catalog["price"].to_numpy()
        new = [as_products(rows[own < 0]) for rows, own in zip(tables, codes, strict=True) if np.any(own < 0)]
        if not new:
            return Assortment(world.topic_index, known, price), codes

        products = pd.concat(new, ignore_index=True).drop_duplicates("product_id")
        ids, topic = pd.Index(products["product_id"]), respell(products["topic"], world.topics)
        stated = products["price"].where(products["price"] > 0)
        if world.price_bands:
            topic = topic.fillna(price_band(stated, world.price_bands))
        topic = topic.fillna(NO_TOPIC)
        topics = world.topic_index.append(pd.Index(topic)).unique()
        added = world.describe(products, topics.get_indexer(topic))
        known = Attributes(*map(np.concatenate, zip(known, added, strict=True)))
        price = np.append(price, stated.fillna(world.usual_price))
        for rows, own in zip(tables, codes, strict=True):
            own[own < 0] = len(catalog) + ids.get_indexer(rows["product_id"].array[own < 0])
        return Assortment(topics, known, price), codes

    def prices(self, assortment: Assortment, product: np.ndarray, stated: np.ndarray) -> np.ndarray:
        """Give relative prices: those stated, or else the products' usual ones."""
        price = np.where(stated > 0, stated, assortment.price[product])
        return self.world.relative_price(price) if self.world.has_prices else np.ones(len(product))

    def observer(
        self,
        known: Attributes,
        moments: Moments,
        product: np.ndarray,
        price: np.ndarray,
        interests: Interests | None = None,
    ) -> Observe:
        """Describe these candidates at these moments. Scoring and replay both come through here."""

        def observe(batch: np.ndarray, rows: np.ndarray) -> Observation:
            lift = interest_lift(gather(interests(batch), known.topic[product[rows]])) if interests else 0.0
            return self.world.observe(known, moments.take(batch), product[rows], price[rows], lift)

        return observe

    def _observer(self, task: str, rows: pd.DataFrame, candidates: pd.DataFrame) -> Observe:
        world, sessions, interests = self.world, np.arange(rows["session_id"].nunique()), None
        if task == "events":
            assortment, (product, seen) = self.identify(candidates, rows)
            events = rows.assign(meaning=event_meanings(rows["event"], self.settings.event_names))
            log = Log.of(events, seen, world.conventions)
            moments = world.moments(assortment.known, log, sessions, log.starts(sessions + 1))
        else:
            assortment, (product,) = self.identify(candidates)
            topics, no_past = assortment.topics, np.zeros_like(sessions)
            offered = pd.Series(topics[assortment.known.topic[product]])
            interests = stated_interests(rows, topics, np.full(len(topics), USUAL_INTEREST), offered, 0)
            belief = np.tile(world.shares, (len(sessions), 1))
            patience = stated_patience(rows, world.patience(belief[:1], no_past[:1])[0], world.max_patience)
            moments = Moments(no_past, no_past, no_past, no_past, belief, patience)
        price = self.prices(assortment, product, candidates["price"].to_numpy())
        return self.observer(assortment.known, moments, product, price, interests)
