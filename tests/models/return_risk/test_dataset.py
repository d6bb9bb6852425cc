import numpy as np
import pandas as pd
import pytest

from tillwise.errors import InputError
from tillwise.models.return_risk.dataset import ReturnRiskDataset, holdouts_for_test, holdouts_for_validation
from tillwise.models.return_risk.settings import FOLDS, ReturnSettings


def small_shop(count=200, **columns):
    rng = np.random.default_rng(0)
    usual = {
        "customer_id": rng.integers(0, 20, count),
        "product_id": rng.integers(0, 8, count),
        "ordered_at": pd.date_range("2025", periods=count),
        "price": 10.0,
        "returned": np.arange(count) % 9 == 0,
    }
    return pd.DataFrame(usual | columns)


def pairs(frame):
    return set(zip(frame["customer_id"], frame["product_id"], strict=True))


def test_the_time_split_knows_nothing_after_its_cut(shop_dataset):
    data, settings = shop_dataset, ReturnSettings()
    test = holdouts_for_test(data, settings)[0]
    known, cut = test.known.lines, test.known.end
    assert len(known) == pytest.approx(0.8 * len(data.lines), abs=10)
    assert max(known["ordered_at"].max(), known["returned_at"].max()) < cut
    assert known["returned_at"].count() < data.before(cut)["returned_at"].count()
    for validation in holdouts_for_validation(data, settings):
        assert pairs(validation.returns) <= pairs(known.dropna(subset="returned_at"))


def test_the_paper_folds_share_out_the_returns_of_frequent_returners(shop_dataset):
    data = shop_dataset
    returned = data.lines.dropna(subset=["returned_at", "customer_id"])
    frequent = pairs(returned[returned.groupby("customer_id").transform("size") > 2])
    folds = [holdouts_for_test(data, ReturnSettings(split="paper", fold=fold))[0] for fold in range(FOLDS)]
    assert sum(len(fold.returns) for fold in folds) == len(frequent)
    assert set.union(*(pairs(fold.returns) for fold in folds)) == frequent
    for fold in folds:
        assert pairs(fold.known.lines.dropna(subset="returned_at")) == frequent - pairs(fold.returns)


@pytest.mark.parametrize(
    ("tables", "settings", "message"),
    [
        ({"orders": small_shop(50)}, {}, "only 5 returns known before"),
        ({"orders": small_shop(ordered_at=pd.Timestamp("2025"))}, {}, "same ordered_at"),
        ({"orders": small_shop(returned=np.arange(200) < 30)}, {}, "No line ordered since"),
        ({"orders": small_shop(customer_id=np.arange(200))}, {"split": "paper"}, "Use split=time"),
        ({"orders": small_shop(), "customers": pd.DataFrame({"customer_id": ["007"]})}, {}, "leading zeros"),
    ],
)
def test_data_that_cannot_be_tested_is_refused(typed, tables, settings, message):
    with pytest.raises(InputError, match=message):
        ReturnRiskDataset.from_tables(typed(**tables), ReturnSettings(**settings))
