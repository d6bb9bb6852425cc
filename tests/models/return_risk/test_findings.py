import numpy as np
import pandas as pd
import pytest

from tests.models.return_risk.test_trainer import evaluated
from tests.support import cli, status
from tillwise.data.sample.returns import return_tables
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.noise import margin, paired_margin
from tillwise.models.return_risk.dataset import ReturnRiskDataset, holdouts_for_validation, windows_for_test
from tillwise.models.return_risk.evaluation import line_metrics, line_scores
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import LINES, LISTS
from tillwise.models.return_risk.trainer import ReturnRiskTrainer

SETTINGS = ReturnSettings(trees=20)


def evaluate(tables):
    data = ReturnRiskDataset.from_tables(tables, SETTINGS)
    return evaluated(data, SETTINGS, ReturnRiskTrainer(data).fit(SETTINGS, Callbacks()))


def beats(result, objective, baseline):
    metric = objective.metric
    noise = paired_margin(result.replicates["model"], result.replicates[baseline], metric)
    return objective.lead(result.metrics[metric], result.baselines[baseline][metric]) > noise


def test_shuffled_returns_earn_no_lead_though_people_buy_again(typed):
    tables = typed(**return_tables(Shop(scale=0.6)))
    orders = tables["orders"].drop(columns="returned_at")
    orders["returned"] = np.random.default_rng(0).permutation(orders["returned"])
    result = evaluate(tables | {"orders": orders})
    assert beats(result, LISTS, "popularity") and not beats(result, LISTS, "buy_again")
    assert "Nothing was found" in result.headline
    assert "not clearly better than listing what they usually buy" in result.headline


def test_one_large_return_does_not_fail_a_sound_model(real_data, typed):
    orders = pd.read_parquet(real_data / "online_retail" / "orders.parquet").query(
        "ordered_at < '2011-07-23'"
    )
    known = orders["returned_at"] < "2011-07-23"
    result = evaluate(
        typed(orders=orders.assign(returned=known, returned_at=orders["returned_at"].where(known)))
    )
    assert result.predictions["window"].max() > 1
    assert beats(result, LINES, "overall_rate")


def test_each_window_is_scored_from_its_own_past(typed):
    tables = typed(**return_tables(Shop(scale=0.15)))
    data = ReturnRiskDataset.from_tables(tables, SETTINGS)
    windows, result = windows_for_test(data, SETTINGS), evaluate(tables)
    assert len(windows) > 1
    assert (
        windows_for_test(data, ReturnSettings(test_windows=1)) == windows[-1:] == [(data.cut(0.2), data.end)]
    )
    assert all(each.known.end < windows[0][0] for each in holdouts_for_validation(data, SETTINGS))
    rows = result.predictions
    assert len(rows) == len(data.since(windows[0][0]))
    assert line_metrics(rows).items() <= result.metrics.items()
    for (start, _), (_, window) in zip(windows, rows.groupby("window"), strict=True):
        model = ReturnRiskTrainer(data.until(start)).fit_all(SETTINGS, Callbacks())
        expected = model.predict_lines(window, {})["return_probability"]
        np.testing.assert_allclose(window["return_probability"], expected)


def test_the_noise_allows_for_customers_whose_lines_move_together():
    def scores(seed):
        customer = np.tile(np.arange(200), 30)
        returned = (np.random.default_rng(seed).random(200) < 0.3)[customer]
        lines = {"customer_id": customer.astype(str), "returned": returned}
        return line_scores(
            pd.DataFrame(lines).assign(
                order_id=None, ordered_at=pd.NaT, return_probability=0.3, share_due=1.0
            )
        )

    runs = [scores(seed) for seed in range(60)]
    spread = np.std([run.metrics[LINES.metric] for run in runs])
    assert np.mean([margin(run.replicates[LINES.metric]) for run in runs]) == pytest.approx(
        2 * spread, rel=0.25
    )


def test_a_shop_of_guests_gets_line_probabilities_and_no_score_for_lists(typed, tmp_path):
    tables = return_tables(Shop(scale=0.3))
    orders = tables["orders"].assign(customer_id=None)
    result = evaluate(typed(orders=orders))
    assert LISTS.metric not in result.metrics and "Too few customers" in result.headline
    assert [(check.passed, check.only_for) for check in result.checks] == [(False, LISTS.only_for)]

    orders.to_parquet(path := tmp_path / "orders.parquet")
    cli("run", "return_risk", "--input", f"orders={path}", "--trials", 2, "--set", "trees=20")
    assert status("return_risk")["champion"] == 1
