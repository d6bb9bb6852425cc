"""Wires the model into the pipeline. Clustering has no outcomes to hold out, so every step sees all rows."""

import numpy as np
import pandas as pd

from tillwise.data.sample.product_metrics import product_metrics
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context, Evaluation, Features, Metrics, Recipe, Tables, Trained
from tillwise.models.product_segments.assess import measure, measured_rows, neighbours, try_k
from tillwise.models.product_segments.baselines import OURS, compare
from tillwise.models.product_segments.catalogue import Catalogue, prepare
from tillwise.models.product_segments.describe import contrasts, describe
from tillwise.models.product_segments.numbering import largest_first
from tillwise.models.product_segments.predictor import Segments
from tillwise.models.product_segments.search import cluster
from tillwise.models.product_segments.settings import SegmentSettings, SpaceSettings
from tillwise.models.product_segments.story import Story


class SegmentsRecipe(Recipe[SpaceSettings, SegmentSettings, Segments]):
    def sample(self, shop: Shop) -> Tables:
        return {"products": product_metrics(shop)}

    def features(self, tables: Tables, settings: SpaceSettings) -> Features:
        return prepare(tables["products"], settings)

    def validate(
        self, features: Features, settings: SegmentSettings, objective: str, context: Context
    ) -> Metrics:
        return try_k(Catalogue.of(features), settings)

    def fit(self, features: Features, settings: SegmentSettings, context: Context) -> Segments:
        catalogue = Catalogue.of(features)
        space = catalogue.space
        partition, history = cluster(catalogue.points, settings)
        for move, fitness in enumerate(history):
            context.curve(move, {"swarm_fitness": float(fitness)})
        centres, labels, _ = largest_first(partition)
        descriptions = describe(space, centres, contrasts(space.filled(catalogue.values), labels, settings.k))
        return Segments(catalogue.screen, space, centres, np.arange(settings.k) + 1, descriptions, history)

    def refit(
        self, features: Features, settings: SegmentSettings, held_out: Segments, context: Context
    ) -> Segments:
        champion = context.champion()
        if not isinstance(champion, Segments):
            return held_out
        return held_out.numbered_after(champion, Catalogue.of(features).kept)

    def test(
        self, features: Features, settings: SegmentSettings, held_out: Segments, context: Context
    ) -> Metrics:
        catalogue = Catalogue.of(features)
        return measure(catalogue, held_out.labels(catalogue.kept), settings)

    def evaluate(
        self, features: Features, trained: Trained[SegmentSettings, Segments], context: Context
    ) -> Evaluation:
        catalogue, model, settings = Catalogue.of(features), trained.final, trained.settings
        labels, sample = model.labels(catalogue.kept), measured_rows(catalogue, settings)
        runs = compare(catalogue, sample, settings, context)
        means = runs.groupby("method", sort=False).mean()
        baselines = {str(name): row.dropna().to_dict() for name, row in means.iterrows()}
        metrics = measure(catalogue, labels, settings) | {"stability": baselines.pop(OURS)["stability"]}
        story = Story(
            catalogue, settings, model, labels, metrics, sample, neighbours(catalogue, settings), runs
        )
        return Evaluation(
            metrics, baselines, _predictions(catalogue, model), story.headline(), story.sections()
        )

    def examples(self, features: Features) -> dict[str, Tables]:
        catalogue = Catalogue.of(features)
        return {"segment": {"products": catalogue.kept[["product_id", *catalogue.screen.columns]].head(5)}}


def _predictions(catalogue: Catalogue, model: Segments) -> pd.DataFrame:
    """Every product in the order given. One that is left out has no coordinates."""
    products = catalogue.products
    coordinates = pd.DataFrame(catalogue.points, catalogue.kept.index, model.space.metrics).add_prefix("x_")
    return products[["product_id"]].join([model.predict("segment", {"products": products}), coordinates])


RECIPE = SegmentsRecipe()
