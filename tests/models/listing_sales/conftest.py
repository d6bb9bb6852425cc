import pytest

from tests.models.rendering import rendered, unrendered  # noqa: F401
from tillwise.data.read import read_frame, read_table
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.listing_sales.dataset import ListingDataset
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.spec import SPEC
from tillwise.models.listing_sales.trainer import ListingTrainer
from tillwise.models.stored import load_model, save_model


@pytest.fixture(scope="session")
def typed():
    return lambda raw: read_frame(raw, "listings", SPEC.tables[0]).frame


@pytest.fixture(scope="session")
def sample_listings(typed):
    return typed(ListingDataset.sample(Shop(scale=0.2))["listings"])


@pytest.fixture
def listings(sample_listings):
    return sample_listings.copy()


@pytest.fixture(scope="session")
def shopee(real_data):
    return read_table(str(real_data / "shopee_listings" / "listings.csv"), SPEC.tables[0]).frame


@pytest.fixture
def train(tmp_path):
    """The trainer, and its models as they come back from storage."""

    def stored(model):
        save_model("listing_sales", model, tmp_path / "model")
        return load_model("listing_sales", tmp_path / "model")

    def run(rows, champion=None, **values):
        settings, callbacks = ListingSettings(**values), Callbacks(champion=lambda: champion)
        trainer = ListingTrainer(ListingDataset.from_tables({"listings": rows}, settings))
        held_out = stored(trainer.fit(settings, callbacks))
        final = stored(trainer.refit(settings, held_out, callbacks))
        return trainer, Trained(settings, held_out, final)

    return run


@pytest.fixture
def evaluate(train):
    def run(*args, **values):
        trainer, trained = train(*args, **values)
        return trainer.evaluate(trained, Callbacks())

    return run
