import io
import json

import numpy as np
import pandas as pd
import pytest
from python_calamine import CalamineWorkbook
from sklearn.metrics import adjusted_rand_score

import tillwise
from tests.models.product_segments.conftest import grids, planted
from tests.support import SEGMENTS, cli, quick, train_segments
from tillwise.data.formats.output import to_workbook
from tillwise.models.product_segments.listing import REDRAWN


def corners(rows=400, seed=0):
    """Four groups: a plain one, and three that each differ from it in one metric."""
    values = np.random.default_rng(seed).normal(20 + 30 * np.eye(4)[np.arange(rows) % 4, 1:], 2)
    products = pd.DataFrame(values.round(1), columns=["visitors", "dwell_time", "order_value"])
    return products.assign(product_id=[f"P{number:03d}" for number in range(rows)])


def next_month():
    """Three products move, each by one metric. The last four go, and one is new."""
    products = corners(seed=1)[:396]
    products.loc[0, "visitors"] = products.loc[4, "dwell_time"] = 50
    products.loc[3, "order_value"] = 20
    return pd.concat([products, products[8:9].assign(product_id="new")], ignore_index=True)


def test_planted_moves_reach_the_workbook_and_scoring(tmp_path, rendered):
    for name, products in {"first": corners(), "second": next_month()}.items():
        products.to_csv(tmp_path / f"{name}.csv", index=False)
        train_segments(tmp_path / f"{name}.csv", "--out", tmp_path / name, k=4, promotion="auto")
    first, second = (pd.read_parquet(tmp_path / name / "predictions.parquet") for name in ("first", "second"))
    assert adjusted_rand_score(np.arange(400) % 4, first["segment"]) == 1
    assert first["previous_segment"].isna().all()
    assert second["previous_segment"].tolist() == [*first["segment"][:396], pd.NA]

    book = pd.read_excel(tmp_path / "second" / "results.xlsx", sheet_name=None, engine="openpyxl")
    moved = book["Moved products"].set_index("product_id")
    assert moved["moved_by"].to_dict() == {"P000": "visitors", "P004": "dwell_time", "P003": "order_value"}
    assert moved.loc["P003", ["was", "now"]].tolist() == [corners().loc[3, "order_value"], 20]
    assert sorted(book["Products"]["product_id"]) == sorted(next_month()["product_id"])
    moves = book["Moves"].set_index("From").to_numpy()
    assert (np.trace(moves), moves[-1].sum(), moves[:, -1].sum(), moves.sum()) == (393, 1, 4, 401)
    assert "3 changed segment" in (tmp_path / "second" / "report.html").read_text()
    scores = json.loads((tmp_path / "second" / "metrics.json").read_text())
    assert scores["champion_settings"] == scores["model"]

    cli("score", SEGMENTS, "--input", f"products={tmp_path}/second.csv", "--out", tmp_path / "s.parquet")
    assert pd.read_parquet(tmp_path / "s.parquet")["previous_segment"].equals(second["previous_segment"])


def test_python_follows_the_champion_that_it_is_given(tmp_path, rendered):
    def estimator():
        return tillwise.ProductSegments(k=4, **quick(SEGMENTS))

    first = estimator().fit(products=corners())
    first.save(tmp_path / "first")
    second = estimator().fit(products=next_month(), champion=first)
    answer = second.predict(products=next_month())
    assert (answer["segment"] != answer["previous_segment"]).sum() == 3
    assert "carry on from the champion's" in second.notes[-1]
    result = estimator().evaluate(products=next_month(), champion=tmp_path / "first")
    assert "3 changed segment" in result.headline
    assert result.model.predict(products=next_month()).equals(answer)
    second.save(tmp_path / "second")
    assert "3 changed segment" in cli("register", tmp_path / "second")


@pytest.mark.parametrize(
    ("champion", "message"),
    [(tillwise.ListingSales, "Give a fitted ProductSegments"), (tillwise.ProductSegments, "learned nothing")],
)
def test_python_refuses_what_is_no_champion(champion, message):
    with pytest.raises(tillwise.InputError, match=message):
        tillwise.ProductSegments().fit(products=corners(), champion=champion())


def test_no_metric_is_blamed_when_only_the_segments_changed(train):
    evaluation = train(planted(), train(planted(), k=5).model, k=4).evaluate()
    assert set(evaluation.sheets["Moved products"]["moved_by"]) == {REDRAWN}
    assert len(evaluation.sheets["Moved products"]) == 120
    assert len(grids(evaluation)["Products that moved"].rows) == 25


def test_products_that_are_all_new_or_left_out_have_no_moves(train):
    products = planted(seed=1).assign(product_id=lambda rows: "new" + rows["product_id"])
    products.iloc[0, :4] = np.nan
    evaluation = train(products, train(planted(), k=5).model, k=5).evaluate()
    assert evaluation.predictions["previous_segment"].isna().all()
    assert list(evaluation.sheets) == ["Segments", "Products"]
    assert evaluation.sheets["Products"].iloc[-1]["left_out_reason"] == "every metric is missing"


def test_a_large_catalogues_workbook_lists_every_product_without_its_metrics(train, monkeypatch):
    monkeypatch.setattr("tillwise.models.product_segments.listing._MOST_CELLS", 1000)
    products = train(planted(), k=5).evaluate().sheets["Products"]
    assert list(products) == ["product_id", "segment"] and len(products) == 600


def test_a_description_too_long_for_a_cell_does_not_fail_the_workbook(train):
    products = planted().assign(body=lambda rows: rows["product_id"])
    products.loc[0, "body"] = "long " * 7000
    book = io.BytesIO(to_workbook(train(products, k=5).evaluate().sheets, "results.xlsx"))
    rows = (
        CalamineWorkbook.from_filelike(book)
        .get_sheet_by_name("Products", load_merged_cells=False)
        .to_python()
    )
    assert max(len(row[1]) for row in rows) == 32_767
