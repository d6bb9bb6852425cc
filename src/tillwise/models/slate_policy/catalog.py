"""The products to simulate: the user's, with gaps filled from the click log, or a built-in world's."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from tillwise.data.frames import Remarks, limit_columns, with_columns
from tillwise.data.sample.shop import CATEGORIES
from tillwise.errors import InputError
from tillwise.models.slate_policy.spec import CATALOG
from tillwise.preprocessing.attributes import FIRST_LEVEL, label_codes, label_levels

NO_TOPIC = "(no topic)"
BANDS = 5
MAX_TOPICS = 20_000


def complete_catalog(
    given: pd.DataFrame, events: pd.DataFrame | None, remarks: Remarks
) -> tuple[pd.DataFrame, list[float]]:
    """Make a catalog with no blanks, and give the prices that divide its topics if it had none.

    With events, it gains their products, and its prices stay blank if there are none at all.
    """
    catalog = as_products(given).set_index("product_id")
    if events is not None:
        catalog = _with_logged_products(catalog, events, remarks)
    elif (catalog["price"] > 0).any():
        catalog = remarks.drop(catalog, catalog["price"].isna(), "catalog", "no price")
    else:
        raise InputError("No product has a price above 0. Give a price column in catalog, or give events.")
    catalog = catalog.sort_index().reset_index()

    written = catalog["topic"].nunique()
    catalog["topic"] = respell(catalog["topic"], label_levels(catalog["topic"]))
    if merged := written - catalog["topic"].nunique():
        remarks.note(f"Topics that differ from a commoner one only in case join it: {merged}.")

    edges = []
    if catalog["topic"].isna().all() and catalog["price"].notna().any():
        edges = catalog["price"].quantile(np.arange(1, BANDS) / BANDS).unique().tolist()
        catalog["topic"] = price_band(catalog["price"], edges)
        cuts = ", ".join(f"{edge:,.2f}" for edge in edges)
        remarks.note(f"No topics were given, so price bands stand for them, cut at {cuts}.")
    source = "events" if given.empty else "catalog"
    limit_columns(source, catalog["topic"].nunique(), MAX_TOPICS, "topics", "Use broader ones.")
    usual = catalog["quality"].mean() if catalog["quality"].notna().any() else 0.5
    for column, filler, shown in (("topic", NO_TOPIC, NO_TOPIC), ("quality", usual, f"{usual:.2f}")):
        if blanks := catalog[column].isna().sum():
            if events is None or blanks < len(catalog):  # a log needs neither
                remarks.note(f"Products with no {column} take {shown}: {blanks:,} of {len(catalog):,}.")
            catalog[column] = catalog[column].fillna(filler)
    return catalog, edges


def _with_logged_products(catalog: pd.DataFrame, events: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Add the log's products, and fill blanks with each one's commonest topic and median price there."""
    rows = as_products(events)
    # Logs write 0 for a price that was not recorded.
    price = rows["price"].where(rows["price"] > 0).groupby(rows["product_id"]).median()
    # An impression's topic goes first: one that only a cart add carries would give the outcome away.
    said = rows.assign(shown=events["meaning"] == "impression").groupby(["product_id", "topic"])["shown"]
    commonest = said.agg(["sum", "size"]).sort_values(["sum", "size"], ascending=False).reset_index()
    topic = commonest.drop_duplicates("product_id").set_index("product_id")["topic"]
    if len(catalog) and (strangers := len(price.index.difference(catalog.index))):
        remarks.note(f"Products of events that the catalog lacks are added to it: {strangers:,}.")
    catalog = catalog.reindex(catalog.index.union(price.index)).fillna({"topic": topic})
    price = catalog["price"].where(catalog["price"] > 0).fillna(price)
    if price.isna().all():
        remarks.note("No product has a price, so the reward counts clicks and cart adds.")
    elif blanks := price.isna().sum():
        remarks.note(f"Products with no price take {price.median():,.2f}: {blanks:,} of {len(price):,}.")
        price = price.fillna(price.median())
    return catalog.assign(price=price)


def topics_by_size(catalog: pd.DataFrame) -> pd.Series:
    """Give each topic's mean price, those with most products first."""
    by_topic = catalog.groupby("topic")["price"].agg(["size", "mean"])
    return by_topic.sort_values(["size", "mean"], ascending=[False, True])["mean"]


def as_products(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep just the catalog's columns, blank where they are missing."""
    return with_columns(rows, CATALOG.columns)


def respell(topics: pd.Series, known: Sequence[str]) -> pd.Series:
    """Spell each topic as `known` does, if it is there."""
    spellings = pd.Series(known, pd.RangeIndex(len(known)) + FIRST_LEVEL, dtype="str")
    return spellings.reindex(label_codes(topics, known)).set_axis(topics.index).fillna(topics)


def price_band(prices: pd.Series, edges: Sequence[float]) -> pd.Series:
    """Name the band that each price falls in."""
    band = pd.Series(np.searchsorted(edges, prices) + 1, prices.index).astype("str")
    return ("price_band_" + band).where(prices.notna())


def shop_catalog() -> pd.DataFrame:
    """Make the paper's products (section 3.2), as an even grid over each topic's prices."""
    per_topic = 2000
    low, high = np.array(list(CATEGORIES.values())).T
    price = np.linspace(low, high, per_topic, axis=1).round(2)
    # Steps of the golden ratio spread quality evenly over [0, 1] at every price.
    quality = (np.arange(price.size) * (5**0.5 - 1) / 2) % 1
    return _numbered(np.repeat(list(CATEGORIES), per_topic), price.ravel(), quality)


def evolution_catalog() -> pd.DataFrame:
    """Make the products of Ie et al., as evenly spaced quantiles of each topic's quality."""
    per_topic = 500
    means = np.concatenate([np.linspace(-3, 0, 14), np.linspace(0, 3, 6)])
    quality = means[:, None] + 0.1 * ndtri((np.arange(per_topic) + 0.5) / per_topic)
    topic = np.repeat(np.arange(len(means)), per_topic).astype(str)
    return _numbered(topic, np.ones(quality.size), quality.ravel())


def _numbered(topic: np.ndarray, price: np.ndarray, quality: np.ndarray) -> pd.DataFrame:
    ids = [f"SIM{number:05d}" for number in range(len(topic))]
    return pd.DataFrame({"product_id": ids, "topic": topic, "price": price, "quality": quality})
