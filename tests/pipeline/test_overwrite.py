"""Results never land on a user's files."""

import io
from dataclasses import replace

import pandas as pd
import pytest

from tests.support import SEGMENTS, cli, segments_command, three_groups, train_segments
from tillwise.errors import InputError
from tillwise.pipeline.config.request import Overrides, score_request
from tillwise.pipeline.overwrite import protect_inputs
from tillwise.pipeline.scoring.score import score_tables
from tillwise.pipeline.training.bundle import read_bundle


@pytest.fixture
def exports(tmp_path):
    (tmp_path / "exports").mkdir()
    three_groups().to_csv(tmp_path / "exports" / "2025.csv", index=False)
    return tmp_path / "exports"


@pytest.mark.parametrize(
    ("source", "out", "refused"),
    [
        ("exports", "exports/2025.csv", True),
        ("exports/", "exports/new.csv", True),
        ("exports/20*.csv", "exports/2025.csv", True),
        ("**/*.csv", "exports/2025.csv", True),
        ("link", "exports/2025.csv", True),
        ("links", "exports/2025.csv", True),
        ("book.xlsx#Sheet", "book.xlsx", True),
        ("s3://lake/sales/", "s3://lake/sales/2025.csv", True),
        ("s3://lake/sales/*.csv", "s3://lake/sales/2025.csv", True),
        ("s3://lake/sales", "s3://lake/sales.csv", False),
        ("exports/20*.csv", "exports/scores.csv", False),
        ("exports", "exports/_scores.csv", False),
        ("exports", "exports.csv", False),
    ],
)
def test_an_input_is_known_however_it_is_named(exports, tmp_path, source, out, refused):
    (tmp_path / "link").symlink_to(exports)
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "a.csv").symlink_to(exports / "2025.csv")
    source, out = (name if "://" in name else f"{tmp_path}/{name}" for name in (source, out))
    if refused:
        with pytest.raises(InputError, match="also an input"):
            protect_inputs([out], [source])
    else:
        protect_inputs([out], [source])


def test_a_registered_versions_input_is_kept(exports, products):
    train_segments(exports)
    before = (exports / "2025.csv").read_bytes()
    arguments = ("--input", f"products={products}", "--out", exports / "2025.csv")
    assert f"an input of version 1 of {SEGMENTS}" in cli("score", SEGMENTS, *arguments, exits=2)
    assert (exports / "2025.csv").read_bytes() == before


def test_a_runs_results_do_not_replace_its_input(tmp_path):
    three_groups().to_parquet(source := tmp_path / "predictions.parquet")
    assert "also an input" in cli(*segments_command(source, "--out", tmp_path), exits=2)
    assert len(pd.read_parquet(source).columns) == 4


@pytest.mark.parametrize("command", ["run", "fit"])
def test_a_workbook_is_replaced_only_while_it_is_as_we_wrote_it(champion, products, tmp_path, command):
    def train(k):
        return cli(command, *segments_command(products, "--out", out, k=k)[1:])

    def segments(file):
        return len(pd.read_excel(file, engine="calamine"))

    out = tmp_path / "out"
    train(2)
    assert "is left alone" not in train(3) and segments(out / "results.xlsx") == 3
    three_groups().to_excel(out / "results.xlsx")
    theirs = (out / "results.xlsx").read_bytes()
    for k in (2, 4):
        assert f"This run's is {out / 'results-2.xlsx'}." in train(k)
        assert segments(out / "results-2.xlsx") == k and (out / "results.xlsx").read_bytes() == theirs
    assert segments(io.BytesIO(read_bundle(out)["results.xlsx"])) == 4


def test_a_workbook_that_was_there_first_is_kept(champion, products, tmp_path):
    (tmp_path / "results.xlsx").write_text("mine")
    assert "results-2.xlsx" in train_segments(products, "--out", tmp_path)
    assert (tmp_path / "results.xlsx").read_text() == "mine"


def test_fit_leaves_a_folder_with_an_unrelated_run_alone(products, tmp_path):
    theirs = [tmp_path / "out" / name for name in ("run.json", "model/weights.bin", "features/a.csv")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("{}")
    arguments = ("--input", f"products={products}", "--out", tmp_path / "out")
    assert "holds other files" in cli("fit", SEGMENTS, *arguments, exits=2)
    assert all(path.read_text() == "{}" for path in theirs)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet"])
def test_a_dag_replaces_only_earlier_scores(champion, products, tmp_path, suffix):
    def score(out):
        request = score_request(SEGMENTS, Overrides({"products": str(products)}), str(out), None)
        return score_tables(replace(request, unattended=True), "dag-1", lambda *_: None)

    assert score(tmp_path / f"ours{suffix}").rows == score(tmp_path / f"ours{suffix}").rows == 240
    (theirs := tmp_path / f"theirs{suffix}").write_bytes(b"date,units\n\xff")
    with pytest.raises(InputError, match="something other than scores"):
        score(theirs)
    assert theirs.read_bytes() == b"date,units\n\xff"
