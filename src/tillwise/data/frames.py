"""Works on typed frames, as the reader gives them: checks them, and records what was done to them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tillwise.data.schema import DTYPES, Column
from tillwise.errors import InputError, suggest

IN_PERCENT = "in_percent"  # in a frame's `attrs`: the columns whose cells were written with %
_PIECE_ROWS = 2**20


@dataclass(frozen=True)
class Remarks:
    """What a user should know of how their tables were used. `check` and the report show it."""

    notes: list[str] = field(default_factory=list)  # such as columns ignored or values imputed
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)  # table -> reason -> rows

    def note(self, *sentences: str) -> None:
        self.notes.extend(sentences)

    def leave_out(self, table: str, reason: str, rows: int | np.integer) -> None:
        """Count rows of `table` that are not used."""
        if rows:
            reasons = self.left_out.setdefault(table, {})
            reasons[reason] = reasons.get(reason, 0) + int(rows)

    def sentences(self) -> list[str]:
        """List the notes, and a sentence for each reason that rows were left out."""
        counts = ((table, *each) for table, reasons in self.left_out.items() for each in reasons.items())
        return self.notes + [f"{table}: left out {rows:,}: {reason}." for table, reason, rows in counts]

    def drop(self, frame: pd.DataFrame, unwanted: pd.Series, table: str, reason: str) -> pd.DataFrame:
        """Return `frame` without the unwanted rows, and count them."""
        self.leave_out(table, reason, count := unwanted.sum())
        return frame[~unwanted] if count else frame


def with_columns(frame: pd.DataFrame, columns: Iterable[Column]) -> pd.DataFrame:
    """Return just these columns, each of its own type, and blank where `frame` lacks it."""

    def typed(name: str, dtype: str) -> pd.Series:
        return frame[name].astype(dtype) if name in frame else pd.Series(index=frame.index, dtype=dtype)

    return pd.DataFrame({column.name: typed(column.name, DTYPES[column.kind]) for column in columns})


def require_columns(setting: str, named: Iterable[str], table: str, columns: Iterable[str]) -> None:
    """Refuse a setting that names a column which is not among the table's `columns`."""
    known = list(columns)
    for name in named:
        if name not in known:
            raise InputError(f"{setting} names '{name}', which {table} lacks. {suggest(name, known)}")


def require_shared_ids(ids: pd.Series, table: str, other_ids: pd.Series, other_table: str) -> None:
    """Refuse two tables that should join on a column, but have no id in common."""
    ours, theirs = ids.dropna().unique(), other_ids.dropna().unique()
    if len(ours) and not ours.isin(theirs).any():
        example = f", such as '{theirs[0]}'" if len(theirs) else ""
        raise InputError(
            f"No {ids.name} of {table}, such as '{ours[0]}', is among those of {other_table}{example}. "
            "Write them the same way in both, leading zeros included."
        )


def limit_columns(table: str, count: int, limit: int, what: str, fix: str) -> None:
    """Refuse a table with more than `limit` columns of some sort, such as attributes."""
    if count > limit:
        raise InputError(f"{table} has {count:,} {what}, and the limit is {limit:,}. {fix}")


def row_hashes(frame: pd.DataFrame) -> np.ndarray:
    """Hash each row as pandas does, but in little memory, and with no Python object for each text."""
    hashes, text = np.empty(len(frame), np.uint64), dict.fromkeys(frame.select_dtypes("str"), "category")
    for start in range(0, len(frame), _PIECE_ROWS):
        piece = frame[start : start + _PIECE_ROWS].astype(text)
        hashes[start : start + _PIECE_ROWS] = pd.util.hash_pandas_object(piece, index=False)
    return hashes


def among(rows: pd.DataFrame, others: pd.DataFrame, key: list[str]) -> np.ndarray:
    """Tell which rows agree with one of `others` on these columns."""
    return pd.MultiIndex.from_frame(rows[key]).isin(pd.MultiIndex.from_frame(others[key].drop_duplicates()))
