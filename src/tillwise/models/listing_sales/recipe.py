"""Wires `listing_sales` into the pipeline.

`fit` gives the model as it stands before the test rows: warmed up, or the champion when resuming.
Each test row is then predicted before it is learned.
"""

import numpy as np
import pandas as pd

from tillwise.data.sample.listings import listings
from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.contract import Context, Evaluation, Features, Metrics, Recipe, Tables, Trained
from tillwise.models.listing_sales import diagnostics, figures, stream
from tillwise.models.listing_sales.baselines import baselines
from tillwise.models.listing_sales.learner import Learner, units
from tillwise.models.listing_sales.ledger import Ledger
from tillwise.models.listing_sales.metrics import accuracy
from tillwise.models.listing_sales.predictor import ListingPredictor
from tillwise.models.listing_sales.settings import ListingData, ListingSettings
from tillwise.models.listing_sales.spec import KEYS

_PROGRESS_ROWS = 50_000


class ListingRecipe(Recipe[ListingData, ListingSettings, ListingPredictor]):
    def sample(self, shop: Shop) -> Tables:
        return {"listings": listings(shop)}

    def features(self, tables: Tables, settings: ListingData) -> Features:
        return stream.prepare(tables["listings"], settings)

    def validate(
        self, features: Features, settings: ListingSettings, objective: str, context: Context
    ) -> Metrics:
        learner, warmup = _shaped_learner(features, settings)
        # The first rows are predicted from almost nothing, whatever the settings.
        return accuracy(_replay(learner, warmup, Context())[len(warmup) // 5 :])

    def fit(self, features: Features, settings: ListingSettings, context: Context) -> ListingPredictor:
        if settings.resume == "champion":
            return _champion(settings, context)
        learner, warmup = _shaped_learner(features, settings)
        return ListingPredictor(learner, Ledger.blank(learner.encoder.attributes, warmup)).after(warmup)

    def refit(
        self, features: Features, settings: ListingSettings, held_out: ListingPredictor, context: Context
    ) -> ListingPredictor:
        return held_out.after(_test_rows(features, settings, held_out))

    def test(
        self, features: Features, settings: ListingSettings, held_out: ListingPredictor, context: Context
    ) -> Metrics:
        return accuracy(_replay(held_out.learner, _test_rows(features, settings, held_out), context))

    def evaluate(
        self, features: Features, trained: Trained[ListingSettings, ListingPredictor], context: Context
    ) -> Evaluation:
        learner, everything = trained.held_out.learner, features.frames["rows"]
        rows = _test_rows(features, trained.settings, trained.held_out)
        predictions = _replay(learner, rows, context)
        predictions.insert(0, "row", features.arrays["row"][rows.index] + 1)
        metrics = accuracy(predictions)

        resumed = trained.settings.resume == "champion"
        seen = rows if resumed else everything
        x, y = learner.encoder.encode(seen), np.log1p(seen["sales"].to_numpy())
        if resumed:  # the baselines start from the rows that the champion holds
            x, y = np.vstack([learner.rbf.x, x]), np.append(learner.rbf.y, y)
        rivals = {
            name: predictions[["sales"]].assign(prediction=units(logs))
            for name, logs in baselines(learner.rbf, x, y, len(y) - len(rows)).items()
        }

        final = trained.final.learner
        relevance = diagnostics.relevance(final, x)
        giveaways = diagnostics.giveaways(final.encoder, everything)
        sections = [
            *([figures.giveaway_section(giveaways)] if giveaways else []),
            figures.accuracy_section(predictions, rivals, len(everything) - len(rows), resumed),
            figures.model_section(final, relevance, diagnostics.update_times(final.rbf, x, y)),
        ]
        headline = figures.headline(predictions, metrics, relevance, giveaways)
        scores = {name: accuracy(rival) for name, rival in rivals.items()}
        return Evaluation(metrics, scores, predictions, headline, sections)

    def examples(self, features: Features) -> dict[str, Tables]:
        return {
            "sales": {"listings": features.frames["rows"][-5:].drop(columns="sales").reset_index(drop=True)}
        }


def _shaped_learner(features: Features, settings: ListingSettings) -> tuple[Learner, pd.DataFrame]:
    rows = features.frames["rows"]
    warmup = rows[: features.facts["warmup"]]
    learner = Learner.shaped_by(warmup, warmup["sales"].to_numpy(), settings)
    learner.check_room(len(rows))
    return learner, warmup


def _champion(settings: ListingSettings, context: Context) -> ListingPredictor:
    champion = context.champion()
    if not isinstance(champion, ListingPredictor):
        raise InputError("resume=champion found no champion to carry on from. Run once without resume.")
    kept, defaults = champion.learner.settings, ListingSettings()
    for name in sorted(ListingSettings.model_fields.keys() - {"resume", "warmup", "seed"}):
        if (asked := getattr(settings, name)) not in (getattr(defaults, name), getattr(kept, name)):
            raise InputError(
                f"resume=champion keeps the champion's {name}={getattr(kept, name)}, so it cannot use "
                f"{name}={asked}. Leave {name} unset, or train afresh without resume."
            )
    return champion


def _test_rows(features: Features, settings: ListingSettings, held_out: ListingPredictor) -> pd.DataFrame:
    rows = features.frames["rows"]
    if settings.resume == "none":
        return rows[features.facts["warmup"] :]
    new = held_out.ledger.is_new(rows)
    if not new.any():
        raise InputError(
            f"The champion has already learned all {len(rows):,} rows of listings. Give newer rows."
        )
    return rows[new]


def _replay(learner: Learner, rows: pd.DataFrame, context: Context) -> pd.DataFrame:
    """The rows' keys and sales, with what a copy of `learner` predicted before it learned each."""
    learner, answers = learner.copy(), []
    for start in range(0, len(rows), _PROGRESS_ROWS):
        context.progress("Replaying the stream", start, len(rows))
        part = rows[start : start + _PROGRESS_ROWS]
        answers.append(learner.replay(learner.encoder.encode(part), part["sales"].to_numpy()))
    context.progress("Replaying the stream", len(rows), len(rows))
    known = rows.filter([*KEYS, "sales"]).reset_index(drop=True)
    return known.join(pd.concat(answers, ignore_index=True))


RECIPE = ListingRecipe()
