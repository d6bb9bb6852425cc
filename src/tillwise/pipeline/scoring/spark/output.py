"""Spark's answer: a folder of Parquet files, written aside and moved into place once all are there."""

import contextlib
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tillwise.data.sources import is_database, redact, scheme
from tillwise.data.storage import locate, reaching
from tillwise.errors import InputError
from tillwise.files import publish
from tillwise.pipeline.overwrite import protect_all_inputs

WHOLE = "_SUCCESS"  # Spark's own mark of a finished folder
_OURS = re.compile(rf"part-\d{{6}}\.parquet|{WHOLE}|\.DS_Store")


@dataclass(frozen=True)
class Part:
    address: str
    rows: int
    schema: pa.Schema

    def read(self) -> pa.Table:
        files, path = locate(self.address)
        return pq.read_table(pa.BufferReader(files.cat_file(path)))


def write_part(draft: str, number: int, rows: pd.DataFrame) -> Part:
    table = pa.Table.from_pandas(rows, preserve_index=False)
    return _write(f"{draft}/part-{number:06d}.parquet", table)


def common_schema(parts: list[Part]) -> pa.Schema:
    """Find the schema that every part can be cast to.

    A model may answer with whole numbers in one chunk and with blanks among them in another.
    """
    common = pa.unify_schemas([part.schema for part in parts], promote_options="permissive")
    # With it come the notes from which pandas restores its own types.
    return next((part.schema for part in parts if part.schema.equals(common)), common.remove_metadata())


def retype(part: Part, schema: pa.Schema) -> Part:
    return _write(part.address, part.read().cast(schema))


def _write(address: str, table: pa.Table) -> Part:
    files, path = locate(address)
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    with reaching(address):
        files.pipe_file(path, sink.getvalue().to_pybytes())
    return Part(address, len(table), table.schema)


def check_folder(out: str, inputs: Iterable[str]) -> None:
    """Refuse a place where the answer would destroy anything but an earlier answer."""
    if is_database(out) or not out.rstrip("/").lower().endswith(".parquet"):
        raise InputError(f"{redact(out)}: Spark writes a folder of Parquet files. End its name in .parquet.")
    files, path = locate(out)
    protect_all_inputs([out], inputs)
    with reaching(out):
        held = files.ls(path, detail=False) if files.isdir(path) else []
    if others := [name for name in held if not _OURS.fullmatch(name.rpartition("/")[2])]:
        raise InputError(f"{out} holds other files, such as {others[0]}. Choose another name.")


def _real(address: str) -> str:
    path = locate(address)[1]
    return f"s3://{path}" if scheme(address) == "s3" else str(Path(path).resolve())


@contextmanager
def draft_of(out: str) -> Iterator[str]:
    """Make a hidden folder beside `out`, which is gone afterwards whatever happens."""
    parent, _, name = _real(out).rpartition("/")
    draft = f"{parent}/.{name}.{uuid.uuid4().hex}.draft"
    files, path = locate(draft)
    with reaching(out):
        if scheme(out) == "s3":
            files.call_s3("head_bucket", Bucket=path.partition("/")[0])
        else:
            files.makedirs(path)
    try:
        yield draft
    finally:
        with contextlib.suppress(FileNotFoundError):
            files.rm(path, recursive=True)


def publish_parts(parts: list[Part], draft: str, out: str) -> None:
    with reaching(out):
        if scheme(out) == "s3":
            _copy_into_place(parts, out)
        else:
            _rename_into_place(parts, Path(draft), Path(_real(out)))


def _rename_into_place(parts: list[Part], draft: Path, out: Path) -> None:
    whole = draft / "whole"
    whole.mkdir()
    for part in parts:
        Path(part.address).rename(whole / Path(part.address).name)
    (whole / WHOLE).touch()
    if out.exists():
        out.rename(draft / "earlier")
    publish(whole, out)


def _copy_into_place(parts: list[Part], out: str) -> None:
    """S3 cannot rename a folder, so the mark goes first and returns last."""
    files, path = locate(out)
    files.rm_file(f"{path}/{WHOLE}")
    if files.exists(path):
        files.rm(path, recursive=True)
    sources = [locate(part.address)[1] for part in parts]
    files.copy(sources, [f"{path}/{source.rpartition('/')[2]}" for source in sources])
    files.pipe_file(f"{path}/{WHOLE}", b"")
