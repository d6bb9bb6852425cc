import pandas as pd
import pytest

from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context, Trained
from tillwise.models.product_segments.recipe import RECIPE
from tillwise.models.product_segments.settings import SegmentSettings


@pytest.fixture
def products():
    return RECIPE.sample(Shop())["products"]


class Run:
    """The recipe's steps on one table."""

    def __init__(self, products, champion=None, **settings):
        self.settings = SegmentSettings(**{"baseline_seeds": 2} | settings)
        self.context = Context(champion=lambda: champion)
        self.features = RECIPE.features({"products": products}, self.settings)
        self.held_out = RECIPE.fit(self.features, self.settings, self.context)
        self.model = RECIPE.refit(self.features, self.settings, self.held_out, self.context)

    def score(self, products):
        return self.model.predict("segment", {"products": products})

    def evaluate(self):
        trained = Trained(self.settings, self.held_out, self.model, pd.DataFrame(), pd.DataFrame())
        return RECIPE.evaluate(self.features, trained, self.context)


@pytest.fixture
def train():
    return Run
