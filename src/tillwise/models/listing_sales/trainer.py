"""Fits the model and tests it by replay: each test row is predicted before it is learned.

`fit` gives the model as it stands before the test rows: warmed up, or the version that is resumed.
"""

import numpy as np
import pandas as pd

from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.listing_sales.dataset import ListingDataset
from tillwise.models.listing_sales.drivers import driver
from tillwise.models.listing_sales.encoder import choose_attributes, leaks_among
from tillwise.models.listing_sales.evaluation import accuracy, baselines, importance, score, update_times
from tillwise.models.listing_sales.holdout import Holdout, draw_folds, listing_numbers
from tillwise.models.listing_sales.leaks import Leaks
from tillwise.models.listing_sales.learner import Learner, to_units
from tillwise.models.listing_sales.memory import Memory, has_times
from tillwise.models.listing_sales.model import ListingModel
from tillwise.models.listing_sales.rbf import Kernel
from tillwise.models.listing_sales.resuming import known_rows, learned_leaks, new_rows, resume
from tillwise.models.listing_sales.seen import SeenRows
from tillwise.models.listing_sales.settings import WINDOW, ListingSettings
from tillwise.models.listing_sales.spec import KEYS
from tillwise.models.listing_sales.stream import RefittingStream, Stream, served_learner
from tillwise.models.listing_sales.warmup import Hyperparameters, is_ranking, maximise_likelihood

_PROGRESS_ROWS = 10_000
_DRIVERS = 15
_DISTANCE_ROWS = 1200


class ListingTrainer(Trainer[ListingDataset, ListingSettings, ListingModel]):
    """Sweeps and fits on the warm-up, and refits by learning the rest of the stream."""

    def __init__(self, dataset: ListingDataset) -> None:
        super().__init__(dataset)
        self._hyperparameters: dict[str, Hyperparameters] = {}  # nearly all the cost of a trial
        self._leaks: dict[tuple[str, ...], Leaks] = {}  # by the columns ignored

    def validate(self, settings: ListingSettings, objective: str, callbacks: Callbacks) -> Metrics:
        warmup, _ = self.dataset.split()
        # The first rows are predicted from almost nothing, whatever the settings.
        return accuracy(_replay(Stream(self._new_learner(settings)), warmup, Callbacks())[len(warmup) // 5 :])

    def fit(self, settings: ListingSettings, callbacks: Callbacks) -> ListingModel:
        if settings.resumes:
            return resume(settings, callbacks.champion(), self.dataset.rows)
        return self._warmed_up(settings, self.dataset.split()[0])

    def refit(self, settings: ListingSettings, held_out: ListingModel, callbacks: Callbacks) -> ListingModel:
        return held_out.after_learning(self._test_rows(settings, held_out))

    def test(self, settings: ListingSettings, held_out: ListingModel, callbacks: Callbacks) -> Scores:
        return score(_replay(held_out.new_stream(), self._test_rows(settings, held_out), callbacks))

    def evaluate(self, trained: Trained[ListingSettings, ListingModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.listing_sales import report  # fitting needs no Matplotlib

        settings, held_out, final = trained.settings, trained.held_out, trained.final
        everything, rows, resumed = self.dataset.rows, self._test_rows(settings, held_out), settings.resumes
        predictions = _replay(held_out.new_stream(), rows, callbacks)
        predictions.insert(0, "row", self.dataset.positions[rows.index] + 1)

        # The baselines get every column that the model ends with.
        x, y = self._stream(settings, held_out, final)
        start, timed = len(y) - len(rows), has_times(everything) or final.memory.has_times
        kernel = _neighbours_kernel(final, x[:start], y[:start])
        window = WINDOW if timed and final.settings.mode == "auto" else final.settings.capacity
        logs = baselines(kernel, x, y, start, window, drifts=not is_ranking(y))
        logs["never_updated"] = held_out.new_learner().predict_logs(held_out.encoder.encode(rows))
        others = {
            name: predictions[["sales"]].assign(prediction=to_units(each)) for name, each in logs.items()
        }
        scores = {name: score(answers) for name, answers in {"model": predictions, **others}.items()}
        holdout = None if timed else self._holdout(settings, held_out, kernel, (x, y))

        learner = final.new_learner()
        leaks = learned_leaks(held_out, rows) if resumed else self._find_leaks(settings)
        shares, attributes = (
            importance(learner, x, settings.seed),
            {a.name: a for a in final.encoder.attributes},
        )
        drivers = [driver(learner, everything, attributes[n], settings.seed) for n in shares.index[:_DRIVERS]]
        usable, _ = choose_attributes(everything, final.settings.without(leaks))
        unused = [each.name for each in usable if each.name not in attributes]
        sections = [
            *([report.leak_section(leaks, final.settings.trust)] if leaks else []),
            report.accuracy_section(predictions, others, len(everything) - len(rows), resumed),
            *([report.holdout_section(holdout)] if holdout else []),
            report.totals_section(predictions, holdout),
            report.drivers_section(shares, drivers, unused),
            report.model_section(final, update_times(learner.rbf, x, y)),
        ]
        metrics = {name: each.metrics for name, each in scores.items()}
        return Evaluation(
            metrics=metrics.pop("model") | (holdout.metrics if holdout else {}),
            baselines=metrics,
            predictions=predictions,
            headline=report.headline(predictions, scores, drivers, leaks, final, resumed),
            sections=sections,
            replicates={name: each.replicates for name, each in scores.items()},
            checks=[holdout.check(resumed)] if holdout else [],
            ablations=["never_updated"],
        )

    def _holdout(
        self,
        settings: ListingSettings,
        held_out: ListingModel,
        kernel: Kernel,
        stream: tuple[np.ndarray, np.ndarray],
    ) -> Holdout | None:
        def train(rows: pd.DataFrame) -> Learner:
            if settings.resumes:
                return held_out.learn(rows)[0]
            if settings.mode == "auto":  # what it serves owes nothing to the warm-up
                return served_learner(settings, self._new_memory(settings).including(rows, settings.capacity))
            warmup = len(rows) * len(self.dataset.split()[0]) // len(self.dataset.rows)
            return self._warmed_up(settings, rows[:warmup]).learn(rows[warmup:])[0]

        rows = self._test_rows(settings, held_out) if settings.resumes else self.dataset.rows
        listings = listing_numbers(rows, stream[0][-len(rows) :])
        folds = draw_folds(listings, settings.seed, settings.resumes)
        return Holdout.run(rows, folds, train, kernel, stream) if folds else None

    def _new_memory(self, settings: ListingSettings) -> Memory:
        return Memory.for_columns(self.dataset.rows, settings.without(self._find_leaks(settings)))

    def _warmed_up(self, settings: ListingSettings, warmup: pd.DataFrame) -> ListingModel:
        honest = settings.without(self._find_leaks(settings))
        if settings.mode == "auto":
            stream: Stream = RefittingStream.of(settings, self._new_memory(settings), warmup)
            attributes, _ = choose_attributes(self.dataset.rows, honest)
        else:
            stream = Stream(
                Hyperparameters.fit(warmup, warmup["sales"].to_numpy(), honest).new_learner(settings)
            )
            stream.learner.check_room(len(self.dataset.rows))
            stream.learn(warmup)
            attributes = stream.learner.encoder.attributes
        return ListingModel.of(
            stream.learner, stream.memory, SeenRows.empty(attributes, warmup).including(warmup)
        )

    def _new_learner(self, settings: ListingSettings) -> Learner:
        """Make a trial's learner, which is fitted on the whole warm-up and has learned none of it."""
        honest = settings.without(self._find_leaks(settings))
        if (key := Hyperparameters.key(honest)) not in self._hyperparameters:
            warmup, _ = self.dataset.split()
            self._hyperparameters[key] = (
                Hyperparameters.refit(Memory(warmup, np.arange(len(warmup))), honest)
                if settings.mode == "auto"
                else Hyperparameters.fit(warmup, warmup["sales"].to_numpy(), honest)
            )
        learner = self._hyperparameters[key].new_learner(settings)
        learner.check_room(len(self.dataset.rows))
        return learner

    def _find_leaks(self, settings: ListingSettings) -> Leaks:
        if (key := tuple(settings.ignore)) not in self._leaks:
            self._leaks[key] = leaks_among(self.dataset.rows, self.dataset.rows["sales"].to_numpy(), settings)
        return self._leaks[key]

    def _stream(
        self, settings: ListingSettings, held_out: ListingModel, final: ListingModel
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give the features and log sales of the test rows, after the warm-up or the rows that are held."""
        if settings.resumes:
            return known_rows(held_out, self._test_rows(settings, held_out), final.encoder)
        return final.encoder.encode(self.dataset.rows), np.log1p(self.dataset.rows["sales"].to_numpy())

    def _test_rows(self, settings: ListingSettings, held_out: ListingModel) -> pd.DataFrame:
        return new_rows(held_out, self.dataset.rows) if settings.resumes else self.dataset.split()[1]


def _neighbours_kernel(model: ListingModel, x: np.ndarray, y: np.ndarray) -> Kernel:
    """Give the model's own distance or, since that leaves out what a trend explains, one fitted without."""
    name, numbers, scales = model.settings.kernel, model.encoder.numbers, model.scales
    if model.settings.mode == "auto":
        scales = maximise_likelihood(name, x[-_DISTANCE_ROWS:], y[-_DISTANCE_ROWS:], numbers).scales
    return Kernel(name, scales, numbers)


def _replay(stream: Stream, rows: pd.DataFrame, callbacks: Callbacks) -> pd.DataFrame:
    """Give the rows' keys and sales, with what was predicted for each before it was learned."""
    answers = []
    for start in range(0, len(rows), _PROGRESS_ROWS):
        callbacks.progress("Replaying the stream", start, len(rows))
        answers.append(stream.replay(rows[start : start + _PROGRESS_ROWS]))
    callbacks.progress("Replaying the stream", len(rows), len(rows))
    known = rows.filter([*KEYS, "sales"]).reset_index(drop=True)
    return known.join(pd.concat(answers, ignore_index=True))


TRAINER = ListingTrainer
