import numpy as np
import pandas as pd
import pytest

from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks
from tillwise.models.listing_sales.dataset import ListingDataset
from tillwise.models.listing_sales.encoder import leaks_among
from tillwise.models.listing_sales.estimator import OnlineRBF
from tillwise.models.listing_sales.settings import ListingSettings


def revenue(rows):
    return rows["price"] * rows["sales"]


def noise(rows, spread, seed=0):
    return np.random.default_rng(seed).lognormal(0, spread, len(rows))


def bands(sales):
    return pd.cut(sales, [-1, 9, 49, 199, np.inf], labels=["few", "10+", "50+", "200+"]).astype("str")


# No name says what a column is, so each is judged by its figures.
LEAKS = {
    "revenue": revenue,
    "after a discount": lambda rows: revenue(rows) * (1 - rows["discount"].fillna(0)) * noise(rows, 0.02),
    "rounded": lambda rows: revenue(rows).map(lambda value: float(f"{value:.1e}")),
    "noisy": lambda rows: revenue(rows) * noise(rows, 0.15),
    "partly blank": lambda rows: (revenue(rows) * noise(rows, 0.02)).where(rows.index % 4 == 0),
    "with wild rows": lambda rows: revenue(rows).where(rows.index % 25 > 0, 7.0),
    "at a price not given": lambda rows: rows["sales"] * (40 * noise(rows, 1)).round(2),
    "only of late": lambda rows: (revenue(rows) * noise(rows, 0.02)).where(
        rows.index > len(rows) / 3, noise(rows, 2)
    ),
    "rank": lambda rows: rows["sales"].rank(ascending=False, method="first"),
    "rank in category": lambda rows: rows.groupby("category")["sales"].rank(ascending=False),
    "label": lambda rows: bands(rows["sales"]),
    "stale label": lambda rows: bands(rows["sales"] * noise(rows, 0.02)),
    "band's floor": lambda rows: 10 ** np.floor(np.log10(rows["sales"] + 0.5)),
    "bestseller": lambda rows: rows["sales"] > rows["sales"].quantile(0.9),
    "stock left": lambda rows: rows["stock"] - rows["sales"],
    "conversion": lambda rows: (rows["sales"] / rows["views"]).round(4),
    "weeks of cover": lambda rows: (rows["stock"] / rows["sales"]).replace(np.inf, np.nan),
}


@pytest.fixture(scope="module", params=["shop", "shopee"])
def honest(request, typed):
    if request.param == "shopee":
        rows = request.getfixturevalue("shopee")
    else:
        rows = typed(ListingDataset.sample(Shop(scale=0.3))["listings"])
        rows["views"] = (20 * (rows["favourites"] + 5) * noise(rows, 0.4, 1)).round()
    return rows.assign(stock=(rows["sales"].max() * (1 + noise(rows, 1, 2))).round())


def leaking(rows, **settings):
    return list(leaks_among(rows, rows["sales"].to_numpy(), ListingSettings(**settings)))


@pytest.mark.parametrize("kind", LEAKS)
def test_the_guilty_column_is_found_and_no_other(honest, kind):
    assert leaking(honest.assign(x=LEAKS[kind](honest))) == ["x"]


def test_all_of_them_are_found_at_once(honest):
    leaks = {f"x{number}": leak(honest) for number, leak in enumerate(LEAKS.values())}
    assert set(leaking(honest.assign(**leaks))) == set(leaks)


def test_honest_columns_stay_in_files_of_any_size(honest):
    for size in (30, 60, 200, len(honest)):
        for start in range(0, len(honest) - size + 1, len(honest) // 8):
            assert not leaking(honest[start : start + size])


@pytest.mark.parametrize("unsold", [0, 0.5, 0.9])
def test_review_counts_stay_however_many_listings_sold_nothing(shopee, unsold):
    sold = np.random.default_rng(0).random(len(shopee)) >= unsold
    assert not leaking(shopee.assign(sales=shopee["sales"] * sold, reviews=shopee["reviews"] * sold))


def test_a_review_from_every_third_buyer_is_an_honest_signal(shopee):
    assert not leaking(
        shopee.assign(reviews=np.random.default_rng(0).binomial(shopee["sales"].astype(int), 0.3))
    )


def test_kinds_of_product_that_sell_far_apart_are_not_bands():
    rows = pd.DataFrame({"kind": ["piano", "guitar", "string"] * 100})
    assert not leaking(rows.assign(sales=(np.tile([5, 100, 2000], 100) * noise(rows, 0.2)).round()))


def test_a_column_that_is_filled_only_after_a_sale_is_found(listings):
    rows = listings.assign(sales=listings["sales"] // 10)
    assert leaking(rows.assign(days_to_ship=rows["images"].where(rows["sales"] > 0))) == ["days_to_ship"]


def test_ignoring_one_side_neither_hides_nor_blames_the_other(listings):
    rows = listings.assign(revenue=revenue(listings) * noise(listings, 0.1))
    assert leaking(rows, ignore=["price"]) == ["revenue"]
    assert not leaking(rows, ignore=["revenue"])


def test_shopee_scores_with_revenue_as_it_does_without(shopee, evaluate):
    rows = shopee[::12]
    usual, result = evaluate(rows), evaluate(rows.assign(revenue=revenue(rows)))
    assert (result.metrics, result.baselines) == (usual.metrics, usual.baselines)
    assert "Left out for giving sales away: 'revenue'." in result.headline


def test_a_leak_is_named_and_is_learned_only_if_trusted(listings, train):
    rows = listings.assign(revenue=revenue(listings))
    trainer, trained = train(rows)
    assert "'revenue' of listings is not used: together with 'price'" in trainer.dataset.remarks.notes[0]
    assert trained.final.learned_columns("listings") == train(listings)[1].final.learned_columns("listings")
    trainer, trusting = train(rows, trust=["revenue"])
    assert {"revenue", "price"} <= set(trusting.final.learned_columns("listings"))
    assert "Take care: 'revenue' is trusted" in trainer.evaluate(trusting, Callbacks()).headline


@pytest.mark.parametrize("kind", ["revenue", "label", "stock left"])
def test_a_champion_that_learned_a_leak_is_resumed_only_if_it_is_trusted(listings, train, kind):
    rows = listings.assign(stock=(5000 * noise(listings, 0.5)).round())
    rows["x"] = LEAKS[kind](rows)
    champion = train(rows[:500], trust=["x"])[1].final
    champion.settings.trust.clear()  # as one stored before there was such a setting
    with pytest.raises(InputError, match=r"learned from 'x'.*Train afresh"):
        train(rows[500:510], champion, resume="champion")
    trusting = train(rows[500:510], champion, resume="champion", trust=["x"])[1].final
    assert "x" in train(rows[510:], trusting, resume="champion")[1].final.learned_columns("listings")


def test_a_champion_that_left_a_leak_out_resumes_without_it(listings, train):
    rows = listings.assign(revenue=revenue(listings))
    champion = train(rows[:500])[1].final
    assert "revenue" not in train(rows, champion, resume="champion")[1].final.learned_columns("listings")
    with pytest.raises(InputError, match="does not use"):
        train(rows, champion, resume="champion", trust=["revenue"])


def test_the_online_estimator_leaves_a_leak_out_unless_it_is_trusted(listings):
    rows, sales = listings.assign(revenue=revenue(listings)), listings["sales"]
    with pytest.warns(UserWarning, match="'revenue' of listings is not used"):
        model = OnlineRBF(warmup=100).fit(rows, sales)
    usual = OnlineRBF(warmup=100).fit(listings, sales).predict(listings)
    np.testing.assert_array_equal(model.predict(listings), usual)
    assert "'revenue'" in model.notes[0]
    assert OnlineRBF(warmup=100, trust=["revenue"]).fit(rows, sales).score(rows, sales) > 0.95
