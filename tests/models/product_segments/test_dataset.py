import numpy as np
import pandas as pd
import pytest

from tillwise.errors import InputError
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.settings import DataSettings


def dataset(products, **settings):
    return SegmentsDataset.from_tables({"products": products}, DataSettings(**settings))


@pytest.fixture
def tailed():
    rng = np.random.default_rng(0)
    columns = {
        "rate": rng.lognormal(-5, 1.2, 500),
        "profit": rng.lognormal(3, 1.2, 500) - 20,
        "rating": 5 - rng.lognormal(-3, 1, 500),
        "bounce": rng.random(500),
    }
    return pd.DataFrame({"product_id": np.arange(500).astype(str), **columns})


def test_only_tails_that_a_log_shortens_are_logged(tailed):
    assert (dataset(tailed).preprocessor.log_unit > 0).tolist() == [True, True, False, False]
    assert not dataset(tailed, log_above_skew=None).preprocessor.log_unit.any()


def test_units_make_no_difference(tailed):
    in_percent_and_pence = tailed.assign(rate=tailed["rate"] * 100, profit=tailed["profit"] * 100)
    assert dataset(in_percent_and_pence).points == pytest.approx(dataset(tailed).points)


def test_points_map_back_to_the_original_units(tailed):
    found = dataset(tailed.assign(constant=7.0))
    assert found.preprocessor.inverse_transform(found.points) == pytest.approx(found.values)


def test_missing_values_are_imputed_and_counted(tailed):
    tailed.loc[:2, "bounce"] = np.nan
    found = dataset(tailed)
    filled = found.preprocessor.inverse_transform(found.points)[0, 3]
    assert np.isclose(tailed["bounce"], filled, rtol=1e-12).any()
    assert "'bounce' is missing for 3 of 500 products" in found.remarks.notes[0]


@pytest.mark.parametrize("weighting", ["entropy", "equal"])
def test_columns_of_no_use_are_listed_and_change_nothing(tailed, weighting):
    tailed = tailed.drop(columns="rating")
    rounding_error = np.resize([0.3, 0.1 + 0.2], 500)
    wider = tailed.assign(flat=rounding_error, blank=np.nan, title="a", segment=np.arange(500.0) % 3)
    found = dataset(wider, weighting=weighting)
    weights = dataset(tailed, weighting=weighting).preprocessor.weight
    assert found.preprocessor.weight == pytest.approx([*weights, 0])
    assert [note.split("'")[1] for note in found.remarks.notes] == ["blank", "title", "segment", "flat"]


def test_extreme_values_are_pointed_out_unless_left_out(products):
    products.loc[0, "visitors"] = 1e12
    assert "'visitors': extreme values in 1 of 300" in dataset(products).remarks.notes[-1]
    assert "extreme" not in dataset(products, outlier_limit=6).remarks.notes[-1]


def test_the_metrics_setting_chooses_the_columns(tailed):
    assert dataset(tailed, metrics=["bounce", "rate"]).preprocessor.metrics == ["rate", "bounce"]


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda p: p.head(0), {}, "no numeric metric"),
        (lambda p: p.head(1), {}, "at least 2 products"),
        (lambda p: p[["product_id", "name"]], {}, "no numeric metric.*'name': it does not hold numbers"),
        (lambda p: p[["product_id"]].assign(a=1.0, b=0.0), {}, "same for all products"),
        (lambda p: p.assign(sold=0.0), {"leave_out_zero": "sold"}, "300 left out because sold is zero"),
        (lambda p: p, {"metrics": ["visitor"]}, "Did you mean 'visitors'"),
        (lambda p: p, {"leave_out_zero": "name"}, "does not hold numbers"),
        (lambda p: p.join(pd.DataFrame(np.eye(300, 500)).add_prefix("m")), {}, "the limit is 500"),
    ],
)
def test_bad_input_names_the_cause(products, change, settings, message):
    with pytest.raises(InputError, match=message):
        dataset(change(products), **settings)
