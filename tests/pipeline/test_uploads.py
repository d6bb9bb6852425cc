import io
import os
import random
import time
from pathlib import Path

import pytest

from tillwise.data.sources import split_sheet
from tillwise.errors import InputError
from tillwise.pipeline import uploads
from tillwise.pipeline.maintenance import CLAIMS_KEPT_DAYS, clean
from tillwise.pipeline.reviewing import review
from tillwise.pipeline.uploads import Draft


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
    assert found.columns == {"sales": {"product_id": "product_id"}}
