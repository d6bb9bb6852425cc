"""Profiles the training tables. A version keeps the profile, for drift and for the gate of the next one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tillwise.data.frames import row_hashes
from tillwise.data.schema import Kind, Table
from tillwise.data.state import State
from tillwise.data.strays import is_stray
from tillwise.models.contract import Tables
from tillwise.models.spec import Spec

BINS = 10
_PIECE_ROWS = 2**22


def profile(tables: Tables, kinds: Mapping[str, Mapping[str, Kind]], spec: Spec) -> State:
    """Summarise each column, list the ids, and total each table by day."""
    columns: dict[str, dict[str, Any]] = {}
    known: dict[str, list[pd.Series]] = {}
    novelty: dict[str, float] = {}
    for name, frame in tables.items():
        columns[name] = {column: _summary(frame[column], kind) for column, kind in kinds[name].items()}
        dates = [column for column, kind in kinds[name].items() if kind == "date"]
        order = np.argsort(frame[dates[0]].to_numpy(), kind="stable") if dates else np.arange(len(frame))
        for column in [column for column, kind in kinds[name].items() if kind == "id"]:
            ids = frame[column].astype("category").array  # whose codes are narrow
            known.setdefault(column, []).append(pd.Series(ids.categories, dtype="str"))
            novelty[column] = min(novelty.get(column, 1.0), _novelty(ids.codes[order]))
    frames = {f"ids_{c}": pd.concat(ids).drop_duplicates().to_frame("id") for c, ids in known.items()}
    for table in (table for table in spec.tables if table.name in tables):
        frames[f"days_{table.name}"] = daily_totals(tables[table.name], table, spec.outcome)
    return State(frames=frames, facts={"columns": columns, "novelty": novelty})


def daily_totals(frame: pd.DataFrame, table: Table, outcome: str | None) -> pd.DataFrame:
    """Total a table by `day`, which is blank if it has no dates. Plans and stray dates are left out.

    Beside `rows` and exact `repeats`, each column has `filled:NAME`, its cells that are neither blank nor
    zero. A number also has the sums `sum:NAME`, `log:NAME` and `square:NAME`, the last two of log |x|.
    """
    kept = np.ones(len(frame), bool)
    if any(column.name == outcome and column.kind == "number" for column in table.columns):
        kept = frame[outcome].notna().to_numpy()
    time = next(
        (c.name for c in table.columns if c.kind == "date" and not c.blanks and c.name in frame), None
    )
    if time:
        kept = kept & ~is_stray(frame[time].where(kept)).to_numpy()
    repeated = _repeats(row_hashes(frame))
    pieces = (slice(start, start + _PIECE_ROWS) for start in range(0, len(frame) + 1, _PIECE_ROWS))
    totals = pd.concat(_totals(frame[at][kept[at]], time, repeated[at][kept[at]]) for at in pieces)
    return totals.groupby("day", as_index=False, dropna=False).sum()


def _totals(frame: pd.DataFrame, time: str | None, repeats: np.ndarray) -> pd.DataFrame:
    dates = frame[time].dt.normalize() if time else pd.Series(pd.NaT, frame.index, "M8[us]")
    codes, days = pd.factorize(dates, sort=True, use_na_sentinel=False)

    def total(values: pd.Series | np.ndarray) -> np.ndarray:
        return np.bincount(codes, np.asarray(values, float), len(days))

    totals = {"day": days, "rows": np.bincount(codes), "repeats": total(repeats)}
    for name, values in frame.items():
        if values.dtype.kind != "f":
            totals[f"filled:{name}"] = total(values.notna())
            continue
        numbers = np.nan_to_num(values.to_numpy())
        logs = np.log(np.abs(numbers), out=np.zeros_like(numbers), where=numbers != 0)
        sums = {"filled": numbers != 0, "sum": numbers, "log": logs, "square": logs**2}
        totals |= {f"{what}:{name}": total(each) for what, each in sums.items()}
    return pd.DataFrame(totals)


def _repeats(hashes: np.ndarray) -> np.ndarray:
    """Mark each hash that came before. One table of them all would be five times their size."""
    repeated, shares = np.zeros(len(hashes), bool), len(hashes) // _PIECE_ROWS + 1
    share = (hashes % shares).astype(np.uint8)
    for rows in (share == each for each in range(shares)):
        repeated[rows] = pd.Series(hashes[rows]).duplicated()
    return repeated


def _novelty(codes: np.ndarray) -> float:
    """Return the share of the last tenth of rows with an id not seen before: near 1 for order numbers."""
    earlier, latest = np.split(codes[codes >= 0], [int(0.9 * np.sum(codes >= 0))])
    new = np.ones(int(codes.max(initial=0)) + 1, bool)
    new[earlier] = False
    return float(new[latest].mean()) if len(latest) else 1.0


def _summary(values: pd.Series, kind: Kind) -> dict[str, Any]:
    summary: dict[str, Any] = {"kind": kind, "missing": float(values.isna().mean())}
    filled = values.dropna()
    if kind in ("id", "date") or filled.empty:
        return summary
    if kind == "text":
        summary["levels"] = filled.value_counts().head(BINS).index.tolist()
    else:
        edges = np.quantile(filled, np.arange(1, BINS) / BINS, method="lower")
        # The point below the lowest edge separates 0 from 1 in a flag that is nearly always 1.
        below = filled[filled < edges[0]]
        summary["edges"] = np.unique(
            [*edges, *below.nlargest(1)] if edges[0] == edges[-1] else edges
        ).tolist()
    return summary | {"shares": shares(filled, summary).tolist()}


def shares(filled: pd.Series, summary: Mapping[str, Any]) -> np.ndarray:
    if "levels" in summary:
        bins, cuts = pd.Index(summary["levels"], dtype="str").get_indexer(filled) + 1, summary["levels"]
    else:
        bins, cuts = np.searchsorted(summary["edges"], filled), summary["edges"]
    counts = np.bincount(bins, minlength=len(cuts) + 1) + 0.5  # so that an empty bin has a logarithm
    return counts / counts.sum()
