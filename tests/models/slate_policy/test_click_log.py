import pandas as pd
import pytest

from tillwise.models.slate_policy.click_log import event_meanings, with_counts
from tillwise.models.slate_policy.fitted.log import Conventions, Log


@pytest.mark.parametrize(
    ("names", "products"),
    [
        (["impression"] * 4 + ["click", "detail_view", "click", "add_to_cart", "purchase"], "abcdaabbb"),
        (["Shown"] * 4 + ["PV", "pv", "Buy"], "abcdabb"),
        (["曝光"] * 4 + ["点击", "点击", "加购"], "abcdabb"),
        (["click", "Add to Cart", "skip", "skip"], "abcd"),
        (["impression"] * 4 + ["Tap", "tap", "addtocart"], "abcdabb"),
    ],
)
def test_logs_in_different_words_count_alike(names, products):
    events = pd.DataFrame({"session_id": "s", "event": names, "product_id": list(products)})
    events["meaning"] = event_meanings(events["event"], {"tap": "click"})
    assert with_counts(events, events["meaning"])[["shown", "clicks"]].sum().tolist() == [4, 2]
    choices = Log.of(events, pd.factorize(events["product_id"])[0], Conventions.of(events)).choices()
    assert len(set(choices.moment)) == 1
    assert (choices.clicked.tolist(), choices.carted.tolist()) == ([1, 1, 0, 0], [0, 1, 0, 0])
