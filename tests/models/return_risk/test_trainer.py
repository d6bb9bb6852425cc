from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tests.models.return_risk.test_dataset import small_shop
from tillwise.data.sample.returns import planted_orders, return_tables
from tillwise.data.sample.shop import Shop
from tillwise.data.state import State
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.return_risk.classifier import ReasonCode
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.evaluation import line_metrics
from tillwise.models.return_risk.fitting import fit_classifier
from tillwise.models.return_risk.rows import TrainingRows
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import SPEC
from tillwise.models.return_risk.trainer import ReturnRiskTrainer

SETTINGS, DEFAULTS = ReturnSettings(trees=10), ReturnSettings()


def evaluated(trainer, model):
    return trainer.evaluate(Trained(model.settings, model, model), Callbacks())


def test_the_evaluation_beats_its_baselines_and_can_be_recomputed(shop_trainer, shop_model):
    result = evaluated(shop_trainer, shop_model)
    rows, metrics = result.predictions, result.metrics
    tested = shop_trainer.test(shop_model.settings, shop_model, Callbacks())
    assert tested == (metrics, result.replicates["model"])
    assert metrics["roc_auc"] == roc_auc_score(rows["returned"], rows["return_probability"])
    so_far = rows["return_probability"] * rows["share_due"]
    assert metrics["log_loss_to_date"] == pytest.approx(log_loss(rows["returned"], so_far))
    for name in ("overall_rate", "customer_rate", "product_rate"):
        assert metrics["log_loss_to_date"] < result.baselines[name]["log_loss_to_date"]
    assert metrics["log_loss_to_date"] != result.baselines["without_the_walk"]["log_loss_to_date"]


@pytest.mark.parametrize("objective", ["ndcg_at_15", "log_loss_to_date"])
def test_validation_never_sees_the_test_period(shop_tables, shop_dataset, shop_model, objective):
    orders, cut = shop_tables["orders"].copy(), shop_model.history.as_of
    orders.loc[orders["ordered_at"] >= cut, "returned"] = 1
    changed = ReturnRiskDataset.from_tables(shop_tables | {"orders": orders}, SETTINGS)
    before, after = (
        ReturnRiskTrainer(each).validate(SETTINGS, objective, Callbacks()) for each in (shop_dataset, changed)
    )
    assert before == after


@pytest.mark.parametrize(
    "columns",
    [
        {"customer_id": np.arange(200), "price": np.nan},
        {"product_id": 1, "customer_id": 1, "returned": True},
        {"ordered_at": pd.to_datetime(["2025-01-01"] * 150 + ["2025-02-01"] * 50)},
    ],
    ids=["nobody comes twice", "everything comes back", "two dates"],
)
def test_a_small_shop_gets_a_result(typed, columns):
    trainer = ReturnRiskTrainer(ReturnRiskDataset.from_tables(typed(orders=small_shop(**columns)), SETTINGS))
    result = evaluated(trainer, trainer.fit(SETTINGS, Callbacks()))
    for objective in SPEC.objectives:
        validation = trainer.validate(SETTINGS, objective.metric, Callbacks())
        for metrics in (validation, result.metrics, result.baselines[objective.trivial_baseline]):
            assert np.isfinite(metrics[objective.metric])
    rows = result.predictions
    assert rows["return_probability"].mean() == pytest.approx(rows["returned"].mean(), abs=0.05)
    assert rows["reason_1"].notna().all()


def test_fit_all_gives_the_refitted_model(shop_dataset, shop_model):
    refitted = State.of(ReturnRiskTrainer(shop_dataset).refit(SETTINGS, shop_model, Callbacks()))
    direct = State.of(ReturnRiskTrainer(shop_dataset).fit_all(SETTINGS, Callbacks()))
    assert direct.facts == refitted.facts and direct.facts["as_of"] == shop_dataset.end.isoformat()
    np.testing.assert_equal(direct.arrays, refitted.arrays)


def test_rows_are_built_again_only_when_they_would_differ(typed):
    trainer = ReturnRiskTrainer(ReturnRiskDataset.from_tables(typed(orders=small_shop()), SETTINGS))

    def builds_rows(fit, **changes):
        steps = []
        fit(SETTINGS.model_copy(update=changes), Callbacks(progress=lambda *step: steps.append(step)))
        return bool(steps)

    assert builds_rows(trainer.fit)
    assert not builds_rows(trainer.fit, shrinkage=5.0, tree_depth=2)
    assert builds_rows(trainer.fit, alpha=0.2)
    assert builds_rows(trainer.fit_all, alpha=0.2)


def test_changing_later_outcomes_changes_no_earlier_features(shop_dataset):
    data = shop_dataset
    lines, moment = data.lines, data.cut(0.45)
    # Redraw all that was not settled at that moment, open orders included.
    comes_back = np.random.default_rng(0).random(len(lines)) < 0.5
    redrawn = (lines["ordered_at"].clip(lower=moment) + pd.Timedelta(hours=1)).where(comes_back)
    changed = lines.assign(returned_at=lines["returned_at"].where(lines["returned_at"] < moment, redrawn))
    before, after = (
        TrainingRows.build(replace(data, lines=each), DEFAULTS, Callbacks()).features
        for each in (lines, changed)
    )
    earlier = lines["ordered_at"][before.index] <= moment
    assert earlier.sum() > 4000
    pd.testing.assert_frame_equal(before[earlier], after[earlier], check_exact=True)
    assert not before["customer_lift"][~earlier].equals(after["customer_lift"][~earlier])


def test_lines_without_time_to_come_back_do_not_drag_the_chances_down():
    rng, count = np.random.default_rng(0), 20_000
    risky, due = rng.integers(0, 2, count).astype(float), rng.random(count)
    chance = np.where(risky, 0.8, 0.2)
    returned = rng.random(count) < chance * due
    rows = TrainingRows(pd.DataFrame({"risky": risky}), frozenset(), returned, due, np.ones(count), 0.5)
    model = fit_classifier(rows, ReturnSettings(shrinkage=100))
    effects = model.effects([ReasonCode({"risky": np.array([0.0, 1.0])}, "", "")])
    np.testing.assert_allclose(model.probabilities(effects), [0.2, 0.8], atol=0.03)


def test_sampled_rows_stand_for_the_whole(shop_dataset):
    data = shop_dataset
    rows = TrainingRows.build(data, DEFAULTS, Callbacks(), most=1500)
    assert len(rows.returned) < 3000
    assert np.average(rows.returned, weights=rows.weights(rows.rate)) == pytest.approx(0.12, abs=0.01)


@pytest.mark.parametrize("rate", [0.02, 0.5])
def test_probabilities_are_calibrated_on_the_sample_shop(typed, rate):
    dataset = ReturnRiskDataset.from_tables(typed(**return_tables(Shop(), rate)), DEFAULTS)
    model = ReturnRiskTrainer(dataset).fit(DEFAULTS, Callbacks())
    later = planted_orders(Shop(), rate).query("ordered_at >= @model.history.as_of")
    scored = model.predict_lines(later, {}).assign(returned=later["comes_back"], share_due=1.0)
    assert line_metrics(scored)["calibration_error_to_date"] < 0.02
    assert scored["return_probability"].mean() == pytest.approx(later["chance"].mean(), rel=0.15)
    assert scored["return_probability"].corr(later["chance"]) > 0.5


def test_real_orders_are_ranked_well(retail_dataset):
    trainer = ReturnRiskTrainer(retail_dataset)
    metrics = trainer.test(DEFAULTS, trainer.fit(DEFAULTS, Callbacks()), Callbacks()).metrics
    assert metrics["roc_auc"] >= 0.84 and metrics["average_precision"] >= 0.06
