"""A graph as it is stored: one Parquet file of triples, in a folder or on S3."""

import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tillwise import workspace
from tillwise.data.storage import locate, reaching
from tillwise.data.write import write_bytes
from tillwise.errors import InputError, refuse_newer
from tillwise.knowledge.schema import FORMAT_VERSION

TRIPLES_FILE = "triples.parquet"
VERSION_KEY = b"tillwise_graph_format"


def workspace_folder(synthetic: bool) -> Path:
    """The sample shop's graph is kept apart, so that it never replaces a real one."""
    return workspace.home() / ("sample_graph" if synthetic else "graph")


def write_triples(triples: pd.DataFrame, folder: str) -> None:
    table = pa.Table.from_pandas(triples, preserve_index=False)
    data = io.BytesIO()
    pq.write_table(
        table.replace_schema_metadata({VERSION_KEY: str(FORMAT_VERSION)}), data, compression="zstd"
    )
    write_bytes(data.getvalue(), f"{folder}/{TRIPLES_FILE}")


def read_triples(location: str) -> pa.Table:
    """`location` is a build's folder, or its triples file."""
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
    return stored.read()
