"""Finds the rows that two exports both hold, because the periods that they cover overlap.

Two tills may ring up the same line, so equal rows prove nothing. Files overlap only if they agree on nearly
all of the dates and ids that both cover.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from tillwise.data.schema import Table
from tillwise.data.sources import split_sheet
from tillwise.errors import InputError

_AGREEMENT = 0.8  # the rest may have been corrected, or refunded, between the exports
_PROBES, _MOST_PARTNERS, _TELLING_ROWS = 4, 10, 20


@dataclass
class Overlaps:
    repeated: np.ndarray  # true for the older export's copy of a row
    notes: list[str] = field(default_factory=list)


def find_overlaps(frame: pd.DataFrame, places: list[tuple[str, int]], table: Table) -> Overlaps:
    """Compare the files that `frame` was read from, given with their numbers of rows."""
    kinds = {c.name: c.kind for c in table.columns if c.name in frame and not c.attribute}
    ids = [name for name, kind in kinds.items() if kind == "id"]
    date = next((name for name, kind in kinds.items() if kind == "date"), None)
    key = [*ids, *filter(None, [date])]
    file = np.repeat(np.arange(len(places)), [count for _, count in places])
    edges = np.cumsum([0, *(count for _, count in places)])
    found = Overlaps(np.zeros(len(frame), bool))

    @cache
    def rows_of(number: int) -> pd.DataFrame:
        rows = frame.iloc[edges[number] : edges[number + 1]]
        measures = rows[[name for name, kind in kinds.items() if kind == "number"]]
        telling = (measures != 0).any(axis=1) | measures.columns.empty  # zeros agree too easily
        facts = {"row": _hashes(rows), "key": _hashes(rows[key] if key else rows), "telling": telling}
        return pd.DataFrame(facts | {"date": rows[date] if date else 0} | {name: rows[name] for name in ids})

    for pair in _sharing_rows(frame, file, edges, key):
        older, newer = sorted(map(rows_of, pair), key=lambda rows: rows["date"].max())
        same = _also_in(older["row"], newer["row"])
        first, second = (places[number][0] for number in pair)
        alike = _overlap(older, newer, ids, bool(table.unique)) and (
            table.unique or not _side_by_side(older, newer, bool(date))
        )
        if not (alike or _share_a_run(older, same, newer)):
            found.notes.append(
                f"{first} and {second} have {same.sum():,} equal rows. They count in both, since the files "
                "differ too much to be exports of the same rows."
            )
            continue
        note = f"{first} and {second} overlap: {same.sum():,} rows are in both, and count once."
        if date:
            changed = _also_in(older["key"][~same], newer["key"][~_also_in(newer["row"], older["row"])])
            found.repeated[changed.index[changed]] = True
            note += f" Of {changed.sum():,} more that differ, the later export's count." * bool(changed.any())
        found.repeated[same.index[same]] = True
        found.notes.append(note)
    if key:
        _check_sheets(frame.loc[~found.repeated, key], file[~found.repeated], dict(enumerate(places)))
    return found


def _hashes(rows: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(rows, index=False)


def _sharing_rows(
    frame: pd.DataFrame, file: np.ndarray, edges: np.ndarray, key: list[str]
) -> list[tuple[int, int]]:
    """List the pairs of files in which one holds a row from either end of the other."""
    steps = np.arange(_PROBES)
    ends = np.concatenate([edges[:-1, None] + steps, edges[1:, None] - 1 - steps], axis=None)
    probes = frame.iloc[np.unique(ends.clip(0, len(frame) - 1))]
    for name in [*key[::-1], *frame.columns.difference(key)]:  # the date rules out most, and cheaply
        frame = frame[frame[name].isin(probes[name])]
    holders = pd.DataFrame({"row": _hashes(frame), "file": file[frame.index]}).drop_duplicates()
    holders = holders[holders["row"].duplicated(keep=False)]
    pairs: set[tuple[int, int]] = set()
    for _, files in holders.groupby("row")["file"]:
        for start in range(len(files)):
            pairs.update(combinations(files.tolist()[start : start + _MOST_PARTNERS], 2))
    return sorted(pairs)


def _also_in(ours: pd.Series, theirs: pd.Series) -> pd.Series:
    """Mark our values that they have too, each only as often as they have it."""
    return ours.groupby(ours).cumcount() < ours.map(theirs.value_counts())


def _overlap(older: pd.DataFrame, newer: pd.DataFrame, ids: list[str], unique: bool) -> bool:
    both = (older, newer)
    if unique or all(len(rows) >= _TELLING_ROWS and rows["key"].is_unique for rows in both):
        least = 1
    else:
        least = 3 if all(rows["row"].is_unique for rows in both) else 10
    first, last = max(rows["date"].min() for rows in both), newer["date"].max()
    last = min(last, older["date"].max())
    for inclusive in ("both", "neither"):  # an export may begin or end in the middle of a day
        ours, theirs = (rows[rows["date"].between(first, last, inclusive) & rows["telling"]] for rows in both)
        for name in ids:
            ours, theirs = ours[ours[name].isin(newer[name])], theirs[theirs[name].isin(older[name])]
        agree = ours["row"].value_counts().sub(theirs["row"].value_counts()) == 0
        if agree.sum() >= max(least, _AGREEMENT * max(ours["row"].nunique(), theirs["row"].nunique())):
            return True
    return False


def _side_by_side(older: pd.DataFrame, newer: pd.DataFrame, dated: bool) -> bool:
    """Tell whether the files cover the same time and each has rows of its own, as two branches' would."""
    what = "key" if dated else "row"
    own = min((~_also_in(a[what], b[what])).sum() for a, b in ((older, newer), (newer, older)))
    return bool(own > 1 and older["date"].agg(["min", "max"]).equals(newer["date"].agg(["min", "max"])))


def _share_a_run(older: pd.DataFrame, same: pd.Series, newer: pd.DataFrame) -> bool:
    """Tell whether one file goes on from the other, with many rows in both and in the same order."""
    shared = older[same]
    again = newer["row"].isin(shared["row"])
    theirs = newer[again]
    if not (
        same.all() or again.all() or (same.iloc[-1] and again.iloc[0]) or (same.iloc[0] and again.iloc[-1])
    ):
        return False
    unbroken = all(len(rows) and rows.index[-1] - rows.index[0] + 1 == len(rows) for rows in (shared, theirs))
    return (
        unbroken
        and shared["row"].nunique() >= _TELLING_ROWS
        and shared["row"].tolist() == theirs["row"].tolist()
    )


def _check_sheets(keys: pd.DataFrame, file: np.ndarray, places: Mapping[int, tuple[str, int]]) -> None:
    """Refuse sheets that tell of the same things differently, as Actual and Budget do."""
    books: dict[str, dict[int, str]] = {}
    for number, (place, _) in places.items():
        book, sheet = split_sheet(place)
        books.setdefault(book, {})[number] = sheet or ""
    for book, sheets in ((book, sheets) for book, sheets in books.items() if len(sheets) > 1):
        own = np.isin(file, list(sheets))
        seen = pd.DataFrame({"key": _hashes(keys[own]), "sheet": file[own]}).drop_duplicates()
        if (seen["key"].duplicated(keep=False).groupby(seen["sheet"]).mean() > 0.2).any():
            raise InputError(
                f"{book} has several sheets, whose rows differ for the same {' and '.join(keys)}: "
                f"{', '.join(sheets.values())}. Choose one, as in {book}#{next(iter(sheets.values()))}, or "
                "add a column that tells them apart."
            )
