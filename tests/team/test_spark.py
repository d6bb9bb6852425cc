"""Spark in local mode gives what local scoring gives."""

import subprocess

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import services
from tests.models.store_forecast.helpers import questions
from tests.support import SEGMENTS, TILLWISE, as_options, cli, quick, runs, three_groups
from tests.team.sockets import listening_hosts
from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.kinds import dataset_class, kinds, spec_of
from tillwise.models.stored import load_example
from tillwise.pipeline.config.request import Overrides, score_request
from tillwise.pipeline.scoring.score import score_tables
from tillwise.pipeline.scoring.spark import driver as spark
from tillwise.pipeline.scoring.spark import output
from tillwise.pipeline.scoring.spark.session import spark_context
from tillwise.tracking.registry import Registry

pytestmark = pytest.mark.team
MASTER = "local[2]"
SCALE = 0.2


@pytest.fixture(scope="module")
def s3():
    with services.s3() as server, pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_PROFILE", raising=False)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="module", autouse=True)
def session(s3):
    """One for all, started after S3 so that its executors know where that is."""
    with spark_context(MASTER) as context:
        yield context


def quietly(*_):
    pass


def request_for(model, inputs, out, settings):
    sources = {name: str(path) for name, path in inputs.items()}
    return score_request(model, Overrides(sources, settings=settings), str(out), 1)


def on_spark(model, inputs, out, chunk_rows=60, **settings):
    return spark.score_on_spark(
        request_for(model, inputs, out, settings), "test", quietly, MASTER, chunk_rows
    )


def locally(model, inputs, out, **settings):
    return score_tables(request_for(model, inputs, out, settings), "test", quietly)


def watched(model, scored):
    (run,) = [run for run in runs(f"{model}_score") if run.info.run_id == scored.run.id]
    assert run.info.status == "FINISHED"
    return run.data.metrics


@pytest.mark.parametrize("kind", kinds())
def test_every_task_of_every_model_matches_local_scoring(kind, tmp_path):
    cli("run", kind, "--trials", 0, *as_options(quick(kind) | {"sample_scale": SCALE}))
    sample = dataset_class(kind).sample(Shop(scale=SCALE))
    for task in spec_of(kind).tasks:
        with Registry(kind).files(1) as folder:
            tables = dict(load_example(folder, task)[0])
        first = task.tables[0].name
        # Shuffled, so that rows which share a key begin in different pieces.
        tables[first] = sample.get(first, tables[first]).sample(frac=1, random_state=0)
        inputs = {name: tmp_path / f"{task.name}-{name}.parquet" for name in tables}
        rows = len(tables[first])
        for name, frame in tables.items():
            frame.to_parquet(inputs[name], index=False, row_group_size=rows // 2 + 1)

        local = locally(kind, inputs, tmp_path / "local.parquet")
        spread = on_spark(kind, inputs, tmp_path / "spark.parquet", chunk_rows=rows // 4 + 1)

        expected, answer = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("local", "spark"))
        if not task.row_for_row and task.key:
            key = [name for name in task.key if name in expected]
            expected, answer = (
                frame.sort_values(key, kind="stable", ignore_index=True) for frame in (expected, answer)
            )
        assert spread.rows == len(expected) > 0
        pd.testing.assert_frame_equal(answer, expected, rtol=1e-4, atol=1e-6)
        assert (answer["model_version"] == 1).all()
        assert watched(kind, spread) == pytest.approx(watched(kind, local), rel=1e-4)


def test_orders_totals_and_scenarios_match_local_scoring(tmp_path):
    kind = "store_forecast"
    cli("run", kind, "--trials", 0, *as_options({"method": "regression", "sample_scale": SCALE}))
    for tables, settings in questions(dataset_class(kind).sample(Shop(scale=SCALE))["sales"]):
        inputs = {name: tmp_path / f"{name}.parquet" for name in tables}
        for name, frame in tables.items():
            frame.to_parquet(inputs[name], index=False)
        local = locally(kind, inputs, tmp_path / "local.parquet", **settings)
        spread = on_spark(kind, inputs, tmp_path / "spark.parquet", len(tables["sales"]) // 4, **settings)
        expected, answer = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("local", "spark"))
        pd.testing.assert_frame_equal(answer, expected, rtol=1e-4, atol=1e-4)
        assert spread.notes == local.notes


def test_a_folder_of_files_keeps_its_order_and_its_partition_columns(champion, tmp_path):
    rows = three_groups()
    for number, region in enumerate(["east", "north", "west"]):
        part = rows[80 * number : 80 * (number + 1)]
        (folder := tmp_path / "products" / f"region={region}").mkdir(parents=True)
        part[np.roll(part.columns, number)].to_parquet(folder / "rows.parquet", index=False)
    inputs = {"products": tmp_path / "products"}
    locally(SEGMENTS, inputs, tmp_path / "local.parquet")
    on_spark(SEGMENTS, inputs, tmp_path / "spark.parquet")
    answer = pd.read_parquet(tmp_path / "spark.parquet")
    pd.testing.assert_frame_equal(answer, pd.read_parquet(tmp_path / "local.parquet"))
    assert answer["product_id"].tolist() == rows["product_id"].tolist()
    assert len(list((tmp_path / "spark.parquet").glob("part-*"))) == 6


def test_the_executors_read_and_write_s3(champion, s3, tmp_path):
    source, out = (f"s3://{s3.bucket}/spark/{name}.parquet" for name in ("products", "scores"))
    s3.client().put_object(Bucket=s3.bucket, Key="spark/products.parquet", Body=three_groups().to_parquet())
    locally(SEGMENTS, {"products": source}, tmp_path / "local.parquet")
    for chunk_rows in (60, 120):  # the second answer replaces the first, which had more files
        on_spark(SEGMENTS, {"products": source}, out, chunk_rows)
    keys = [item["Key"] for item in s3.client().list_objects_v2(Bucket=s3.bucket)["Contents"]]
    parts = [f"spark/scores.parquet/part-00000{number}.parquet" for number in (0, 1)]
    assert keys == ["spark/products.parquet", "spark/scores.parquet/_SUCCESS", *parts]
    stored = [s3.client().get_object(Bucket=s3.bucket, Key=key)["Body"].read() for key in parts]
    answer = pq.read_table(pa.BufferReader(stored[0])), pq.read_table(pa.BufferReader(stored[1]))
    pd.testing.assert_frame_equal(
        pa.concat_tables(answer).to_pandas(), pd.read_parquet(tmp_path / "local.parquet")
    )


def test_a_large_table_is_watched_through_a_sample(champion, tmp_path, monkeypatch):
    monkeypatch.setattr(spark, "MONITORED_ROWS", 400)
    rows = three_groups(2000)
    rows.assign(dwell=rows["dwell"] + 500).to_parquet(tmp_path / "products.parquet")
    scored = on_spark(SEGMENTS, {"products": tmp_path / "products.parquet"}, tmp_path / "out.parquet", 500)
    assert scored.rows == 2000
    assert any("products.dwell is distributed unlike" in alarm for alarm in scored.findings.alarms)
    assert "a sample of 400 rows" in scored.notes[-1]


def test_a_bad_cell_is_named_by_its_row_in_the_file_and_the_earlier_answer_stays(champion, tmp_path):
    rows, inputs, out = three_groups(), {"products": tmp_path / "products.parquet"}, tmp_path / "out.parquet"
    rows.to_parquet(inputs["products"])
    on_spark(SEGMENTS, inputs, out)
    earlier = pd.read_parquet(out)
    rows.loc[199, "dwell"] = np.inf
    rows.to_parquet(inputs["products"])
    with pytest.raises(InputError) as local:
        locally(SEGMENTS, inputs, tmp_path / "local.parquet")
    with pytest.raises(InputError, match="row 200") as spread:
        on_spark(SEGMENTS, inputs, out)
    assert str(spread.value) == str(local.value)
    pd.testing.assert_frame_equal(pd.read_parquet(out), earlier)
    assert {path.name for path in tmp_path.iterdir()} == {"home", "products.parquet", "out.parquet"}


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("products.csv", "out.parquet", "not a whole Parquet file"),
        ("empty.parquet", "out.parquet", "no rows"),
        ("products.parquet", "out.csv", "End its name in .parquet"),
        ("products.parquet", "products.parquet", "also an input"),
        ("products.parquet", "mine.parquet", "holds other files"),
    ],
)
def test_refusals(champion, tmp_path, source, out, message):
    three_groups().to_csv(tmp_path / "products.csv")
    three_groups().to_parquet(tmp_path / "products.parquet")
    three_groups()[:0].to_parquet(tmp_path / "empty.parquet")
    (tmp_path / "mine.parquet").mkdir()
    (tmp_path / "mine.parquet" / "notes.txt").touch()
    options = ["--engine", "spark", "--input", f"products={tmp_path / source}", "--out", tmp_path / out]
    assert message in cli("score", SEGMENTS, *options, exits=2)


def test_parts_whose_types_differ_are_given_one_schema(tmp_path):
    frames = [pd.DataFrame({"rank": [1], "why": [None]}), pd.DataFrame({"rank": [np.nan], "why": ["cold"]})]
    parts = [output.write_part(str(tmp_path), number, frame) for number, frame in enumerate(frames)]
    output.retype(parts[0], output.common_schema(parts))
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path), pd.DataFrame({"rank": [1, np.nan], "why": [None, "cold"]})
    )


def test_spark_listens_on_loopback_only(session):
    session.parallelize([1]).map(abs).collect()
    family = psutil.Process().children(recursive=True)
    assert "java" in [process.name() for process in family]
    assert listening_hosts(family) == {services.HOST}


def test_the_command_starts_and_stops_its_own_spark(champion, tmp_path):
    three_groups().to_parquet(tmp_path / "products.parquet")
    options = ["--engine", "spark", "--input", "products=products.parquet", "--out", "scores.parquet"]
    done = subprocess.run(
        [*TILLWISE, "score", SEGMENTS, *options], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert "Wrote 240 rows from version 1" in done.stdout, done.stderr
    assert pd.read_parquet(tmp_path / "scores.parquet")["segment"].nunique() == 3
    assert {path.name for path in tmp_path.iterdir()} == {"home", "products.parquet", "scores.parquet"}
