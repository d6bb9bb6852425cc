from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from tillwise.models.contract import Callbacks
from tillwise.models.listing_sales.evaluation import log_errors
from tillwise.models.listing_sales.memory import Memory, refit_points
from tillwise.models.listing_sales.settings import ListingSettings
from tillwise.models.listing_sales.stream import RefittingStream
from tillwise.models.listing_sales.warmup import Hyperparameters


def shop(count, seed=0, effect=0.0):
    """Sales fall with price and differ by kind. `effect` is added to their logs."""
    rng = np.random.default_rng(seed)
    kind, price = rng.integers(6, size=count), rng.lognormal(3, 0.6, count)
    logs = 7 - np.log(price) + np.array([0, 1, -1, 0.5, -0.5, 1.5])[kind] + effect + rng.normal(0, 0.3, count)
    return pd.DataFrame({"kind": [f"k{k}" for k in kind], "price": price, "sales": np.exp(logs).round()})


def dated(rows):
    return rows.assign(observed_at=pd.date_range("2025-01-01", periods=len(rows), freq="h"))


def rmsle(model, rows):
    return np.sqrt((log_errors(rows.join(model.predict("sales", {"listings": rows}))) ** 2).mean())


@pytest.mark.parametrize("order", ["kind", "price", "sales", ["kind", "sales"]], ids=str)
def test_a_sorted_export_past_max_rows_serves_as_well_as_any(train, order):
    model = train(shop(900).sort_values(order), max_rows=200)[1].final
    assert len(model.y) == 200
    assert rmsle(model, shop(500, seed=1)) < 0.34


def test_rows_are_forgotten_only_where_time_matters(train):
    assert train(dated(shop(800)), max_rows=300)[1].final.drift == 0
    changed = shop(800, effect=1.0 * (np.arange(800) >= 660))
    model = train(dated(changed), max_rows=1000)[1].final
    assert model.drift > 0 and rmsle(model, shop(300, seed=1, effect=1.0)) < 0.4
    assert train(changed)[1].final.drift == 0


@pytest.mark.parametrize("values", [(0.0, 1.0), ("no", "yes"), (np.nan, 1.0)], ids=str)
@pytest.mark.parametrize("timed", [False, True])
def test_a_column_that_varies_only_later_is_learned_even_across_a_resume(train, values, timed):
    promoted = (np.arange(500) >= 400) & (np.arange(500) % 2 == 0)
    rows = shop(500, effect=1.0 * promoted).assign(promoted=np.where(promoted, *values[::-1]))
    rows = dated(rows) if timed else rows
    champion = train(rows[:380])[1].final
    assert "promoted" not in champion.needed_columns("listings")
    resumed, unbroken = train(rows[380:], champion, resume="champion")[1].final, train(rows)[1].final
    new = shop(200, seed=1, effect=1.0).assign(promoted=values[1])
    assert rmsle(resumed, new) == pytest.approx(rmsle(unbroken, new)) and rmsle(resumed, new) < 0.45


def test_a_column_that_begins_to_give_sales_away_is_left_out(train):
    rows = shop(500)
    rows["revenue"] = (rows["price"] * rows["sales"]).where(rows.index >= 350, 0.0)
    champion = train(rows[:340])[1].final
    for model in (train(rows)[1].final, train(rows[340:], champion, resume="champion")[1].final):
        assert model.needed_columns("listings") == ["price", "kind"]


def test_a_column_that_was_never_used_may_be_dropped(train):
    champion = train(shop(200).assign(site="ours"))[1].final
    resumed = train(shop(100, seed=1), champion, resume="champion")[1].final
    assert resumed.needed_columns("listings") == ["price", "kind"]


@pytest.mark.parametrize("seed", range(5))
def test_memory_is_bounded_and_does_not_depend_on_how_the_stream_is_cut(seed):
    rng = np.random.default_rng(seed)
    rows, capacity = dated(shop(1500)), int(rng.integers(10, 400))
    cut = empty = Memory.for_columns(rows.assign(title=rows["price"].astype("str")), ListingSettings())
    for part in np.split(np.arange(1500), np.unique(rng.integers(1, 1500, 6))):
        cut = cut.including(rows.iloc[part], capacity)
    pd.testing.assert_frame_equal(cut.rows, empty.including(rows, capacity).rows)
    assert cut.count == 1500 and len(cut.rows) <= 2.5 * capacity and "title" not in cut.rows
    for count in range(1, 1500):
        last, following = refit_points(count, capacity)
        assert last <= count < following == refit_points(following, capacity)[0]


def test_an_undated_stream_keeps_count_far_past_max_rows():
    rows, settings = shop(400), ListingSettings(max_rows=40)
    empty = Memory.for_columns(rows, settings)
    assert all(empty.including(rows[:count], 40).count == count for count in range(1, 400))
    replayed, skipped = (
        RefittingStream.of(settings, empty, rows[:30]),
        RefittingStream.of(settings, empty, rows),
    )
    replayed.replay(rows[30:])
    np.testing.assert_array_equal(replayed.memory.places, skipped.memory.places)
    np.testing.assert_allclose(replayed.learner.rbf.y, skipped.learner.rbf.y)


def test_the_gate_sees_that_a_window_on_a_sorted_export_would_serve_badly(evaluate):
    rows = shop(400).sort_values(["kind", "sales"])
    windowed, usual = evaluate(rows, window=50), evaluate(rows)
    assert [result.checks[0].passed for result in (windowed, usual)] == [False, True]
    assert usual.predictions["row"].is_monotonic_increasing
    assert usual.metrics["rmsle"] < 1.02 * usual.baselines["online_linear"]["rmsle"]


def test_rows_held_out_at_random_show_that_noise_is_noise(evaluate):
    rows = shop(200).assign(sales=np.sort(shop(200, seed=1)["sales"]))
    assert not evaluate(rows).checks[0].passed
    assert not evaluate(dated(rows)).checks


def test_the_report_gives_each_drivers_direction_and_the_bias_of_totals(train):
    rows = shop(400).assign(size=np.random.default_rng(5).uniform(0, 10, 400))
    rows["sales"] = (rows["sales"] * np.exp(1 - (rows["size"] - 5) ** 2 / 12)).round()
    trainer, trained = train(dated(rows))
    sections = {each.title: each.blocks for each in trainer.evaluate(trained, Callbacks()).sections}
    assert {row[0]: row[1] for row in sections["What drives sales"][1].rows} == {
        "kind": "differs by level",
        "price": "higher sells less",
        "size": "sells most in between",
    }
    assert sections["How the totals add up"][1].rows[0][1] == f"{rows['sales'][120:].sum():,.0f}"


def test_errors_that_keep_jumping_set_off_few_refits(monkeypatch):
    rows, settings = dated(shop(1800)), ListingSettings(max_rows=1200)
    rows["sales"] *= np.exp(np.append(np.zeros(12), [1, 3, 7, 15, 0, 25]).repeat(100))
    stream = RefittingStream.of(settings, Memory.for_columns(rows, settings), rows[:1201])
    monkeypatch.setattr(Hyperparameters, "refit", refit := Mock(wraps=Hyperparameters.refit))
    stream.replay(rows[1201:])
    assert refit.call_count == 2


def test_free_text_and_ids_are_never_stored(train):
    rows = shop(400).assign(
        listing_id=[f"L{row}" for row in range(400)],
        sku=[f"S{row}" for row in range(400)],
        title=[f"A long title that only a few listings share, number {row % 150}" for row in range(400)],
        brand=[f"b{row % 130}" for row in range(400)],  # too varied for a category, so far
        note=[f"Ring customer {row}" if row >= 200 else None for row in range(400)],
    )
    champion = train(rows[:200])[1].final
    assert list(champion.memory.rows) == ["kind", "price", "brand", "note", "sales"]
    resumed = train(rows[200:], champion, resume="champion")[1].final
    assert list(resumed.memory.rows) == ["kind", "price", "brand", "sales"]


@pytest.mark.parametrize("copies", ["other ids", "one id"])
def test_a_repeated_listing_is_never_held_out_from_its_twin(evaluate, copies):
    rows = shop(100).assign(sales=shop(100, seed=1)["sales"])
    rows["listing_id"] = rows.index.astype("str")
    twins = (
        rows.eval("sales = sales + 1")
        if copies == "one id"
        else rows.assign(listing_id=rows["listing_id"] + "b")
    )
    result = evaluate(pd.concat([rows, twins], ignore_index=True))
    assert result.metrics["holdout_rmsle"] > 0.95 * np.log1p(rows["sales"]).std()
    assert not result.checks[0].passed
