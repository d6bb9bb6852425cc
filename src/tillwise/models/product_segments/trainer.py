"""Fits and measures segments. Clustering has no outcomes to hold out, so every step sees all rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.noise import paired_margin, standing
from tillwise.models.product_segments import evaluation, moves, stability
from tillwise.models.product_segments._kernels import nearest
from tillwise.models.product_segments.checks import relation_check, search_check
from tillwise.models.product_segments.continuity import carry_on, first_spread, shaping
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.descriptions import describe
from tillwise.models.product_segments.listing import Listing
from tillwise.models.product_segments.model import Lineage, Members, Segments, SegmentsModel
from tillwise.models.product_segments.pso import cluster
from tillwise.models.product_segments.settings import PREFERRED_K, SegmentSettings


class SegmentsTrainer(Trainer[SegmentsDataset, SegmentSettings, SegmentsModel]):
    """Clusters the products. `fit`, which is tested, ignores the champion, and `refit` follows it."""

    def validate(self, settings: SegmentSettings, objective: str, callbacks: Callbacks) -> Metrics:
        metrics, champion = stability.try_k(self.dataset, settings), callbacks.champion()
        if (
            isinstance(champion, SegmentsModel)
            and len(champion.centres) == settings.k >= min(PREFERRED_K)
            and carry_on(champion, self.dataset, settings).continuation
        ):
            metrics["preference"] = stability.CARRIED_ON
        return metrics

    def fit(self, settings: SegmentSettings, callbacks: Callbacks) -> SegmentsModel:
        dataset = self.dataset
        (centres, labels, _), history = cluster(dataset.points, settings)
        for move, fitness in enumerate(history):
            callbacks.curve(move, {"swarm_fitness": float(fitness)})
        # The largest comes first, and equal ones go by their centres, so that the seed has no say.
        centres = centres[np.lexsort((*-centres.T[::-1].round(9), -np.bincount(labels)))]
        return _model(dataset, settings, centres, history, np.arange(settings.k) + 1, {})

    def refit(
        self, settings: SegmentSettings, held_out: SegmentsModel, callbacks: Callbacks
    ) -> SegmentsModel:
        champion, dataset = callbacks.champion(), self.dataset
        if not isinstance(champion, SegmentsModel):
            return held_out
        continuation, account = carry_on(champion, dataset, settings)
        if continuation:
            dataset, (centres, numbers) = dataset.in_space(champion.preprocessor), continuation
        elif (matched := moves.numbers_after(champion, dataset.kept, held_out.labels(dataset.kept))) is None:
            return replace(held_out, lineage=Lineage(account=account))
        else:
            centres, numbers = held_out.centres, matched
        words = dict(zip(champion.segments.numbers, champion.segments.descriptions, strict=True))
        previous = moves.previous_members(champion, dataset.products)
        if previous and not champion.members:
            account += " The champion kept no list of products, so it is compared on today's metrics."
        return replace(
            _model(dataset, settings, centres, held_out.history, numbers, words),
            lineage=Lineage(previous, moves.causes(champion, dataset, centres), bool(continuation), account),
            first_spread=first_spread(champion, dataset) if continuation else [],
            last_inherited=champion.last_number,
        )

    def test(self, settings: SegmentSettings, held_out: SegmentsModel, callbacks: Callbacks) -> Scores:
        return evaluation.measure(self.dataset, held_out.labels(self.dataset.kept), settings)

    def evaluate(self, trained: Trained[SegmentSettings, SegmentsModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.product_segments.report import SegmentsReport  # fitting needs no Matplotlib

        dataset, model, settings = self.dataset, trained.final, trained.settings
        tested = trained.held_out if model.lineage.carried_on else model
        sample = evaluation.measured_rows(dataset, settings)
        runs, replicates = evaluation.compare(dataset, sample, settings, callbacks)
        means = runs.groupby("method", sort=False).mean()
        baselines = {str(name): row.dropna().to_dict() for name, row in means.iterrows()}
        metrics, replicates["model"] = self.test(settings, tested, callbacks)
        metrics["stability"] = baselines.pop(evaluation.OURS)["stability"]
        del replicates[evaluation.OURS]
        related = relation_check(dataset, settings.seed)
        checks = [search_check(metrics, baselines["kmeans"]), *filter(None, [related])]
        lead = metrics["silhouette"] - baselines["random_partition"]["silhouette"]
        noise = paired_margin(replicates["model"], replicates["random_partition"], "silhouette")

        listing = Listing(replace(dataset, preprocessor=model.preprocessor), model)
        predictions = listing.answers.join(_coordinates(listing.dataset))
        if tested is not model:
            fresh = Listing(dataset, tested).answers[["segment"]].join(_coordinates(dataset))
            predictions = predictions.join(fresh.add_prefix("test_"))
        choices, beats_random = stability.choices(dataset, settings), standing(lead, noise) == "better"
        report = SegmentsReport(listing, settings, metrics, sample, choices, runs, beats_random, related)
        return Evaluation(
            metrics,
            baselines,
            predictions,
            report.headline(),
            report.sections(),
            replicates,
            checks,
            ablations=[name for name in baselines if name.startswith("pso_")],
            sheets=listing.sheets(),
        )


def _model(
    dataset: SegmentsDataset,
    settings: SegmentSettings,
    centres: np.ndarray,
    history: np.ndarray,
    numbers: np.ndarray,
    earlier_words: dict[int, str],
) -> SegmentsModel:
    """Make the model with these centres, which are in the dataset's space."""
    labels = nearest(dataset.points, centres)
    words = describe(dataset, centres, labels, [earlier_words.get(number, "") for number in numbers])
    return SegmentsModel(
        dataset.outliers,
        dataset.preprocessor,
        centres,
        Segments(numbers, words),
        history,
        Members.of(dataset.kept["product_id"], numbers[labels]),
        dataset.values,
        shaping(settings),
    )


def _coordinates(dataset: SegmentsDataset) -> pd.DataFrame:
    """Give the point of each product that has a segment."""
    return pd.DataFrame(dataset.points, dataset.kept.index, dataset.preprocessor.metrics).add_prefix("x_")


TRAINER = SegmentsTrainer
