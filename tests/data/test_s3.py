"""Against a real S3-compatible server."""

import pandas as pd
import pytest

from tillwise.data.load import Snapshot
from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table
from tillwise.data.write import check_destination, write_table
from tillwise.errors import InputError, OutageError

IDS = Table("ids", "", (Column("id", "id"),))


def test_files_folders_and_patterns(s3):
    folder = f"s3://{s3.bucket}/shop exports"
    for number, suffix in enumerate(["csv", "parquet", "xlsx"]):
        write_table(pd.DataFrame({"id": [f"00{number}"]}), f"{folder}/{number}.{suffix}")
    assert read_table(f"{folder}/0.csv", IDS).frame.id.tolist() == ["000"]
    assert read_table(f"{folder}/*.parquet", IDS).frame.id.tolist() == ["001"]
    assert read_table(f"{folder}/", IDS).frame.id.tolist() == ["000", "001", "002"]

    before = Snapshot.of(folder)
    assert Snapshot.of(folder).key == before.key
    s3.client().put_object(Bucket=s3.bucket, Key="shop exports/0.csv", Body=b"id\n009\n")
    assert Snapshot.of(folder).key != before.key
    with pytest.raises(OutageError, match="changed while it was being read"):
        read_table(folder, IDS, snapshot=before)
    assert read_table(folder, IDS).frame.id[0] == "009"


def test_absent_files_and_buckets(s3):
    with pytest.raises(InputError, match="no file at"):
        read_table(f"s3://{s3.bucket}/absent/a.csv", IDS)
    with pytest.raises(InputError, match="s3://absent"):
        read_table("s3://absent/a.csv", IDS)
    with pytest.raises(InputError, match="Check the bucket"):
        check_destination("s3://absent/a.csv")


def test_a_wrong_key_is_named_and_never_shown(s3, monkeypatch):
    with pytest.raises(InputError, match=r"s3://me:\*\*\*@tillwise/a.csv holds a key"):
        read_table(f"s3://me:{s3.secret}@{s3.bucket}/a.csv", IDS)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(InputError, match="AWS credentials"):
        read_table(f"s3://{s3.bucket}/a.csv", IDS)
