"""Fits the model and tests it by replay: each test row is predicted before it is learned.

`fit` gives the model as it stands before the test rows: warmed up, or the champion when resuming.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.listing_sales.dataset import ListingDataset
from tillwise.models.listing_sales.encoder import leaks_among
from tillwise.models.listing_sales.evaluation import accuracy, baselines, importance, score, update_times
from tillwise.models.listing_sales.leaks import Leaks, find_leaks
from tillwise.models.listing_sales.model import Learner, ListingModel, SeenRows, to_units
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.spec import KEYS
from tillwise.models.listing_sales.warmup import Hyperparameters

_PROGRESS_ROWS = 50_000


class ListingTrainer(Trainer[ListingDataset, ListingSettings, ListingModel]):
    """Sweeps and fits on the warm-up, and refits by learning the rest of the stream."""

    def __init__(self, dataset: ListingDataset) -> None:
        super().__init__(dataset)
        self._hyperparameters: dict[str, Hyperparameters] = {}  # nearly all the cost of a trial
        self._leaks: dict[tuple[str, ...], Leaks] = {}  # by the columns ignored

    def validate(self, settings: ListingSettings, objective: str, callbacks: Callbacks) -> Metrics:
        warmup, _ = self.dataset.split()
        # The first rows are predicted from almost nothing, whatever the settings.
        return accuracy(_replay(self._new_learner(settings), warmup, Callbacks())[len(warmup) // 5 :])

    def fit(self, settings: ListingSettings, callbacks: Callbacks) -> ListingModel:
        if settings.resumes:
            return self._resume(settings, _champion(settings, callbacks))
        learner, (warmup, _) = self._new_learner(settings), self.dataset.split()
        seen = SeenRows.empty(learner.encoder.attributes, warmup)
        return ListingModel.after_learning(learner, seen, warmup)

    def refit(self, settings: ListingSettings, held_out: ListingModel, callbacks: Callbacks) -> ListingModel:
        rows = self._test_rows(settings, held_out)
        return ListingModel.after_learning(held_out.new_learner(), held_out.seen, rows)

    def test(self, settings: ListingSettings, held_out: ListingModel, callbacks: Callbacks) -> Scores:
        return score(_replay(held_out.new_learner(), self._test_rows(settings, held_out), callbacks))

    def evaluate(self, trained: Trained[ListingSettings, ListingModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.listing_sales import report  # fitting needs no Matplotlib

        held_out, final, resumed = trained.held_out, trained.final, trained.settings.resumes
        everything, rows = self.dataset.rows, self._test_rows(trained.settings, held_out)
        predictions = _replay(held_out.new_learner(), rows, callbacks)
        predictions.insert(0, "row", self.dataset.positions[rows.index] + 1)

        x, y = self._stream(trained.settings, held_out)
        others = {
            name: predictions[["sales"]].assign(prediction=to_units(logs))
            for name, logs in baselines(held_out.new_learner().rbf, x, y, len(y) - len(rows)).items()
        }

        rbf = final.new_learner().rbf
        leaks = (
            self._learned_leaks(trained.settings, held_out) if resumed else self._find_leaks(trained.settings)
        )
        shares = importance(final.encoder, rbf, x, final.settings.seed)
        sections = [
            *([report.leak_section(leaks, final.settings.trust)] if leaks else []),
            report.accuracy_section(predictions, others, len(everything) - len(rows), resumed),
            report.model_section(final, shares, update_times(rbf, x, y)),
        ]
        scores = {name: score(answers) for name, answers in {"model": predictions, **others}.items()}
        headline = report.headline(predictions, scores, shares, leaks, resumed)
        metrics = {name: each.metrics for name, each in scores.items()}
        replicates = {name: each.replicates for name, each in scores.items()}
        return Evaluation(metrics.pop("model"), metrics, predictions, headline, sections, replicates)

    def _new_learner(self, settings: ListingSettings) -> Learner:
        honest = settings.without(self._find_leaks(settings))
        if (key := Hyperparameters.key(honest)) not in self._hyperparameters:
            warmup, _ = self.dataset.split()
            self._hyperparameters[key] = Hyperparameters.fit(warmup, warmup["sales"].to_numpy(), honest)
        learner = self._hyperparameters[key].new_learner(settings)
        learner.check_room(len(self.dataset.rows))
        return learner

    def _find_leaks(self, settings: ListingSettings) -> Leaks:
        if (key := tuple(settings.ignore)) not in self._leaks:
            self._leaks[key] = leaks_among(self.dataset.rows, self.dataset.rows["sales"].to_numpy(), settings)
        return self._leaks[key]

    def _learned_leaks(self, settings: ListingSettings, champion: ListingModel) -> Leaks:
        """Find the leaks that a champion learned. The rows that it holds show what a small file cannot."""
        x, y = self._stream(settings, champion)
        return find_leaks(champion.encoder.decode(x), np.expm1(y).round(6))

    def _resume(self, settings: ListingSettings, champion: ListingModel) -> ListingModel:
        """Refuse a champion that learned a leak. Its scales lean on that column, which cannot be dropped."""
        trust = list(dict.fromkeys([*champion.settings.trust, *settings.trust]))
        for name, how in self._learned_leaks(settings, champion).items():
            if name not in trust:
                raise InputError(
                    f"The champion learned from '{name}', but {how}. Train afresh without resume, which "
                    "leaves it out. If it is known before the sales are, name it in the setting 'trust'."
                )
        return replace(champion, settings=champion.settings.model_copy(update={"trust": trust}))

    def _stream(self, settings: ListingSettings, held_out: ListingModel) -> tuple[np.ndarray, np.ndarray]:
        """Give the features and log sales of the test rows, after the warm-up or what the champion holds."""
        rows = self._test_rows(settings, held_out) if settings.resumes else self.dataset.rows
        x, y = held_out.encoder.encode(rows), np.log1p(rows["sales"].to_numpy())
        return (np.vstack([held_out.x, x]), np.append(held_out.y, y)) if settings.resumes else (x, y)

    def _test_rows(self, settings: ListingSettings, held_out: ListingModel) -> pd.DataFrame:
        if not settings.resumes:
            return self.dataset.split()[1]
        rows = self.dataset.rows
        new = held_out.seen.is_new(rows)
        if not new.any():
            raise InputError(
                f"The champion has already learned all {len(rows):,} rows of listings. Give newer rows."
            )
        return rows[new]


def _champion(settings: ListingSettings, callbacks: Callbacks) -> ListingModel:
    """Get the champion to resume from, and refuse any setting that it would override."""
    champion = callbacks.champion()
    if not isinstance(champion, ListingModel):
        raise InputError("resume=champion found no champion to carry on from. Run once without resume.")
    kept, defaults = champion.settings, ListingSettings()
    for name in sorted(ListingSettings.model_fields.keys() - {"resume", "warmup", "seed", "trust"}):
        if (asked := getattr(settings, name)) not in (getattr(defaults, name), getattr(kept, name)):
            raise InputError(
                f"resume=champion keeps the champion's {name}={getattr(kept, name)}, so it cannot use "
                f"{name}={asked}. Leave {name} unset, or train afresh without resume."
            )
    if unused := sorted(set(settings.trust) - {*kept.trust, *champion.encoder.sources}):
        raise InputError(
            f"trust names '{unused[0]}', which the champion does not use. Train afresh without resume."
        )
    return champion


def _replay(learner: Learner, rows: pd.DataFrame, callbacks: Callbacks) -> pd.DataFrame:
    """Give the rows' keys and sales, with what `learner` predicted before it learned each."""
    answers = []
    for start in range(0, len(rows), _PROGRESS_ROWS):
        callbacks.progress("Replaying the stream", start, len(rows))
        part = rows[start : start + _PROGRESS_ROWS]
        answers.append(learner.replay(learner.encoder.encode(part), part["sales"].to_numpy()))
    callbacks.progress("Replaying the stream", len(rows), len(rows))
    known = rows.filter([*KEYS, "sales"]).reset_index(drop=True)
    return known.join(pd.concat(answers, ignore_index=True))


TRAINER = ListingTrainer
