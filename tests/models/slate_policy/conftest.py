import numpy as np
import pandas as pd
import pytest

from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.slate_policy.dataset import EitherDataset
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.trainer import trainer_for


@pytest.fixture(scope="session")
def dataset_of():
    return lambda tables, **settings: EitherDataset.from_tables(tables, SlateSettings(**settings))


@pytest.fixture(scope="session")
def world_of(dataset_of):
    def make(tables=None, **settings):
        return dataset_of(tables or {}, **settings).world

    return make


@pytest.fixture(scope="session")
def fit(dataset_of):
    def fitted(tables=None, **settings):
        return trainer_for(dataset_of(tables or {}, **settings)).fit(SlateSettings(**settings), Callbacks())

    return fitted


@pytest.fixture(scope="session")
def policy(fit):
    """Trained in the shop with the default settings."""
    return fit()


@pytest.fixture(scope="session")
def catalog():
    products = Shop(scale=0.2).products.rename(columns={"category": "topic"})
    return products[["product_id", "topic", "price", "quality"]]


@pytest.fixture(scope="session")
def events(catalog):
    """Coats draw three times the clicks of the rest, and a quarter of clicks add to cart."""
    rng = np.random.default_rng(0)
    shown = catalog.sample(20_000, replace=True, random_state=rng, ignore_index=True)
    shown["session_id"] = (shown.index // 20).astype(str)
    clicked = shown[rng.random(len(shown)) < np.where(shown["topic"] == "coats", 0.18, 0.06)]
    carted = clicked[rng.random(len(clicked)) < 0.25]
    named = {"impression": shown, "click": clicked, "add_to_cart": carted}
    log = pd.concat([rows.assign(event=name) for name, rows in named.items()], ignore_index=True)
    return log[["session_id", "product_id", "event", "price"]]
