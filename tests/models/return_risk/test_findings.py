import numpy as np
import pandas as pd
import pytest

from tests.models.return_risk.test_dataset import small_shop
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
from tillwise.models.return_risk.trainer import ReturnRiskTrainer, score_lines

SETTINGS = ReturnSettings(trees=20)


def evaluate(tables):
    trainer = ReturnRiskTrainer(ReturnRiskDataset.from_tables(tables, SETTINGS))
    return evaluated(trainer, trainer.fit(SETTINGS, Callbacks()))


def fitted_before(data, start):
    return ReturnRiskTrainer(data.until(start)).fit_all(SETTINGS, Callbacks())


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
    orders = orders.assign(returned=known, returned_at=orders["returned_at"].where(known))
    data, windows = ReturnRiskDataset.from_tables(typed(orders=orders), SETTINGS), []
    for start, stop in windows_for_test(data, SETTINGS):
        model = fitted_before(data, start)
        windows.append(score_lines(model, data, stop).assign(overall_rate=model.history.rate))
    scored = pd.concat(windows, ignore_index=True)
    ours, theirs = line_scores(scored), line_scores(scored.eval("return_probability = overall_rate"))
    lead = LINES.lead(ours.metrics[LINES.metric], theirs.metrics[LINES.metric])
    assert len(windows) > 1 and lead > paired_margin(ours.replicates, theirs.replicates, LINES.metric)


def test_each_window_is_scored_from_its_own_past(typed):
    tables = typed(orders=return_tables(Shop(scale=0.15))["orders"])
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
        expected = fitted_before(data, start).predict_lines(window, {})["return_probability"]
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
    result = evaluate(typed(orders=small_shop(customer_id=None)))
    assert LISTS.metric not in result.metrics and "Too few customers" in result.headline
    assert [(check.passed, check.only_for) for check in result.checks] == [(False, LISTS.only_for)]

    orders = return_tables(Shop(scale=0.3))["orders"].assign(customer_id=None)
    orders.to_parquet(path := tmp_path / "orders.parquet")
    cli("run", "return_risk", "--input", f"orders={path}", "--trials", 2, "--set", "trees=20")
    assert status("return_risk")["champion"] == 1
