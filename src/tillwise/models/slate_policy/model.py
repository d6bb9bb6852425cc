"""The registered policy of a world with assumed rules. One that learned from a log is in `fitted`."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd

from tillwise.data.state import Arrays, State, Stored
from tillwise.models.contract import Model
from tillwise.models.slate_policy.catalog import NO_TOPIC, as_products, price_band, respell
from tillwise.models.slate_policy.click_log import TopicCounts, event_meanings, posterior_mean, with_counts
from tillwise.models.slate_policy.dataset import Assumptions
from tillwise.models.slate_policy.fitted.model import FittedModel
from tillwise.models.slate_policy.serving import (
    Interests,
    Observe,
    ServedPolicy,
    stated_interests,
    stated_patience,
)
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.simulator import Observation, gather
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.slateq import SlateQ, new_agent


class Sessions(NamedTuple):
    """The state of the sessions in a request."""

    topics: pd.Index  # those of training, then new ones
    patience: np.ndarray
    interests: Interests


@dataclass(frozen=True)
class SlateModel(ServedPolicy):
    """A Q network's weights, with the world that they were learnt in."""

    world: Annotated[World, Stored(inline=True)]
    assumptions: Assumptions
    settings: SlateSettings
    weights: Annotated[Arrays, Stored("network")]

    def new_agent(self) -> SlateQ:
        return new_agent(self.world, self.settings, self.weights)

    def _observer(self, task: str, rows: pd.DataFrame, candidates: pd.DataFrame) -> Observe:
        world, known, candidates = self.world, len(self.world.topics), self._impute(candidates)
        sessions = (self._stated_sessions if task == "sessions" else self._logged_sessions)(rows, candidates)
        topic = sessions.topics.get_indexer(candidates["topic"])
        price = world.relative_price(candidates["price"])
        quality = world.rules.visible(candidates["quality"].to_numpy())

        def observe(batch: np.ndarray, rows: np.ndarray) -> Observation:
            interests, patience = sessions.interests(batch), sessions.patience[batch]
            items = np.minimum(topic[rows], known), gather(interests, topic[rows]), price[rows], quality[rows]
            return Observation(interests[:, :known], patience, *items)

        return observe

    def _impute(self, products: pd.DataFrame) -> pd.DataFrame:
        """Fill blanks from the training catalog, and failing that with its usual values."""
        catalog, bands = self.world.catalog, self.assumptions.price_bands
        known = self.world.by_product.reindex(products["product_id"]).set_axis(products.index)
        products = products.assign(topic=respell(products["topic"], self.world.topics)).fillna(known)
        if bands:
            products["topic"] = products["topic"].fillna(price_band(products["price"], bands))
        usual = {"topic": NO_TOPIC, "price": catalog["price"].median(), "quality": catalog["quality"].mean()}
        return products.fillna(usual)

    def _stated_sessions(self, sessions: pd.DataFrame, candidates: pd.DataFrame) -> Sessions:
        """Take each session's interests and patience from its row."""
        topics, priors = self._topics_and_priors(candidates["topic"])
        lowest, population = self.world.rules.lowest_interest, self.world.population
        patience = stated_patience(sessions, population.mean_patience(), population.max_patience())
        return Sessions(
            topics, patience, stated_interests(sessions, topics, priors, candidates["topic"], lowest)
        )

    def _logged_sessions(self, events: pd.DataFrame, candidates: pd.DataFrame) -> Sessions:
        """Infer each session's interests and patience from its events."""
        world, skip_weight = self.world, self.assumptions.skip_weight
        counted = with_counts(events, event_meanings(events["event"], self.settings.event_names))
        session = pd.factorize(counted["session_id"])[0]
        topic = self._event_topics(as_products(counted).assign(session=session), candidates)
        topics, priors = self._topics_and_priors(pd.concat([candidates["topic"], topic]))
        counts = TopicCounts(counted, session, topics.get_indexer(topic), len(topics))

        def interests(rows: np.ndarray) -> np.ndarray:
            return posterior_mean(*counts.hits_and_misses(rows, skip_weight, len(world.topics)), priors)

        slates_seen = np.bincount(session, counted["shown"]) / world.rules.slate_size
        return Sessions(topics, np.maximum(world.population.mean_patience() - slates_seen, 1), interests)

    def _event_topics(self, events: pd.DataFrame, candidates: pd.DataFrame) -> pd.Series:
        """Give each event its product's topic as a candidate, else as in training, else its own."""
        owner = events["session"].where(events["session"].isin(candidates["session"]), -1)
        as_candidate = events[["product_id"]].assign(session=owner).merge(candidates, how="left")["topic"]
        as_trained = events["product_id"].map(self.world.by_product["topic"])
        topic = as_candidate.set_axis(events.index).fillna(as_trained).fillna(events["topic"])
        return self._impute(events.assign(topic=topic))["topic"]

    def _topics_and_priors(self, requested: pd.Series) -> tuple[pd.Index, np.ndarray]:
        """List the topics of training and then any new ones, with the interest assumed in each."""
        topics = pd.Index([*self.world.topics, *requested.unique()]).unique()
        priors = self.assumptions.interests
        return topics, np.pad(priors, (0, len(topics) - len(priors)), constant_values=np.mean(priors))


class EitherModel(Model):
    """Loads a model of either sort."""

    @classmethod
    def from_state(cls, state: State, format_version: int) -> Any:
        sort = FittedModel if "conventions" in state.facts else SlateModel
        return sort.from_state(state, format_version)


MODEL = EitherModel
