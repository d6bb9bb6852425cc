import numpy as np
import pandas as pd
import pytest

from tillwise.errors import InputError
from tillwise.models.listing_sales.evaluation import accuracy
from tillwise.models.listing_sales.resuming import new_rows
from tillwise.models.listing_sales.settings import ListingSettings

OUTPUTS = ["prediction", "lower", "upper", "expected_sales"]


@pytest.mark.parametrize("first_given", [0, 250, 400], ids=["everything", "overlap", "only new"])
@pytest.mark.parametrize("dropped", [[], ["observed_at"], ["observed_at", "listing_id"]])
def test_resuming_equals_one_unbroken_run(listings, train, first_given, dropped):
    memory = {"window": 150} if first_given == 250 else {"max_rows": 150}
    rows = listings.drop(columns=dropped)
    attributes = listings.columns.drop(["observed_at", "listing_id"])
    rows.loc[[300, 450, 451], attributes] = rows.loc[[7, 7, 7], attributes].to_numpy()
    unbroken = train(rows, warmup=100, **memory)[1].final
    assert len(unbroken.seen.fingerprints) == (597 if "listing_id" in dropped else 600)
    champion = train(rows[:400], warmup=100, **memory)[1].final
    resumed = train(rows[first_given:], champion, resume="champion")[1].final
    np.testing.assert_array_equal(resumed.seen.fingerprints, unbroken.seen.fingerprints)
    tables = {"listings": rows}
    pd.testing.assert_frame_equal(
        resumed.predict("sales", tables), unbroken.predict("sales", tables), rtol=1e-9
    )


@pytest.mark.parametrize("mode", ["auto", "window", "incremental"])
def test_the_new_rows_are_the_test_rows(listings, train, evaluate, mode):
    unbroken = evaluate(listings, warmup=100, mode=mode)
    champion = train(listings[:400], warmup=100, mode=mode)[1].final
    resumed = evaluate(listings, champion, resume="champion")
    assert resumed.predictions["row"].tolist() == list(range(401, 601))
    np.testing.assert_allclose(resumed.predictions[OUTPUTS], unbroken.predictions[OUTPUTS][-200:], 1e-9)
    assert resumed.metrics["rmsle"] < resumed.baselines["running_mean"]["rmsle"]


def test_a_reordered_export_of_listings_that_look_alike_is_still_recognised(listings, train):
    rows = listings[["category", "images", "sales"]]
    found = new_rows(train(rows[:400])[1].final, rows.sample(frac=1, random_state=0))
    assert found.value_counts().to_dict() == rows[400:].value_counts().to_dict()


def test_what_cannot_be_resumed_is_explained(listings, train):
    champion = train(listings[:400], window=150)[1].final
    with pytest.raises(InputError, match="no champion"):
        train(listings, resume="champion")
    with pytest.raises(InputError, match="already learned all 300 rows"):
        train(listings[50:350], champion, resume="champion")
    with pytest.raises(InputError, match="no column 'price'"):
        train(listings.drop(columns="price"), champion, resume="champion")
    with pytest.raises(InputError, match="window=150, so it cannot use window=200"):
        train(listings, champion, resume="champion", window=200)


def test_resuming_sweeps_nothing():
    assert ListingSettings().search_space().keys() == {"kernel", "width_factor", "ridge_factor"}
    assert "window" in ListingSettings(mode="window").search_space()
    assert ListingSettings(resume="champion").search_space() == {}


def test_scoring_takes_unknown_and_absent_values(listings, train):
    model = train(listings)[1].final
    odd = pd.DataFrame({"category": ["hats", None], "credit": ["其他", "9心"], "price": [np.nan, 1e12]})
    answer = model.predict("sales", {"listings": odd})
    assert answer.eval("0 <= lower < prediction < upper < 1e4").all()


def test_live_accuracy_finds_sales_that_arrive_later(listings, train):
    model, later = train(listings[:500])[1].final, listings[500:].reset_index(drop=True)
    scored = later.join(model.predict("sales", {"listings": later}))
    unknown = scored.drop(columns="sales")
    assert model.live_accuracy("sales", unknown, {"listings": later[::-1]}) == accuracy(scored)
    assert model.live_accuracy("sales", unknown, {"listings": listings[:500]}) == {}
