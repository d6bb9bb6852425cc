"""A table as its source stores it: headers, untyped cells, and the place of each row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from tillwise.data.headers import header_key
from tillwise.data.parsing.cells import Cells, mended, stack
from tillwise.errors import InputError


@dataclass(frozen=True)
class Raw:
    headers: list[str]
    columns: list[Cells]
    numbers: np.ndarray  # each row's number in its own file, as an editor or spreadsheet shows it
    places: list[tuple[str, int]]  # each file's name, and how many of the rows are its
    separator: str = ""  # of a CSV file; it hints at the decimal mark
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    cut_short: str = ""  # the problem with a last row that is unfinished, unless it proves to be a note

    @classmethod
    def of(cls, place: str, headers: Sequence[str], columns: Sequence[Cells], first_row: int = 1) -> Self:
        count = len(columns[0]) if columns else 0
        numbers = np.arange(first_row, first_row + count, dtype=np.int32)
        return cls([mended(header).strip() for header in headers], list(columns), numbers, [(place, count)])

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, position: int) -> str:
        """Name a row's place, such as `orders.csv, row 7`."""
        ends = np.cumsum([count for _, count in self.places])
        return f"{self.places[np.searchsorted(ends, position, 'right')][0]}, row {self.numbers[position]}"

    def without(self, unwanted: np.ndarray, reason: str) -> Self:
        """Drop rows, and count them under `reason`."""
        if not (count := int(np.count_nonzero(unwanted))):
            return self
        keep = pa.array(~unwanted)
        parts = np.split(~unwanted, np.cumsum([rows for _, rows in self.places[:-1]], dtype=int))
        return replace(
            self,
            columns=[column.filter(keep) for column in self.columns],
            numbers=self.numbers[~unwanted],
            places=[(place, int(kept.sum())) for (place, _), kept in zip(self.places, parts, strict=True)],
            left_out=self.left_out + Counter({reason: count}),
        )

    def noting(self, notes: Sequence[str]) -> Self:
        return replace(self, notes=[*self.notes, *notes])


def join_files(parts: Sequence[Raw]) -> Raw:
    """Join the rows of several files, whose columns may come in any order."""
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    first = _by_name(parts[0])
    pieces: dict[tuple[str, int], list[Cells]] = {key: [] for key in first}
    for part in parts:
        found = _by_name(part)
        if odd := [(first | found)[key][0] for key in first.keys() ^ found.keys()]:
            raise InputError(
                f"{parts[0].places[0][0]} and {part.places[0][0]} are read as one table, but only one of "
                f"them has the column '{min(odd)}'. Give the files the same columns, or pick those that "
                "belong together with a pattern such as orders_*.csv."
            )
        for key, (_, cells) in found.items():
            pieces[key].append(cells)
    return Raw(
        [header for header, _ in first.values()],
        [stack(columns) for columns in pieces.values()],
        np.concatenate([part.numbers for part in parts]),
        [place for part in parts for place in part.places],
        parts[0].separator if len({part.separator for part in parts}) == 1 else "",
        sum((part.left_out for part in parts), Counter()),
        [note for part in parts for note in part.notes],
    )


def same_columns(parts: Sequence[Raw]) -> bool:
    return len({frozenset(_by_name(part)) for part in parts if len(part)}) < 2


def _by_name(part: Raw) -> dict[tuple[str, int], tuple[str, Cells]]:
    """Key the named columns by their header's key and how often that has come up."""
    seen: Counter[str] = Counter()
    named = {}
    for header, cells in zip(part.headers, part.columns, strict=True):
        if key := header_key(header):
            seen[key] += 1
            named[key, seen[key]] = header, cells
    return named
