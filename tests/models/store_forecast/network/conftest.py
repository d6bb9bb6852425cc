import pytest
import torch

from tests.models.store_forecast.helpers import dataset_of
from tests.models.store_forecast.network.fits import fit
from tillwise.models.store_forecast.members.history import History
from tillwise.models.store_forecast.network.windows import Windows


@pytest.fixture(scope="session")
def shop_panel(shop):
    dataset = dataset_of(shop)
    return dataset.panel, dataset.encoding


@pytest.fixture(scope="session")
def member(shop_panel):
    """A GCN-LSTM that has not seen the sample shop's last 26 weeks."""
    return fit(*shop_panel, shop_panel[0].length - 26)


@pytest.fixture(scope="session")
def windows(shop_panel, member):
    history = History.at(*shop_panel, member.closures, shop_panel[0].length - 1)
    source = member.inputs.source(history, member.closures)
    return Windows(source, member.settings.window, torch.device("cpu"))
