import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from tests.support import SEGMENTS, as_options, cli, quick, runs, three_groups, train_segments
from tillwise.data.sample.shop import Shop
from tillwise.models.kinds import dataset_class
from tillwise.models.stored import StoredModel
from tillwise.tracking.registry import Registry
from tillwise.tracking.serving import Served


def score(source, out, *more, exits=0):
    return cli("score", SEGMENTS, "--input", f"products={source}", "--out", out, *more, exits=exits)


def test_every_format_holds_the_same_stamped_rows(champion, products, tmp_path):
    for name in ("s.parquet", "s.csv", "s.xlsx"):
        score(products, tmp_path / name)
    score(products, f"sqlite:///{tmp_path}/shop.db#segments")
    expected = pd.read_parquet(tmp_path / "s.parquet")
    assert expected["product_id"].tolist() == three_groups()["product_id"].tolist()
    assert set(expected["model_version"]) == {1}
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        from_sql = pd.read_sql("SELECT * FROM segments", connection)
    ids = {"product_id": str}
    for written in (
        pd.read_csv(tmp_path / "s.csv", dtype=ids),
        pd.read_excel(tmp_path / "s.xlsx", dtype=ids, engine="openpyxl"),
        from_sql,
    ):
        for column in ("product_id", "segment", "model_version"):
            assert written[column].tolist() == expected[column].tolist()


def test_scoring_reuses_the_training_headers_and_returns_further_columns(tmp_path):
    theirs = three_groups().rename(columns={"product_id": "SKU"})
    theirs.to_csv(tmp_path / "train.csv", index=False)
    train_segments(tmp_path / "train.csv", "--column", "products.product_id=SKU")
    theirs.assign(shelf="007").to_csv(tmp_path / "new.csv", index=False)
    score(tmp_path / "new.csv", tmp_path / "s.parquet")
    scored = pd.read_parquet(tmp_path / "s.parquet")
    assert scored["product_id"].tolist() == scored["SKU"].tolist() == theirs["SKU"].tolist()
    assert set(scored["shelf"]) == {"007"}


def test_own_headers_are_added_wherever_they_can_stand(tmp_path):
    theirs = three_groups().rename(columns={"product_id": "Product_ID"})
    theirs.loc[5, "Product_ID"] = None
    theirs.to_csv(source := tmp_path / "train.csv", index=False)
    train_segments(source)
    for out in (tmp_path / "s.csv", tmp_path / "s.parquet", f"sqlite:///{tmp_path}/shop.db#segments"):
        score(source, out)
    ours, written = list(pd.read_parquet(tmp_path / "s.parquet")), pd.read_csv(tmp_path / "s.csv", dtype=str)
    assert list(written) == [*ours, "Product_ID"]
    assert written["Product_ID"].equals(theirs["Product_ID"]) and written["segment"].notna().all()


def test_a_served_model_answers_with_the_requests_headers_too(champion):
    with Registry(SEGMENTS).files(1) as folder:
        answer = Served(StoredModel.load(folder)).predict(
            three_groups(3).rename(columns={"product_id": "SKU"})
        )
    assert answer["SKU"].tolist() == answer["product_id"].tolist() == ["0000", "0001", "0002"]


def test_scoring_remembers_that_points_were_thousands(tmp_path):
    rows = three_groups().set_index("product_id").mul(40).round().astype(int)
    text = rows.map(lambda count: f"{count:,}".replace(",", "."))
    text.to_csv(tmp_path / "train.txt", sep="\t")
    train_segments(tmp_path / "train.txt")
    text[:1].to_csv(tmp_path / "one.txt", sep="\t")
    score(tmp_path / "one.txt", tmp_path / "s.parquet")
    assert pd.read_parquet(tmp_path / "s.parquet")["order_value"][0] == rows["order_value"].iloc[0] > 1000


def test_scoring_reads_an_open_decimal_mark_as_training_did(tmp_path):
    three_groups().to_csv(tmp_path / "train.csv", index=False, decimal=",", float_format="%.3f")
    train_segments(tmp_path / "train.csv", decimal_mark="comma")
    three_groups().to_csv(tmp_path / "plain.csv", index=False)
    for name in ("train.csv", "plain.csv"):
        score(tmp_path / name, tmp_path / "s.parquet")
        assert pd.read_parquet(tmp_path / "s.parquet")["dwell"].tolist() == three_groups()["dwell"].tolist()


def test_a_synthetic_champion_scores_a_users_table_only_by_version(tmp_path):
    train_segments(None)
    dataset_class(SEGMENTS).sample(Shop(seed=1))["products"].to_csv(tmp_path / "mine.csv", index=False)
    assert "--version 1" in score(tmp_path / "mine.csv", tmp_path / "s.csv", exits=2)
    assert not (tmp_path / "s.csv").exists()
    score(tmp_path / "mine.csv", tmp_path / "s.csv", "--version", 1)
    assert len(pd.read_csv(tmp_path / "s.csv")) == 300


def test_an_input_is_never_overwritten(champion, products):
    before = products.read_bytes()
    assert "also an input" in score(
        products, products.parent / ".." / products.parent.name / products.name, exits=2
    )
    assert products.read_bytes() == before


def test_drift_is_logged_and_only_when_there_is_some(champion, tmp_path):
    fresh = three_groups(rows=600, seed=5)
    for frame in (
        fresh,
        fresh.assign(visitors=fresh["visitors"] + 15, dwell=fresh["dwell"].mask(fresh.index % 2 == 0)),
    ):
        frame.to_csv(tmp_path / "new.csv", index=False)
        printed = score(tmp_path / "new.csv", tmp_path / "s.csv")
    calm, drifted = runs(f"{SEGMENTS}_score")
    assert (calm.data.tags["drift"], drifted.data.tags["drift"]) == ("false", "true")
    assert drifted.data.metrics["drift_missing/products.dwell"] == 0.5
    assert drifted.data.metrics["drift_unknown/products.product_id"] == 0.6
    assert "products.visitors is distributed unlike" in printed


def test_a_few_rows_are_not_called_free_of_drift(champion, tmp_path):
    three_groups(rows=150).assign(dwell=500.0).to_csv(tmp_path / "few.csv", index=False)
    assert "too few to check for drift" in score(tmp_path / "few.csv", tmp_path / "s.csv")
    assert runs(f"{SEGMENTS}_score")[0].data.tags["drift"] == "too few to check"


def test_outcomes_that_arrive_later_give_the_earlier_run_its_live_accuracy(tmp_path):
    kind = "listing_sales"
    listings = dataset_class(kind).sample(Shop(scale=0.3))["listings"]
    listings[:-100].to_parquet(tmp_path / "past.parquet")
    listings[-100:].drop(columns="sales").to_parquet(tmp_path / "open.parquet")
    listings[-100:].to_parquet(tmp_path / "closed.parquet")
    cli("run", kind, "--input", f"listings={tmp_path}/past.parquet", "--trials", 0, *as_options(quick(kind)))
    for name in ("open", "closed"):
        cli(
            "score", kind, "--input", f"listings={tmp_path}/{name}.parquet", "--out", tmp_path / f"{name}.csv"
        )
    errors = np.log1p(pd.read_csv(tmp_path / "open.csv")["prediction"]) - np.log1p(
        listings["sales"][-100:].to_numpy()
    )
    assert runs(f"{kind}_score")[0].data.metrics["live_rmsle"] == pytest.approx(np.sqrt(np.mean(errors**2)))
