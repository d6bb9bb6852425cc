"""What every slate model does with a request: sessions and candidates in, ordered slates out."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from tillwise.errors import InputError, suggest
from tillwise.models.contract import Model, Tables
from tillwise.models.slate_policy.catalog import as_products
from tillwise.models.slate_policy.settings import INTEREST_PREFIX
from tillwise.models.slate_policy.simulation.simulator import Observation, gather
from tillwise.models.slate_policy.simulation.world import interest_names
from tillwise.models.slate_policy.slateq import SlateQ

BATCH_PAIRS = 30_000  # sessions × candidates scored together: few enough to stay in the cache
Observe = Callable[[np.ndarray, np.ndarray], Observation]  # from some sessions, and their candidates' rows
Interests = Callable[[np.ndarray], np.ndarray]  # for a few sessions, since all at once may not fit


class ServedPolicy(Model):
    """A trained agent that answers requests."""

    @abstractmethod
    def new_agent(self) -> SlateQ:
        """Build the agent as it was trained."""

    @abstractmethod
    def _observer(self, task: str, rows: pd.DataFrame, candidates: pd.DataFrame) -> Observe:
        """Read a request. Its sessions are numbered as they first appear."""

    @cached_property
    def agent(self) -> SlateQ:
        """The agent for the simulator."""
        return self.new_agent()

    @cached_property
    def _double_agent(self) -> SlateQ:
        """The agent for scoring. In float32, rounding that varies with the batch could reorder products."""
        agent = self.new_agent()
        agent.network.double()
        return agent

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        ids = pd.Index(tables[task]["session_id"].unique())
        candidates = _candidates_of(ids, tables["candidates"])
        slates = np.full((0, 0), -1)
        if len(ids):
            observe = self._observer(task, tables[task], candidates)
            slates = self.slates(observe, candidates["session"].to_numpy(), len(ids))
        owner, position = np.nonzero(slates >= 0)
        products = candidates["product_id"].array[slates[owner, position]]
        return pd.DataFrame({"session_id": ids[owner], "position": position + 1, "product_id": products})

    def slates(self, observe: Observe, owner: np.ndarray, sessions: int) -> np.ndarray:
        """Give each session's slate as rows of the candidates, padded with −1. See `batches` for `owner`."""
        agent = self._double_agent
        slates = np.full((sessions, agent.world.rules.slate_size), -1)
        for batch, rows in batches(owner, sessions, len(agent.world.topics)):
            chosen = gather(rows, agent(observe(batch, rows)))
            slates[batch, : chosen.shape[1]] = chosen
        return slates


def batches(owner: np.ndarray, sessions: int, topics: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield sessions with equally many candidates, and the rows of those candidates.

    `owner` is each candidate's session, sorted, or −1 for those that serve any session without its own.
    """
    starts = np.searchsorted(owner, np.arange(sessions + 1))
    own, shared = np.diff(starts), starts[0]
    counts, first = np.where(own > 0, own, shared), np.where(own > 0, starts[:-1], 0)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        size = max(1, BATCH_PAIRS // max(count, topics // 16))
        for start in range(0, len(alike), size):
            batch = alike[start : start + size]
            yield batch, first[batch, None] + np.arange(count)


def stated_interests(
    sessions: pd.DataFrame, topics: pd.Index, priors: np.ndarray, offered: pd.Series, lowest: float
) -> Interests:
    """Read the interests in `topics` from the sessions' rows. `priors` fill what they do not state."""
    names = _interest_columns(sessions, topics, offered)
    columns = topics.get_indexer(list(names))
    stated = np.column_stack([_checked_interests(sessions, name, lowest) for name in names.values()])

    def interests(rows: np.ndarray) -> np.ndarray:
        filled = np.tile(priors, (len(rows), 1))
        filled[:, columns] = np.where(np.isnan(stated[rows]), priors[columns], stated[rows])
        return filled

    return interests


def stated_patience(sessions: pd.DataFrame, usual: float, highest: float) -> np.ndarray:
    return np.minimum(
        sessions.reindex(columns=["patience"])["patience"].fillna(usual).to_numpy(float), highest
    )


def _candidates_of(sessions: pd.Index, candidates: pd.DataFrame) -> pd.DataFrame:
    """Select these sessions' candidates, once each. `session` indexes `sessions`, or is −1 for shared."""
    owner = candidates.reindex(columns=["session_id"])["session_id"].astype("str")
    session = sessions.get_indexer(owner)
    rows = as_products(candidates).assign(session=session)[owner.isna() | (session >= 0)]
    return rows.drop_duplicates(["session", "product_id"]).sort_values("session", kind="stable")


def _interest_columns(sessions: pd.DataFrame, topics: pd.Index, offered: pd.Series) -> dict[str, str]:
    """Find each topic's column, and refuse a mistyped one, which would quietly leave the prior in place."""
    further = sessions.columns.difference(["session_id", "patience"])
    names = interest_names(further, topics)
    if not names:
        raise InputError(
            "sessions has no interest in any topic. Give a column for each, such as "
            f"{', '.join(INTEREST_PREFIX + topic for topic in topics[:5])}, or score from events."
        )
    if unstated := [INTEREST_PREFIX + topic for topic in offered.unique() if topic not in names][:100]:
        for name in sessions[further.difference(list(names.values()))].dropna(axis=1, how="all"):
            if "interest" in name.casefold():
                raise InputError(f"Column '{name}' of sessions names no topic. {suggest(name, unstated)}")
    return names


def _checked_interests(sessions: pd.DataFrame, name: str, lowest: float) -> np.ndarray:
    values = pd.to_numeric(sessions[name], errors="coerce")
    if len(bad := sessions[sessions[name].notna() & ~values.between(lowest, 1)]):
        raise InputError(
            f"Column '{name}' of sessions has {bad[name].iloc[0]} for session {bad['session_id'].iloc[0]}. "
            f"An interest is a number from {lowest:g} to 1."
        )
    return values.to_numpy(float)
