import pytest

from tillwise.data.sample.events import HIDDEN, click_log
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.trainer import trainer_for


@pytest.fixture(scope="session")
def planted():
    """The sample shop's log, with its causes."""
    return click_log(Shop(scale=0.2), 2500)


@pytest.fixture(scope="session")
def trainer(dataset_of, planted):
    return trainer_for(dataset_of({"events": planted.drop(columns=HIDDEN)}))


@pytest.fixture(scope="session")
def model(trainer):
    population = [{"share": 3}, {"share": 1, "interest_threshold": 0.8}]
    return trainer.fit(SlateSettings(steps=5000, test_episodes=1500, population=population), Callbacks())
