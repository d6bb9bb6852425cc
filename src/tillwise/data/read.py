"""The one reader: a source in, a typed and checked frame out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from tillwise.data.options import ReadOptions
from tillwise.data.schema import Table
from tillwise.errors import InputError


@dataclass(frozen=True)
class Reading:
    frame: pd.DataFrame
    source: str  # safe to show: no password
    rows_read: int
    left_out: dict[str, int] = field(default_factory=dict)  # reason -> rows
    notes: list[str] = field(default_factory=list)


def read_table(
    source: str, table: Table, columns: Mapping[str, str] | None = None, options: ReadOptions | None = None
) -> Reading:
    """Read `source` as `table`. `columns` maps our names to the user's."""
    ids = {(columns or {}).get(c.name, c.name): str for c in table.columns if c.kind == "id"}
    raw = pd.read_parquet(source) if source.endswith(".parquet") else pd.read_csv(source, dtype=ids)
    return read_frame(raw, source, table, columns, options)


def read_frame(
    raw: pd.DataFrame,
    source: str,
    table: Table,
    columns: Mapping[str, str] | None = None,
    options: ReadOptions | None = None,
) -> Reading:
    """Type and check rows that are already in memory, such as a request's."""
    frame = raw.rename(columns={theirs: ours for ours, theirs in (columns or {}).items()})
    declared = {column.name: column for column in table.columns}
    if missing := [c.name for c in table.columns if not c.optional and c.name not in frame]:
        raise InputError(f"{source} has no column {', '.join(missing)}.")
    typed = {}
    for name, values in frame.items():
        if name in declared:
            kind = declared[name].kind
            typed[name] = values.astype({"id": "str", "text": "str", "date": "M8[us]"}.get(kind, "float64"))
        elif table.attributes:
            typed[name] = values.astype("float64" if values.dtype.kind in "biuf" else "str")
    return Reading(pd.DataFrame(typed).reset_index(drop=True), source, len(raw))
