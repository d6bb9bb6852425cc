import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.models.product_segments.conftest import METRICS, Run, in_first_format, planted, swept_k
from tillwise.data.state import State
from tillwise.models.product_segments.model import SegmentsModel
from tillwise.models.product_segments.preprocessing import Preprocessor
from tillwise.models.product_segments.settings import DataSettings


@pytest.fixture(scope="module")
def whole():
    return Run(planted(), k=5)


def heaviest(model):
    return METRICS[model.preprocessor.weight.argmax()]


@pytest.mark.parametrize("seed", range(3))
def test_a_blank_takes_the_middle_value_of_the_seven_nearest_products_that_have_one(seed):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random((80, 5)) < 0.15, np.nan, rng.normal(size=(80, 5)))
    space = Preprocessor.fit(list("abcde"), values, DataSettings())
    scaled, expected = (
        (np.where(np.isnan(values), space.median, values) - space.low) / space.span,
        values.copy(),
    )
    for row, metric in np.argwhere(np.isnan(values)):
        distances = (scaled - scaled[row]) ** 2 @ (space.weight * ~np.isnan(values[row]))
        expected[row, metric] = pd.Series(values[distances.argsort(), metric]).dropna()[:7].median()
    np.testing.assert_array_equal(space.impute(values), expected)


def test_a_product_without_its_heaviest_metric_is_placed_by_the_others(whole):
    stored, new = SegmentsModel.from_state(State.of(whole.model, 2), 2), planted(seed=1)
    assert (stored.labels(new.drop(columns=heaviest(stored))) == stored.labels(new)).mean() > 0.99


def test_blanks_in_training_make_no_segment_of_their_own(train, whole):
    products = planted(rows=1200)
    products.loc[::3, heaviest(whole.model)] = np.nan
    assert swept_k(products) == 5
    assert adjusted_rand_score(products.index % 5, train(products, k=5).model.labels(products)) > 0.98


def test_a_released_version_keeps_its_medians_and_the_next_does_not(train, whole):
    released, name = in_first_format(whole.model), heaviest(whole.model)
    blank, at_median = (planted().assign(**{name: value}) for value in (np.nan, planted()[name].median()))
    np.testing.assert_array_equal(released.labels(blank), released.labels(at_median))
    following = train(planted(), released, k=5).model
    assert following.lineage.carried_on
    right = [(model.labels(blank) == model.labels(planted())).mean() for model in (released, following)]
    assert right[0] < 0.9 and right[1] > 0.99


def test_a_metric_that_is_blank_both_times_is_not_what_moved_a_product(train, whole):
    before, name = planted(), heaviest(whole.model)
    before.loc[:4, name] = np.nan
    after = before.copy()
    after.loc[:4, METRICS] = before.loc[[1, 2, 3, 4, 0], METRICS].to_numpy()
    causes = train(after, train(before, k=5).model, k=5).model.lineage.causes
    assert len(causes) == 5 and name not in set(causes["moved_by"])
