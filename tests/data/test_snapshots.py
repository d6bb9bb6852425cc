"""Files that change while they are read."""

import os
import subprocess
import sys

import pytest

from tillwise.data.load import Snapshot
from tillwise.data.schema import Column, Table
from tillwise.data.storage import find_files
from tillwise.errors import OutageError
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.request import Overrides
from tillwise.pipeline.training.extract import extract_tables

IDS = Table("ids", "", (Column("id", "id"),))


def test_the_key_follows_names_and_bytes(tmp_path):
    keys = []
    for name, text in [("a.csv", "1"), ("a.csv", "1"), ("a.csv", "2"), ("b.csv", "2")]:
        (tmp_path / name).write_text(text)
        keys.append(Snapshot.of(str(tmp_path)).key)
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3
    assert Snapshot.of("airflow://shop#orders") is None


def test_rows_are_cached_under_the_digest_of_their_own_bytes(tmp_path):
    file, original = tmp_path / "ids.csv", "id\na\nb\nc\n"

    class Interrupted(ArtifactStore):
        def has(self, name):  # asked between hashing and parsing
            file.write_text("id\nz\n")
            return super().has(name)

    def extract(store):
        return extract_tables(Overrides({"ids": str(file)}, {}, {}), [IDS], store(), lambda *_: None)["ids"]

    file.write_text(original)
    assert extract(Interrupted).rows == 3
    assert extract(ArtifactStore).rows == 1
    file.write_text(original)
    assert ((again := extract(ArtifactStore)).rows, again.reused) == (3, True)


def test_a_file_that_is_cut_after_it_was_fetched_does_not_kill_the_process(tmp_path):
    (file := tmp_path / "ids.csv").write_bytes(b"id\n" * 10**6)
    code = (
        "import os, sys; from tillwise.data.storage import find_files; "
        "data = find_files(sys.argv[1])[0].read(); os.truncate(sys.argv[1], 0); print(bytes(data).count(10))"
    )
    assert subprocess.run([sys.executable, "-c", code, file], capture_output=True).stdout == b"1000000\n"


@pytest.mark.parametrize("size", [4, 400])
def test_a_file_that_is_written_while_it_is_fetched_is_not_read(tmp_path, monkeypatch, size):
    (path := tmp_path / "ids.csv").write_bytes(b"id\n" * 10)
    (file,), fstat = find_files(str(path)), os.fstat

    def then_write(descriptor):
        found = fstat(descriptor)
        os.truncate(path, size)
        return found

    with monkeypatch.context() as patch, pytest.raises(OutageError, match="changed while it was being read"):
        patch.setattr(os, "fstat", then_write)
        file.read()
