import pandas as pd
import pytest

from tillwise.data.read import read_frame
from tillwise.data.sample.returns import return_tables
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context
from tillwise.models.return_risk.recipe import RECIPE
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import SPEC


@pytest.fixture(scope="session")
def typed():
    """Raw frames as the reader hands them to a recipe."""
    return lambda **raw: {
        t.name: read_frame(raw[t.name], t.name, t).frame for t in SPEC.tables if t.name in raw
    }


@pytest.fixture(scope="session")
def shop_tables(typed):
    return typed(**return_tables(Shop(scale=0.3)))


@pytest.fixture(scope="session")
def shop_features(shop_tables):
    return RECIPE.features(shop_tables, ReturnSettings())


@pytest.fixture(scope="session")
def shop_model(shop_features):
    return RECIPE.fit(shop_features, ReturnSettings(), Context())


@pytest.fixture(scope="session")
def retail_features(real_data, typed):
    orders = pd.read_parquet(real_data / "online_retail" / "orders.parquet")
    return RECIPE.features(typed(orders=orders), ReturnSettings())
