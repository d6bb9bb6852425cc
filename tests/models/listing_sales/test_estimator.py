import doctest
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from river import evaluate, metrics
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.utils.validation import check_is_fitted

from tillwise.errors import InputError
from tillwise.models.listing_sales import estimator
from tillwise.models.listing_sales.estimator import OnlineRBF
from tillwise.models.listing_sales.settings import ListingSettings


def pairs(listings):
    return list(zip(listings.drop(columns="sales").to_dict("records"), listings["sales"], strict=True))


def test_river_scores_it_well_ahead_of_a_constant(listings):
    model = OnlineRBF(warmup=100, window=200).clone()
    score = evaluate.progressive_val_score(pairs(listings), model, metrics.RMSLE())
    assert model.settings == {"window": 200}
    assert score.get() < 0.65 * np.log1p(listings["sales"]).std()


@pytest.mark.parametrize("count", [1, 45, 50, 60, 130, 600])
def test_rows_and_blocks_give_the_same_model(listings, count):
    memory = {"max_rows": 70} if count in (45, 130) else {"window": 70}
    by_rows, by_blocks = OnlineRBF(warmup=60, **memory), OnlineRBF(warmup=60, **memory)
    for row, sales in pairs(listings[:count]):
        by_rows.learn_one(row, sales)
    for block in (listings[:count][:5], listings[:count][5:]):
        by_blocks.learn_many(block.drop(columns="sales"), block["sales"])
    np.testing.assert_allclose(by_rows.predict_interval(listings), by_blocks.predict_interval(listings), 1e-6)
    assert by_rows.predict_one(pairs(listings)[9][0]) == pytest.approx(by_blocks.predict(listings)[9])


def test_it_is_the_model_that_the_pipeline_trains(listings, train):
    model = OnlineRBF(warmup=100)
    model.learn_many(listings, listings["sales"])
    trained = train(listings, warmup=100)[1].final.predict("sales", {"listings": listings})
    np.testing.assert_allclose(model.predict_interval(listings), trained, 1e-6)
    assert "main_credit_share" in model.notes[0]


def test_arrays_work_and_the_state_stops_growing():
    x = np.random.default_rng(0).uniform(0, 9, (2000, 2))
    model, sizes = OnlineRBF(warmup=50, window=50), []
    for number, row in enumerate(x):
        model.learn_one(dict(enumerate(row)), 10 * row[0])
        if number in (600, 1999):
            sizes.append(len(pickle.dumps(model)))
    assert sizes[0] == sizes[1]
    assert model.predict([[5, 1]]) == pytest.approx([50], rel=0.05)


@pytest.mark.parametrize("learned", [1, 40])
@pytest.mark.parametrize(("row", "sales"), [({}, -1), ({}, np.nan), ({"price": np.inf}, 1)])
def test_a_bad_row_is_refused_and_leaves_no_trace(listings, learned, row, sales):
    spared, given_bad_row = OnlineRBF(warmup=30), OnlineRBF(warmup=30)
    spared.learn_many(listings[:50], listings["sales"][:50])
    given_bad_row.learn_many(listings[:learned], listings["sales"][:learned])
    with pytest.raises(InputError, match="finite"):
        given_bad_row.learn_one(row, sales)
    given_bad_row.learn_many(listings[learned:50], listings["sales"][learned:50])
    np.testing.assert_allclose(given_bad_row.predict(listings), spared.predict(listings), 1e-6)


def test_a_clone_has_every_setting_and_has_learned_nothing(listings):
    given = {"warmup": 50, "window": 80, "ignore": ["price"], "levels": {"images": [1, 2, 3]}}
    model = OnlineRBF(**given).fit(listings, listings["sales"])
    check_is_fitted(model)
    copy = clone(clone(model))
    assert is_regressor(copy)
    assert copy.get_params() == ListingSettings().model_dump() | given | {"mode": "window"}
    with pytest.raises(NotFittedError):
        check_is_fitted(copy)
    np.testing.assert_array_equal(
        copy.fit(listings, listings["sales"]).predict(listings), model.predict(listings)
    )


def test_fit_starts_afresh(listings):
    early, late = listings[:300], listings[300:]
    used = OnlineRBF(warmup=50).fit(early, early["sales"]).fit(late, late["sales"])
    fresh = OnlineRBF(warmup=50).fit(late, late["sales"])
    np.testing.assert_array_equal(used.predict(listings), fresh.predict(listings))


def test_set_params_forgets_the_rows_unless_it_is_refused(listings):
    model = OnlineRBF(warmup=50, window=80).fit(listings, listings["sales"])
    with pytest.raises(ValueError, match="windw"):
        model.set_params(windw=100)
    assert model.settings == {"window": 80} and model.predict_one({}) > 0
    model.set_params(warmup=60, kernel="gaussian")
    assert (model.warmup, model.settings) == (60, {"window": 80, "kernel": "gaussian"})
    assert model.predict_one({}) == 0


@pytest.mark.parametrize("form", ["frame", "numbers", "objects"])
def test_cross_validation_equals_fitting_each_fold(listings, form):
    x, y = listings[:240].drop(columns=["sales", "listing_id", "observed_at"]), listings["sales"][:240]
    x = x.select_dtypes("number") if form == "numbers" else x
    expected = []
    for train, test in KFold(3).split(x):
        model = OnlineRBF(warmup=100)
        model.learn_many(x.iloc[train], y.iloc[train])
        pair = y.iloc[test], model.predict(x.iloc[test])
        expected.append([r2_score(*pair), -mean_absolute_error(*pair)])
    given = (x, y) if form == "frame" else (x.to_numpy(), y.to_numpy())
    scoring = {"own": OnlineRBF.score, "named": "neg_mean_absolute_error"}
    scores = cross_validate(OnlineRBF(warmup=100), *given, cv=3, scoring=scoring, error_score="raise")
    np.testing.assert_allclose(np.column_stack([scores["test_own"], scores["test_named"]]), expected)


def test_a_grid_search_finds_the_better_settings(listings):
    grid = {"window": np.array([10, 300]), "width_factor": [0.001, 1.0]}
    search = GridSearchCV(OnlineRBF(warmup=100), grid, cv=2, error_score="raise")
    search.fit(listings.drop(columns="sales"), listings["sales"])
    assert search.best_params_ == {"window": 300, "width_factor": 1}
    assert search.predict(listings).shape == (600,)


def test_it_works_without_river():
    code = """
import sys
sys.modules["river"] = None
from sklearn.base import clone
from tillwise.models.listing_sales.estimator import OnlineRBF
x, y = [[n] for n in range(40)], range(40)
assert clone(OnlineRBF(warmup=20)).fit(x, y).score(x, y) > 0.99
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_docstrings_example_runs():
    result = doctest.testmod(estimator)
    assert result.attempted and not result.failed


def test_an_array_is_refused_by_a_model_that_learned_from_named_columns():
    rows = pd.DataFrame({"price": np.arange(1.0, 61)})
    model = OnlineRBF(warmup=20).fit(rows, 600 / rows["price"])
    with pytest.raises(InputError, match="lack 'price'"):
        model.predict(rows.to_numpy())
