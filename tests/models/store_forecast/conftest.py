import pytest

from tests.models.store_forecast.helpers import fit, shop_tables


@pytest.fixture(scope="session")
def shop():
    return shop_tables()


@pytest.fixture(scope="session")
def trained(shop):
    return fit(shop, epochs=4)


@pytest.fixture(scope="session")
def model(trained):
    return trained[1]
