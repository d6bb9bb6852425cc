"""The candidates of a scoring request, and which sessions each may be shown to."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tillwise.models.slate_policy.inputs.assumptions import Assumptions
from tillwise.models.slate_policy.inputs.catalog import NO_TOPIC, as_products, price_band, respelled
from tillwise.models.slate_policy.simulation.world import World

BLOCK_CELLS = 30_000  # sessions × candidates scored together: few enough to stay in the cache


def offered(candidates: pd.DataFrame, sessions: pd.Index) -> pd.DataFrame:
    """These sessions' candidates, once each. `session` is a position in `sessions`, or −1 for shared."""
    owner = candidates.reindex(columns=["session_id"])["session_id"].astype("str")
    session = sessions.get_indexer(owner)
    rows = as_products(candidates).assign(session=session)[owner.isna() | (session >= 0)]
    return rows.drop_duplicates(["session", "product_id"]).sort_values("session", kind="stable")


def described(products: pd.DataFrame, world: World, assumed: Assumptions) -> pd.DataFrame:
    """Blanks are filled from the training catalog, and failing that with its usual values."""
    catalog = world.catalog
    known = world.by_product.reindex(products["product_id"]).set_axis(products.index)
    products = products.assign(topic=respelled(products["topic"], world.topics)).fillna(known)
    if assumed.price_bands:
        products["topic"] = products["topic"].fillna(price_band(products["price"], assumed.price_bands))
    usual = {"topic": NO_TOPIC, "price": catalog["price"].median(), "quality": catalog["quality"].mean()}
    return products.fillna(usual)


def blocks(owner: np.ndarray, sessions: int, topics: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sessions with equally many candidates, and the rows of those candidates. `owner` is sorted."""
    starts = np.searchsorted(owner, np.arange(sessions + 1))
    own, shared = np.diff(starts), starts[0]
    counts, first = np.where(own > 0, own, shared), np.where(own > 0, starts[:-1], 0)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        size = max(1, BLOCK_CELLS // max(count, topics // 16))
        for start in range(0, len(alike), size):
            block = alike[start : start + size]
            yield block, first[block, None] + np.arange(count)
