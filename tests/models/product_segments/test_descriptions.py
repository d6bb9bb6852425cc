import re

import numpy as np
import pandas as pd
import pytest

from tests.models.product_segments.conftest import grids, planted
from tests.support import SEGMENTS, as_options, cli, quick, three_groups
from tillwise.models.product_segments.descriptions import describe, number_formats
from tillwise.pipeline.training.bundle import Record


def assert_true(run, products):
    """Check each description against the means that a spreadsheet would give."""
    answer = run.score(products)
    values = products[run.model.preprocessor.metrics].rename(columns=lambda name: name.replace("_", " "))
    for description, rows in values.groupby(answer["segment_description"]):
        words, name, figure = re.fullmatch(r"(.+?)(?: \((.+) about (\S+)\))?", description).groups()
        if figure:
            number = float(figure.rstrip("%").replace(",", "")) / (100 if "%" in figure else 1)
            assert number == pytest.approx(rows[name].mean(), rel=0.02, abs=0.005)
        if words == "middling on every metric":
            assert ((rows.mean() - values.mean()).abs() < values.std() / 2).all()
            continue
        for adjective, metric in (trait.split(" ", 1) for trait in words.split(", ")):
            assert (rows[metric].mean() > values[metric].mean()) == (adjective in ("high", "many", "long"))
    assert answer["segment_description"].nunique() == run.settings.k


@pytest.mark.parametrize("k", [3, 6, 8])
def test_a_real_shops_words_agree_with_its_means(train, online_retail, k):
    first, second = (online_retail.sample(frac=0.7, random_state=seed) for seed in (0, 1))
    assert_true(run := train(first, k=k), first)
    assert_true(train(second, run.model, k=k), second)


@pytest.mark.parametrize("seed", range(8))
def test_words_agree_with_the_means_despite_tails_blanks_and_left_out_products(train, seed):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(0, 2, (200, 3)) * (rng.random((200, 3)) > 0.2)
    values[rng.random((200, 3)) < 0.05] = np.nan
    products = pd.DataFrame(values, columns=list("abc")).assign(product_id=np.arange(200).astype(str))
    assert_true(train(products, k=3 + seed, leave_out_zero="a" if seed % 2 else None), products)


def test_earlier_words_stay_only_while_they_are_true(train):
    products = pd.DataFrame({"product_id": list("abcd"), "price": [9.0, 8, 1, 2], "views": [1.0, 2, 8, 9]})
    run = train(products, k=2)
    labels, earlier = run.model.labels(products), ["few views", "high price, many views"]
    assert describe(run.dataset, run.model.centres, labels, earlier) == ["few views", "low price, many views"]


def test_the_table_of_centres_has_plain_means_in_each_columns_format(train):
    products = planted().round({"visitors": 0, "order_value": 2})
    products.loc[:50, "return_rate"] = np.nan
    run = train(products, k=5)
    grid = grids(run.evaluate())["Centres"]
    groups = [*(rows for _, rows in products.groupby(run.score(products)["segment"])), products]
    for row, rows in zip(grid.rows, groups, strict=True):
        visitors, value, rate = rows[["visitors", "order_value", "return_rate"]].mean()
        assert row[1:4] == [f"{visitors:,.0f}", f"{value:,.2f}", f"{rate:.4f}"]


@pytest.mark.parametrize(
    ("in_percent", "values", "first", "mean"),
    [
        (True, [0.0611, 0.0073], "6.11%", "3.42%"),
        (True, [0.00002, 0.00004], "0.0020%", "0.0030%"),
        (True, [1.5, 0.5], "150.00%", "100.00%"),
        (False, [12.5, 20], "12.5", "16.2"),
        (False, [0.85, 0.39], "0.85", "0.620"),
        (False, [3, 4], "3", "3.50"),
        (False, [1, 0], "1", "50.00%"),
    ],
)
def test_numbers_are_written_as_their_column_is(in_percent, values, first, mean):
    for_cells, for_means = number_formats(np.array(values, float), in_percent)
    assert (format(values[0], for_cells), format(np.mean(values), for_means)) == (first, mean)


def test_per_cent_comes_from_the_cells_and_not_the_name(tmp_path, rendered):
    rows = three_groups().assign(**{"return rate (%)": 0.4, "liked": "12.5%"})  # 0.4 is 0.4%, not 40%
    rows.to_csv(source := tmp_path / "products.csv", index=False)
    cli(
        "fit",
        SEGMENTS,
        "--input",
        f"products={source}",
        *as_options(quick(SEGMENTS)),
        "--out",
        tmp_path / "b",
    )
    assert grids(Record.load(tmp_path / "b"))["Centres"].rows[0][-2:] == ["0.400", "12.50%"]
