"""The interests and patience of the sessions in a scoring request: as stated, or from their events."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tillwise.errors import InputError, suggest
from tillwise.models.slate_policy.inputs.assumptions import Assumptions
from tillwise.models.slate_policy.inputs.catalog import as_products
from tillwise.models.slate_policy.inputs.events import Evidence, balance
from tillwise.models.slate_policy.inputs.offers import described
from tillwise.models.slate_policy.inputs.profiles import interest_names
from tillwise.models.slate_policy.settings import INTEREST_PREFIX
from tillwise.models.slate_policy.simulation.world import World


@dataclass(frozen=True)
class Visits:
    topics: pd.Index  # those of training, then new ones
    patience: np.ndarray
    interests: Callable[[np.ndarray], np.ndarray]  # for a few sessions, since all at once may not fit


def stated_visits(sessions: pd.DataFrame, offers: pd.DataFrame, world: World, assumed: Assumptions) -> Visits:
    topics, usual = _topics(world, assumed, offers["topic"])
    further = sessions.columns.difference(["session_id", "patience"])
    names = interest_names(further, topics)
    if not names:
        raise InputError(
            "sessions has no interest in any topic. Give a column for each, such as "
            f"{', '.join(INTEREST_PREFIX + topic for topic in topics[:5])}, or score from events."
        )
    if unstated := [INTEREST_PREFIX + topic for topic in offers["topic"].unique() if topic not in names]:
        _refuse_misnamed(sessions[further.difference(list(names.values()))], unstated)
    places = topics.get_indexer(list(names))
    stated = np.empty((len(sessions), len(names)))
    for column, name in enumerate(names.values()):
        stated[:, column] = _checked(sessions, name, world.rules.lowest_interest)

    def interests(rows: np.ndarray) -> np.ndarray:
        filled = np.tile(usual, (len(rows), 1))
        filled[:, places] = np.where(np.isnan(stated[rows]), usual[places], stated[rows])
        return filled

    patience = sessions.reindex(columns=["patience"])["patience"].fillna(world.population.usual_patience())
    return Visits(topics, np.minimum(patience.to_numpy(float), world.population.most_patience()), interests)


def logged_visits(counted: pd.DataFrame, offers: pd.DataFrame, world: World, assumed: Assumptions) -> Visits:
    session = pd.factorize(counted["session_id"])[0]
    topic = _event_topics(as_products(counted).assign(session=session), offers, world, assumed)
    topics, usual = _topics(world, assumed, pd.concat([offers["topic"], topic]))
    evidence = Evidence.of(counted, session, topics.get_indexer(topic), len(topics))

    def interests(rows: np.ndarray) -> np.ndarray:
        return balance(*evidence.weigh(rows, assumed.skip_weight, len(world.topics)), usual)

    slates_seen = np.bincount(session, counted["shown"]) / world.rules.slate_size
    return Visits(topics, np.maximum(world.population.usual_patience() - slates_seen, 1), interests)


def _topics(world: World, assumed: Assumptions, met: pd.Series) -> tuple[pd.Index, np.ndarray]:
    topics = pd.Index([*world.topics, *met.unique()]).unique()
    new = len(topics) - len(world.topics)
    return topics, np.pad(assumed.interests, (0, new), constant_values=np.mean(assumed.interests))


def _refuse_misnamed(unused: pd.DataFrame, unstated: list[str]) -> None:
    """Otherwise a mistyped header would quietly give every session the usual interest."""
    for name in unused.dropna(axis=1, how="all"):
        if "interest" in name.casefold():
            raise InputError(f"Column '{name}' of sessions names no topic. {suggest(name, unstated[:100])}")


def _checked(sessions: pd.DataFrame, name: str, lowest: float) -> pd.Series:
    values = pd.to_numeric(sessions[name], errors="coerce")
    if len(bad := sessions[sessions[name].notna() & ~values.between(lowest, 1)]):
        raise InputError(
            f"Column '{name}' of sessions has {bad[name].iloc[0]} for session {bad['session_id'].iloc[0]}. "
            f"An interest is a number from {lowest:g} to 1."
        )
    return values


def _event_topics(
    events: pd.DataFrame, offers: pd.DataFrame, world: World, assumed: Assumptions
) -> pd.Series:
    """A product has the topic that it is offered under, else that of training, else the event's own."""
    owner = events["session"].where(events["session"].isin(offers["session"]), -1)
    as_offered = events[["product_id"]].assign(session=owner).merge(offers, how="left")["topic"]
    as_trained = events["product_id"].map(world.by_product["topic"])
    topic = as_offered.set_axis(events.index).fillna(as_trained).fillna(events["topic"])
    return described(events.assign(topic=topic), world, assumed)["topic"]
