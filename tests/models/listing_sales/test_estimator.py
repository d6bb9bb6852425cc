import pickle

import numpy as np
import pytest
from river import evaluate, metrics

from tillwise.errors import InputError
from tillwise.models.listing_sales.estimator import OnlineRBF


def pairs(listings):
    return list(zip(listings.drop(columns="sales").to_dict("records"), listings["sales"], strict=True))


def test_river_scores_it_well_ahead_of_a_constant(listings):
    model = OnlineRBF(warmup=100, window=200).clone()
    score = evaluate.progressive_val_score(pairs(listings), model, metrics.RMSLE())
    assert model.settings == {"window": 200}
    assert score.get() < 0.65 * np.log1p(listings["sales"]).std()


@pytest.mark.parametrize("count", [1, 45, 60, 600])
def test_rows_and_blocks_give_the_same_model(listings, count):
    by_rows, by_blocks = OnlineRBF(warmup=60, window=70), OnlineRBF(warmup=60, window=70)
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
