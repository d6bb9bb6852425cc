import numpy as np
import pandas as pd
import pytest

from tests.models.rendering import rendered, unrendered  # noqa: F401
from tillwise.data.read import read_table
from tillwise.data.sample.shop import Shop
from tillwise.data.state import State
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.model import SegmentsModel
from tillwise.models.product_segments.settings import SWEPT_K, SegmentSettings
from tillwise.models.product_segments.spec import PRODUCTS
from tillwise.models.product_segments.trainer import SegmentsTrainer
from tillwise.report.blocks import Grid

METRICS = ["visitors", "order_value", "return_rate", "dwell_time"]


@pytest.fixture
def products():
    return SegmentsDataset.sample(Shop())["products"]


@pytest.fixture(scope="session")
def online_retail(real_data):
    return read_table(str(real_data / "online_retail/product_metrics.csv"), PRODUCTS).frame


def planted(groups=5, rows=600, spread=0.12, seed=0):
    """Products in equal groups with long-tailed metrics. A product's group is its number % `groups`."""
    profiles = np.random.default_rng(7).normal(size=(groups, 4))
    logs = np.random.default_rng(seed).normal(profiles[np.arange(rows) % groups], spread)
    metrics = pd.DataFrame(np.exp(logs) * [400, 30, 0.02, 60], columns=METRICS)
    return metrics.assign(product_id=pd.array([f"P{number:04d}" for number in range(rows)], dtype="str"))


def in_first_format(model):
    state = State.of(model)
    frames = {"space": state.frames["space"].drop(columns="donors"), "segments": state.frames["segments"]}
    arrays = {name: state.arrays[name] for name in ("centres", "history")}
    return SegmentsModel.from_state(State(frames, arrays, {"screen": state.facts["screen"]}), 2)


def grids(evaluation):
    return {b.title: b for s in evaluation.sections for b in s.blocks if isinstance(b, Grid)}


def swept_k(products, champion=None, **given):
    trainer = SegmentsTrainer(SegmentsDataset.from_tables({"products": products}, SegmentSettings(**given)))
    callbacks = Callbacks(champion=lambda: champion)

    def preference(k):
        settings = SegmentSettings(k=k, **{"particles": 20} | given)
        return trainer.validate(settings, "silhouette", callbacks)["preference"]

    return max(SWEPT_K, key=preference)


class Run:
    """The trainer's steps on one table."""

    def __init__(self, products, champion=None, **settings):
        self.settings = SegmentSettings(**{"baseline_seeds": 2, "particles": 20} | settings)
        self.callbacks = Callbacks(champion=lambda: champion)
        self.dataset = SegmentsDataset.from_tables({"products": products}, self.settings)
        self.trainer = SegmentsTrainer(self.dataset)
        self.held_out = self.trainer.fit(self.settings, self.callbacks)
        self.model = self.trainer.refit(self.settings, self.held_out, self.callbacks)

    def score(self, products):
        return self.model.predict("segment", {"products": products})

    def test(self):
        return self.trainer.test(self.settings, self.held_out, self.callbacks)

    def evaluate(self):
        trained = Trained(self.settings, self.held_out, self.model)
        return self.trainer.evaluate(trained, self.callbacks)


@pytest.fixture
def train():
    return Run
