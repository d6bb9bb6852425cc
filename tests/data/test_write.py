import csv
import subprocess
import sys
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tillwise.data.write import check_destination, write_table
from tillwise.errors import InputError

TEXTS = [
    "=1+1",
    "+A1",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    "{=A1}",
    "http://example.com",
    "007",
    "123456789012345678",
    "-1",
]


def test_csv_holds_no_live_formula(tmp_path):
    write_table(pd.DataFrame({"=id": TEXTS, "n": -537753529721.0}), str(tmp_path / "a.csv"))
    texts, numbers = zip(*csv.reader((tmp_path / "a.csv").read_text().splitlines()), strict=True)
    assert list(texts) == ["'=id", *(f"'{text}" for text in TEXTS[:5]), *TEXTS[5:]]
    assert numbers[1] == "-537753529721"


def test_excel_holds_text_as_text(tmp_path):
    frame = pd.DataFrame(
        {"=id": TEXTS, "long": 10**17 + 1, "n": [np.nan, np.inf, *range(8)], "at": pd.Timestamp(0)}
    )
    write_table(frame, str(tmp_path / "a.xlsx"))
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(text, "s") for text in ["=id", *TEXTS]]
    assert [sheet[cell].value for cell in ("B2", "C2", "C3", "C5")] == [str(10**17 + 1), None, "inf", 1]
    assert sheet["D2"].is_date


@pytest.mark.parametrize("frame", [pd.DataFrame({"n": range(2**20)}), pd.DataFrame({"n": ["x" * 40_000]})])
def test_excel_never_cuts_a_table_short(tmp_path, frame):
    with pytest.raises(InputError, match=r"Write \.csv or \.parquet"):
        write_table(frame, str(tmp_path / "a.xlsx"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_no_rows_can_be_written_into_a_new_folder(tmp_path, name):
    write_table(
        pd.DataFrame({"id": ["a"], "at": pd.Timestamp(0), "n": 1.5})[:0], str(tmp_path / "new" / name)
    )
    read = {
        "a.csv": pd.read_csv,
        "a.xlsx": partial(pd.read_excel, engine="openpyxl"),
        "a.parquet": pd.read_parquet,
    }[name]
    assert read(tmp_path / "new" / name).shape == (0, 3)


@pytest.mark.parametrize(
    ("destination", "message"),
    [
        ("{}/a.pdf", "must end in"),
        ("{}/folder.csv", "is a folder"),
        ("{}/book.xlsx/a.csv", "cannot be written"),
        ("{}/book.xlsx", "several sheets, which would be lost"),
        ("{}/book.xlsx#Scores", "workbook of their own"),
        ("sqlite:///{}/a.db", "names no table"),
        ("sqlite:///{}/a.db#a; DROP TABLE b", "names no table"),
        ("sqlite:///{}/absent/a.db#a", "no database file can be made"),
    ],
)
def test_bad_destinations(tmp_path, destination, message):
    (tmp_path / "folder.csv").mkdir()
    book = openpyxl.Workbook()
    book.create_sheet("Budget")
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(InputError, match=message):
        check_destination(destination.format(tmp_path))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["book.xlsx", "folder.csv"]


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "a.csv").touch(0o600)
    write_table(pd.DataFrame({"n": [1]}), str(tmp_path / "a.csv"))
    assert (tmp_path / "a.csv").stat().st_mode & 0o777 == 0o600


def test_a_killed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    script = """
import os, sys, pandas
from tillwise.data.write import write_table
os.fsync = lambda _: os.kill(os.getpid(), 9)
write_table(pandas.DataFrame({"n": [1]}), sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a.csv"], check=False).returncode == -9
    assert {file.name: file.read_text() for file in tmp_path.glob("[!.]*")} == {"a.csv": "old"}
