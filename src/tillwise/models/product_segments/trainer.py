"""Fits and measures segments. Clustering has no outcomes to hold out, so every step sees all rows."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.noise import paired_margin, standing
from tillwise.models.product_segments import evaluation
from tillwise.models.product_segments.checks import relation_check, search_check
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.model import Segments, SegmentsModel, contrasts, describe
from tillwise.models.product_segments.pso import cluster
from tillwise.models.product_segments.settings import SegmentSettings


class SegmentsTrainer(Trainer[SegmentsDataset, SegmentSettings, SegmentsModel]):
    """Clusters the products. Refitting only gives the segments the champion's numbers."""

    def validate(self, settings: SegmentSettings, objective: str, callbacks: Callbacks) -> Metrics:
        return evaluation.try_k(self.dataset, settings)

    def fit(self, settings: SegmentSettings, callbacks: Callbacks) -> SegmentsModel:
        dataset, preprocessor = self.dataset, self.dataset.preprocessor
        (centres, labels, _), history = cluster(dataset.points, settings)
        for move, fitness in enumerate(history):
            callbacks.curve(move, {"swarm_fitness": float(fitness)})
        # The largest comes first, and equal ones go by their centres, so that the seed has no say.
        order = np.lexsort((*-centres.T[::-1].round(9), -np.bincount(labels)))
        contrast = contrasts(preprocessor.impute(dataset.values), labels, settings.k)
        descriptions = describe(preprocessor, centres[order], contrast[order])
        segments = Segments(np.arange(settings.k) + 1, descriptions)
        return SegmentsModel(dataset.outliers, preprocessor, centres[order], segments, history)

    def refit(
        self, settings: SegmentSettings, held_out: SegmentsModel, callbacks: Callbacks
    ) -> SegmentsModel:
        champion = callbacks.champion()
        if not isinstance(champion, SegmentsModel):
            return held_out
        return held_out.numbered_after(champion, self.dataset.kept)

    def test(self, settings: SegmentSettings, held_out: SegmentsModel, callbacks: Callbacks) -> Scores:
        return evaluation.measure(self.dataset, held_out.labels(self.dataset.kept), settings)

    def evaluate(self, trained: Trained[SegmentSettings, SegmentsModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.product_segments.report import SegmentsReport  # fitting needs no Matplotlib

        dataset, model, settings = self.dataset, trained.final, trained.settings
        labels, sample = model.labels(dataset.kept), evaluation.measured_rows(dataset, settings)
        runs, replicates = evaluation.compare(dataset, sample, settings, callbacks)
        means = runs.groupby("method", sort=False).mean()
        baselines = {str(name): row.dropna().to_dict() for name, row in means.iterrows()}
        metrics, replicates["model"] = evaluation.measure(dataset, labels, settings)
        metrics["stability"] = baselines.pop(evaluation.OURS)["stability"]
        del replicates[evaluation.OURS]
        near = evaluation.neighbours(dataset, settings)
        report = SegmentsReport(dataset, settings, model, labels, metrics, sample, near, runs)
        related = relation_check(dataset, settings.seed)
        checks = [search_check(metrics, baselines["kmeans"]), *filter(None, [related])]
        lead = metrics["silhouette"] - baselines["random_partition"]["silhouette"]
        noise = paired_margin(replicates["model"], replicates["random_partition"], "silhouette")
        headline = report.headline(standing(lead, noise) == "better", related)
        return Evaluation(
            metrics, baselines, self._predictions(model), headline, report.sections(), replicates, checks
        )

    def _predictions(self, model: SegmentsModel) -> pd.DataFrame:
        """List every product in the order given. One that is left out has no coordinates."""
        dataset, products = self.dataset, self.dataset.products
        points = pd.DataFrame(dataset.points, dataset.kept.index, model.preprocessor.metrics).add_prefix("x_")
        return products[["product_id"]].join([model.predict("segment", {"products": products}), points])


TRAINER = SegmentsTrainer
