import pandas as pd
import pytest

from tillwise.data.read import read_frame
from tillwise.data.sample.returns import return_tables
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import SPEC
from tillwise.models.return_risk.trainer import ReturnRiskTrainer


@pytest.fixture(scope="session")
def typed():
    """Raw frames as the reader hands them to a dataset."""
    return lambda **raw: {
        t.name: read_frame(raw[t.name], t.name, t).frame for t in SPEC.tables if t.name in raw
    }


@pytest.fixture(scope="session")
def shop_tables(typed):
    return typed(**return_tables(Shop(scale=0.3)))


@pytest.fixture(scope="session")
def shop_dataset(shop_tables):
    return ReturnRiskDataset.from_tables(shop_tables, ReturnSettings())


@pytest.fixture(scope="session")
def shop_trainer(shop_dataset):
    return ReturnRiskTrainer(shop_dataset)


@pytest.fixture(scope="session")
def shop_model(shop_trainer):
    return shop_trainer.fit(ReturnSettings(), Callbacks())


@pytest.fixture(scope="session")
def retail_dataset(real_data, typed):
    orders = pd.read_parquet(real_data / "online_retail" / "orders.parquet")
    return ReturnRiskDataset.from_tables(typed(orders=orders), ReturnSettings())
