import pandas as pd
import pytest

from tests.support import cli, runs
from tillwise.data.sample.shop import Shop
from tillwise.models.kinds import recipe_of

KIND = "listing_sales"


def test_a_resumed_run_records_the_champions_settings_and_equals_an_unbroken_one(tmp_path):
    listings = recipe_of(KIND).sample(Shop(scale=0.2))["listings"]
    half = len(listings) // 2

    def run(rows, name, *settings):
        rows.to_parquet(tmp_path / f"{name}.parquet")
        options = [word for setting in settings for word in ("--set", setting)]
        source = f"listings={tmp_path}/{name}.parquet"
        return cli("run", KIND, "--input", source, "--trials", 0, *options, "--out", tmp_path / name)

    run(listings[:half], "first", "window=60", "warmup=80")
    assert "carries on" not in run(listings[half - 20 :], "resumed", "resume=champion")
    assert runs(KIND, role="model")[-1].data.params["window"] == "60"
    assert "only version 2 learned" in run(listings[-50:], "again", "resume=champion")

    run(listings, "unbroken", "window=60", "warmup=80")
    resumed, unbroken = (
        pd.read_parquet(tmp_path / name / "predictions.parquet") for name in ("resumed", "unbroken")
    )
    assert len(resumed) == len(listings) - half
    assert resumed["prediction"].tolist() == pytest.approx(unbroken["prediction"][-len(resumed) :].tolist())
