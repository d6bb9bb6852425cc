"""Makes triples that fit the schema, and stores them as one Parquet file, in a folder or on S3."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tillwise import workspace
from tillwise.data.schema import DTYPES
from tillwise.data.storage import locate, reaching
from tillwise.data.write import write_bytes
from tillwise.errors import InputError, refuse_newer
from tillwise.knowledge.schema import FORMAT_VERSION, RELATIONS, TRIPLES

_DTYPES = {column.name: DTYPES[column.kind] for column in TRIPLES.columns}
_DECLARED = {(relation.subject_type, relation.predicate, relation.object_type) for relation in RELATIONS}
TRIPLES_FILE = "triples.parquet"
VERSION_KEY = b"tillwise_graph_format"
_SYNTHETIC_KEY = b"tillwise_graph_synthetic"


def relate(
    relation: str,
    subjects: pd.Series,
    objects: pd.Series,
    known_from: pd.Series | None,
    source: str | pd.Series,
    values: pd.Series | None = None,
) -> pd.DataFrame:
    """Make a triple for each row with both ends. `relation` reads like "store near store"."""
    subject_type, predicate, object_type = relation.split()
    if (subject_type, predicate, object_type) not in _DECLARED:
        raise ValueError(f"The schema does not declare '{relation}'.")
    made = _frame(subject_type, subjects, predicate, object_type, objects, values, known_from, source)
    return made.dropna(subset=["subject", "object"])


def describe(
    node_type: str,
    subjects: pd.Series,
    name: str,
    values: pd.Series,
    known_from: pd.Series | None,
    source: str,
) -> pd.DataFrame:
    """Make an attribute triple for each row with a value."""
    if values.dtype.kind in "biuf":
        made = _frame(node_type, subjects, name, "number", None, values, known_from, source)
    else:
        made = _frame(node_type, subjects, name, "text", values, None, known_from, source)
    return made[values.notna()]


def later(one: pd.Series, other: pd.Series) -> pd.Series:
    """Return when something that needs both facts is known.

    A blank date means always, so the other date wins.
    """
    return pd.Series(np.fmax(one.to_numpy(), other.reindex(one.index).to_numpy()), index=one.index)


def combine(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Combine triples into one sorted table, in which a fact found twice keeps its earlier date."""
    fact = ["subject", "subject_type", "predicate", "object_type", "object"]
    triples = pd.concat(parts, ignore_index=True).sort_values([*fact, "known_from"], na_position="first")
    repeated = np.logical_and.reduce(
        [(keys := triples[name].fillna("")).eq(keys.shift()).to_numpy() for name in fact]
    )
    return triples[~repeated].reset_index(drop=True)


def _frame(*columns: pd.Series | str | None) -> pd.DataFrame:
    return pd.DataFrame(
        {name: np.nan if values is None else values for name, values in zip(_DTYPES, columns, strict=True)}
    ).astype(_DTYPES)


def workspace_folder(synthetic: bool) -> Path:
    """Give a graph's default folder. The sample shop's is apart, so that it never replaces a real one."""
    return workspace.folder("sample_graph" if synthetic else "graph")


def write_triples(triples: pd.DataFrame, folder: str, synthetic: bool = False) -> None:
    metadata = {VERSION_KEY: str(FORMAT_VERSION)} | ({_SYNTHETIC_KEY: "true"} if synthetic else {})
    table, data = pa.Table.from_pandas(triples, preserve_index=False), io.BytesIO()
    pq.write_table(table.replace_schema_metadata(metadata), data, compression="zstd")
    write_bytes(data.getvalue(), f"{folder}/{TRIPLES_FILE}")


def read_triples(location: str) -> pa.Table:
    """Read the graph at `location`: a build's folder, or its triples file."""
    return _open(location).read()


def is_synthetic(location: str) -> bool:
    """Tell whether the graph at `location` is marked as the sample shop's."""
    return _SYNTHETIC_KEY in _open(location).schema_arrow.metadata


def _open(location: str) -> pq.ParquetFile:
    files, path = locate(location)
    with reaching(location):
        path = f"{path}/{TRIPLES_FILE}" if files.isdir(path) else path
        if not files.isfile(path):
            raise InputError(f"There is no graph at {location}. Make one with `tillwise graph build`.")
        data = files.cat_file(path)
    try:
        stored = pq.ParquetFile(pa.BufferReader(data))
        version = int((stored.schema_arrow.metadata or {})[VERSION_KEY])
    except (KeyError, pa.ArrowInvalid):
        raise InputError(f"{location} is damaged, or was not written by `tillwise graph build`.") from None
    refuse_newer("graph", version, FORMAT_VERSION)
    return stored
