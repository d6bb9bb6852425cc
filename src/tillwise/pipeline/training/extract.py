"""The extract step: sources in, typed and checked Parquet out."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from tillwise.data.frames import row_hashes
from tillwise.data.load import Snapshot
from tillwise.data.options import ReadOptions
from tillwise.data.read import Reading, read_each, read_frame, read_table
from tillwise.data.sample.shop import Shop
from tillwise.data.schema import Kind, Table, standing_in
from tillwise.data.sources import redact
from tillwise.models.kinds import dataset_class
from tillwise.models.stand_in import made_from, span_days
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.options import RunOptions
from tillwise.pipeline.config.request import Overrides, Request
from tillwise.pipeline.uploads import by_name
from tillwise.progress import Progress
from tillwise.provenance import code_version, digest
from tillwise.settings import pick

SAMPLE_SHOP = "the sample shop"


class Extracted(BaseModel):
    """One table as it was read."""

    entry: str  # in the store
    source: str
    fingerprint: str  # of the typed rows, whatever form they came in
    rows_read: int
    rows: int
    left_out: dict[str, int]
    notes: list[str]
    headers: dict[str, str]  # our name -> the user's
    kinds: dict[str, Kind]
    usual: dict[str, str] = {}  # as in `Reading`
    span_days: int | None = None  # of order lines that stand in for another table
    reused: bool = False
    unmapped: list[str] = []  # our names that the user gave no column, which scoring must not find either


def extract(request: Request, store: ArtifactStore, progress: Progress) -> dict[str, Extracted]:
    tables, settings = request.spec.tables, request.overrides.settings
    if request.overrides.inputs:
        found = extract_tables(request.overrides, tables, store, progress)
        if not (ledger := standing_in(tables, found)):
            return found
        lines = load_tables({ledger.name: found[ledger.name]}, store)[ledger.name]
        made = made_from(ledger, lines, found[ledger.name].headers, tables, settings)
        found[ledger.name].span_days = span_days(lines)
        return found | {name: _keep(reading, store) for name, reading in made.items() if name not in found}
    shop = Shop(pick(request.spec.settings, settings).seed, pick(RunOptions, settings).sample_scale)
    return extract_sample(dataset_class(request.kind).sample(shop), tables, store)


def extract_sample(
    frames: Mapping[str, pd.DataFrame], tables: Iterable[Table], store: ArtifactStore
) -> dict[str, Extracted]:
    return {
        table.name: _keep(read_frame(frames[table.name], SAMPLE_SHOP, table), store)
        for table in tables
        if table.name in frames
    }


def extract_tables(
    overrides: Overrides, tables: Iterable[Table], store: ArtifactStore, progress: Progress
) -> dict[str, Extracted]:
    options = pick(ReadOptions, overrides.settings)

    def extract_table(table: Table) -> Extracted:
        progress(f"Reading {table.name}", 0, 1)
        source, columns = overrides.inputs[table.name], overrides.columns.get(table.name, {})
        # Only a file can say that it is unchanged without being parsed.
        snapshot = Snapshot.of(source) if isinstance(source, str) else None
        read = partial(read_table, source, table, columns, options, snapshot=snapshot)
        if not (snapshot and isinstance(source, str)):
            return _keep(read(), store)
        key = digest(
            snapshot.key, redact(source), asdict(table), columns, options.model_dump(), code_version()
        )
        made = store.make(f"tables/{key}", lambda folder: _write(read(), f"tables/{key}", folder))
        with store.open(f"tables/{key}") as folder:
            extracted = Extracted.model_validate_json((folder / "table.json").read_bytes())
        return extracted.model_copy(update={"reused": not made})

    found = read_each(tables, overrides.inputs, extract_table)
    for name, table in found.items():
        table.unmapped = [ours for ours, header in overrides.columns.get(name, {}).items() if not header]
    return found


def load_tables(extracted: Mapping[str, Extracted], store: ArtifactStore) -> dict[str, pd.DataFrame]:
    tables = {}
    for name, table in extracted.items():
        with store.open(table.entry) as folder:
            tables[name] = pd.read_parquet(folder / "rows.parquet")
    pa.default_memory_pool().release_unused()  # as much again as the tables, and of no use to NumPy
    return tables


def _keep(reading: Reading, store: ArtifactStore) -> Extracted:
    extracted = _describe(reading)
    made = store.make(extracted.entry, lambda folder: reading.frame.to_parquet(folder / "rows.parquet"))
    return extracted.model_copy(update={"reused": not made})


def _write(reading: Reading, entry: str, folder: Path) -> None:
    reading.frame.to_parquet(folder / "rows.parquet")
    (folder / "table.json").write_text(_describe(reading, entry).model_dump_json(), encoding="utf-8")


def _describe(reading: Reading, entry: str | None = None) -> Extracted:
    frame = reading.frame
    rows = hashlib.sha256(row_hashes(frame).data).hexdigest()
    fingerprint = digest(list(reading.kinds.items()), rows)
    return Extracted(
        entry=entry or f"tables/{fingerprint}",
        source=by_name(reading.source),
        fingerprint=fingerprint,
        rows_read=reading.rows_read,
        rows=len(frame),
        left_out=reading.left_out,
        notes=list(map(by_name, reading.notes)),
        headers=reading.columns,
        kinds=reading.kinds,
        usual=reading.usual,
    )
