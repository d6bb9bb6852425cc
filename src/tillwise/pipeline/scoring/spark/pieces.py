"""Cuts a Parquet table into pieces that Spark's executors read for themselves. Only footers are read here.

Arrow reads them, as it does in local scoring. Spark's own reader would change types, and needs extra jars
to reach S3.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tillwise.data.layout import without_empty_rows
from tillwise.data.load import with_constants
from tillwise.data.parsing.cells import TEXT, from_arrow
from tillwise.data.raw import Raw, join_files
from tillwise.data.sources import is_database, redact
from tillwise.data.storage import File, find_files, reaching
from tillwise.errors import InputError

# A row group can be decoded only from its start, so cutting it finer would repeat too much work.
_PIECES_OF_A_GROUP = 8


@dataclass(frozen=True)
class Piece:
    file: File
    start: int  # rows of the file
    stop: int
    rows_before: int  # in earlier files
    headers: list[str]  # as the table's first file has them
    order: list[int]  # where this file keeps each of those columns

    @property
    def first_row(self) -> int:
        """Its place in the whole table."""
        return self.rows_before + self.start

    def read(self) -> Raw:
        with _opened(self.file) as parquet:
            edges = np.cumsum([0, *_group_sizes(parquet)])
            groups = np.flatnonzero((edges[:-1] < self.stop) & (edges[1:] > self.start))
            row, batches = int(edges[groups[0]]), []
            for batch in parquet.iter_batches(row_groups=groups.tolist()):
                if row + len(batch) > self.start:
                    batches.append(batch[max(self.start - row, 0) : self.stop - row])
                if (row := row + len(batch)) >= self.stop:
                    break
        raw = _cells(self.file, pa.Table.from_batches(batches), self.start + 1)
        columns = [raw.columns[position] for position in self.order]
        return Raw(self.headers, columns, raw.numbers, raw.places, left_out=raw.left_out)


@dataclass(frozen=True)
class Layout:
    pieces: list[Piece]
    rows: int
    piece_rows: int  # the size aimed at
    headers: list[str]
    text_positions: set[int]  # of the columns that some file stores as text


def lay_out(source: str, most_rows: int, least_pieces: int) -> Layout:
    if is_database(source):
        raise InputError(f"Spark scores Parquet, not {redact(source)}. Export it, or leave out --engine.")
    files = find_files(source, limited=False)
    files = [file for file in files if file.suffix in (".parquet", ".pq")] or files
    with ThreadPoolExecutor(16) as pool:
        footers = [footer for footer in pool.map(_footer, files) if sum(footer[2])]
    if not footers:
        raise InputError(f"{source} has a header but no rows. Export it again.")
    # Joining one row of positions for each file matches their columns, and refuses files that differ.
    joined = join_files(
        [
            Raw.of(file.place, empty.headers, [pa.array([p]) for p in range(len(empty.headers))])
            for file, empty, _ in footers
        ]
    )
    orders = np.column_stack([positions.to_numpy() for positions in joined.columns]).tolist()
    piece_rows = min(most_rows, math.ceil(sum(sum(sizes) for *_, sizes in footers) / least_pieces))
    pieces, text_positions, rows = [], set(), 0
    for (file, empty, sizes), order in zip(footers, orders, strict=True):
        step, total = max(piece_rows, math.ceil(max(sizes) / _PIECES_OF_A_GROUP)), sum(sizes)
        pieces += [
            Piece(file, start, min(start + step, total), rows, joined.headers, order)
            for start in range(0, total, step)
        ]
        text_positions |= {ours for ours, theirs in enumerate(order) if empty.columns[theirs].type == TEXT}
        rows += total
    return Layout(pieces, rows, piece_rows, joined.headers, text_positions)


def _footer(file: File) -> tuple[File, Raw, list[int]]:
    """Return the file, its columns with no rows, and the sizes of its row groups."""
    with _opened(file) as parquet:
        return file, _cells(file, parquet.schema_arrow.empty_table(), 1), _group_sizes(parquet)


def _cells(file: File, table: pa.Table, first_row: int) -> Raw:
    raw = Raw.of(file.place, table.column_names, [from_arrow(cells) for cells in table.columns], first_row)
    return with_constants(without_empty_rows(raw), file.folders)


def _group_sizes(parquet: pq.ParquetFile) -> list[int]:
    return [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]


@contextmanager
def _opened(file: File) -> Iterator[pq.ParquetFile]:
    with reaching(file.place), file.filesystem.open(file.path) as stream:
        try:
            yield pq.ParquetFile(stream)
        except pa.ArrowException:
            raise InputError(
                f"{file.place} is not a whole Parquet file, and Spark scores nothing else. "
                "Export it as Parquet, or leave out --engine."
            ) from None
