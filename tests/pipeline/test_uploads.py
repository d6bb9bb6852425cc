import io
import os
import random
import time
from pathlib import Path

import pandas as pd
import pytest

from tests.support import SEGMENTS, cli, runs, three_groups
from tillwise.data.ledger.schema import orders_in_place_of
from tillwise.data.read import read_table
from tillwise.data.sources import split_sheet
from tillwise.errors import InputError
from tillwise.models.stored import read_manifest
from tillwise.pipeline import uploads
from tillwise.pipeline.maintenance import CLAIMS_KEPT_DAYS, clean
from tillwise.pipeline.reviewing import review
from tillwise.pipeline.uploads import Draft
from tillwise.tracking.registry import Registry


def draft_of(model, table, text, name="export.csv", **others):
    entry, names = uploads.receive({table: [(name, io.BytesIO(text.encode()))]})
    return Draft(model=model, action="train", user="1", upload=entry, files=names, **others).save()


def test_any_name_becomes_one_plain_file_inside_its_upload():
    rng = random.Random(0)
    pieces = [
        "..",
        "/",
        "\\",
        "\0",
        "#",
        "*",
        "[",
        "~",
        ".",
        "_",
        " ",
        "\n",
        "sealed",
        ".xlsx",
        "订单" * 40,
        "a",
    ]
    for _ in range(2000):
        name = uploads.safe_name("".join(rng.choices(pieces, k=rng.randint(0, 6))))
        assert (
            Path(name).name == name and Path(name).suffix and name[0].isalnum() and len(name.encode()) < 255
        )
        assert name.isprintable() and not set(name) & set("\\*[") and split_sheet(name)[1] is None
    assert uploads.safe_name(r"C:\Users\me\订单 (June).csv.gz") == "订单_June_.csv.gz"


def test_two_files_of_one_name_do_not_replace_each_other():
    with pytest.raises(InputError, match="same name"):
        uploads.receive({"orders": [("a b.csv", io.BytesIO(b"1")), ("A_b.csv", io.BytesIO(b"2"))]})


def test_a_claim_that_is_never_released_lapses(home):
    draft = draft_of("product_segments", "products", "product_id\n1\n")
    draft.claim("dag-deleted")
    clean(0)
    assert Path(draft.sources["products"]).exists()
    long_ago = time.time() - (CLAIMS_KEPT_DAYS + 1) * 86400
    for path in (home / "store").rglob("*"):
        os.utime(path, (long_ago, long_ago))
    clean(7)
    assert not list((home / "store" / "uploads").iterdir())


def test_a_file_that_is_no_table_is_a_problem_and_not_a_crash():
    found = review(draft_of("product_segments", "products", "%PDF-1.7", "scan.pdf"))
    assert not found.previews
    assert uploads.by_name(found.problems[0]).startswith("scan.pdf is not a text file")


def test_dates_across_the_top_need_no_mapping():
    weeks = [f"2024-{month:02}-01" for month in range(1, 13)] + [
        f"2025-{month:02}-01" for month in range(1, 13)
    ]
    rows = [["product_id", *weeks], *([name, *map(str, range(10, 34))] for name in "ABC")]
    found = review(
        draft_of("store_forecast", "sales", "\n".join(map(",".join, rows)), settings={"horizon": "2"})
    )
    assert (found.problems, found.values) == ([], {"horizon": 2})
    assert found.columns == {"sales": {"product_id": "product_id", "date": "date", "units": "units"}}


def test_a_mapping_to_a_header_that_the_file_lacks_is_shown_so_that_it_can_be_taken_back():
    text, columns = "date,units\n2024-01-01,1\n", {"sales": {"store_id": "Branch"}}
    found = review(draft_of("store_forecast", "sales", text, columns=columns))
    assert "no column 'Branch'" in found.problems[0] and found.columns["sales"]["store_id"] == "Branch"


@pytest.mark.parametrize("header", ["store_id", "Store ID"])
def test_a_column_that_training_left_unmapped_is_not_guessed_at_scoring(header):
    table = orders_in_place_of("sales")
    rows = pd.DataFrame({"product_id": ["a"], "ordered_at": ["2024-01-31"], header: ["north"]})
    assert "store_id" in read_table(rows, table).frame
    assert "store_id" not in read_table(rows, table, {"store_id": ""}).frame
    assert "store_id" not in read_table(rows, table, remembered={"store_id": ""}).frame
    assert "store_id" in read_table(rows, table, {"store_id": header}, remembered={"store_id": ""}).frame
    with pytest.raises(InputError, match="no column 'product_id'"):
        read_table(rows, table, {"product_id": ""})


def test_an_upload_is_recorded_by_its_name_which_is_taken_for_no_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = three_groups().to_csv(index=False)
    source = draft_of(SEGMENTS, "products", text, "week.csv").sources["products"]
    given = ("--input", f"products={source}")
    cli("run", SEGMENTS, *given, "--column", "products.name=", "--trials", 0, "--set", "k=3")
    cli("score", SEGMENTS, *given, "--out", "week.csv")
    (run,) = runs(role="model")
    report = Path(run.info.artifact_uri.removeprefix("file://"), "report.html").read_text()
    recorded = [
        report,
        run.inputs.dataset_inputs[0].dataset.source,
        str(runs(f"{SEGMENTS}_score")[0].data.params),
    ]
    assert all("week.csv" in each and "uploads/" not in each for each in recorded)
    with Registry(SEGMENTS).files(1) as folder:
        assert read_manifest(folder).columns["products"]["name"] == ""
