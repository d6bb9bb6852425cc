"""Fetches a source's cells, whatever holds them."""

import hashlib
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Self

import pyarrow as pa

from tillwise.data import limits
from tillwise.data.formats.decoding import decode
from tillwise.data.formats.delimited import read_delimited
from tillwise.data.formats.markup import MARKUP, read_markup
from tillwise.data.formats.parquet import read_parquet
from tillwise.data.formats.records import read_conll, read_json, read_words
from tillwise.data.headers import count_known, header_key
from tillwise.data.layout import without_empty_rows
from tillwise.data.options import ReadOptions
from tillwise.data.parsing.cells import TEXT
from tillwise.data.raw import Raw, join_files, same_columns
from tillwise.data.schema import Table
from tillwise.data.sources import is_database, split_sheet, unquoted
from tillwise.data.storage import File, find_files
from tillwise.errors import InputError

_DELIMITED = (".csv", ".tsv", ".tab", ".psv")
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TABLES = (*_DELIMITED, *_JSON, *_PARQUET, *_WORKBOOK)
_WORKBOOK_STARTS = (b"PK\3\4", b"\xd0\xcf\x11")
_NOT_TEXT = (b"\x1f\x8b", b"%PDF", b"\x89PNG")
_JSON_START = re.compile(rb'\s*(\[\s*)?\{\s*"')
_MOST_NOTES = 10


@dataclass(frozen=True)
class Snapshot:
    """A source's files as they were at one moment, to be read once."""

    files: list[File]
    key: str  # a digest of their names, and of the very bytes that reading them gives

    @classmethod
    def of(cls, source: str) -> Self | None:
        """Pin the files of `source`. A database has none, and has to be asked."""
        if is_database(source := unquoted(source)):
            return None
        address, sheet = split_sheet(source)
        files = find_files(address)
        facts = [sheet, *((file.path, file.pin()) for file in files)]
        return cls(files, hashlib.sha256(repr(facts).encode()).hexdigest())


def load(
    source: str,
    table: Table,
    expected: Collection[str],
    options: ReadOptions,
    tidy: Callable[[Raw], Raw],
    snapshot: Snapshot | None = None,
) -> Raw:
    """Fetch a source's cells, and `tidy` those of each file or sheet before they are joined.

    `expected` holds the keys of the headers sought, which tell the header row from titles above it.
    """
    if is_database(source):
        from tillwise.data.sql import run_query  # SQLAlchemy is slow to import

        return tidy(without_empty_rows(run_query(source)))

    address, sheet = split_sheet(source)
    files = snapshot.files if snapshot else find_files(address)
    wanted = [file for file in files if file.suffix in _TABLES or table.layout != "rows"] or files
    options = options.model_copy(update={"sheet": sheet or options.sheet})
    parts, rows = [], 0
    for file in wanted:
        sheets = _read_file(file, table, expected, options, len(wanted) > 1, rows)
        sheets = [tidy(without_empty_rows(raw)) for raw in sheets]
        if not same_columns(sheets):
            names = [raw.places[0][0].removeprefix(f"{file.place}#") for raw in sheets]
            raise InputError(
                f"{file.place} has several sheets: {', '.join(names)}. Their columns differ, so choose one, "
                f"as in {file.place}#{names[0]}, or with the setting sheet."
            )
        parts += [with_constants(raw, file.folders) for raw in sheets]
        rows += sum(map(len, sheets))
        limits.check_shape(address, rows, len(sheets[0].headers))
    others = sorted({file.place for file in files} - {file.place for file in wanted})
    skipped = [f"{place} is not read: it is not a table file." for place in others]
    empty = [f"{part.places[0][0]} has no rows." for part in parts if not len(part)]
    raw = join_files(parts)
    return replace(raw, notes=first_notes([*empty, *skipped, *raw.notes], address))


def first_notes(notes: list[str], source: str) -> list[str]:
    """Cut notes short, since a year of daily exports would say the same of each."""
    if len(notes) <= _MOST_NOTES:
        return notes
    return [*notes[:_MOST_NOTES], f"There are {len(notes) - _MOST_NOTES:,} more such notes on {source}."]


def _read_file(
    file: File, table: Table, expected: Collection[str], options: ReadOptions, several: bool, rows_before: int
) -> list[Raw]:
    """Read a file, or each sheet of it, as what its first bytes show it to be."""
    data, suffix = file.read(), file.suffix
    start = bytes(data[:4])
    if start.startswith(_WORKBOOK_STARTS) or (suffix in _WORKBOOK and not start):
        from tillwise.data.formats.workbook import read_workbook  # a light install has no Excel reader

        return read_workbook(bytes(data), file.place, options.sheet, table.name, expected)
    if suffix in _PARQUET or start == b"PAR1":
        return [read_parquet(data, file.place)]
    if start.startswith(_NOT_TEXT):
        raise InputError(f"{file.place} is not a text file or a workbook. Export the table as CSV.")

    data, notes = decode(data, file.place, options.encoding)
    if suffix in _JSON or (table.layout == "rows" and _JSON_START.match(data)):
        raw = read_json(bytes(data), file.place)
    elif (table.layout == "rows" or suffix in _WORKBOOK) and MARKUP.match(data):
        raw = read_markup(str(data, "utf-8"), file.place, expected)
    elif table.layout == "rows" or suffix in (".csv", *_WORKBOOK) or _has_header(data, table):
        raw = read_delimited(data, file.place, options.separator, expected)
    elif table.layout == "conll":
        raw = read_conll(bytes(data), file.place, first_sentence=rows_before)  # past every earlier sentence
    else:
        label = PurePosixPath(file.path).name.split(".")[0] if several else None
        raw = read_words(bytes(data), file.place, label)
    return [raw.noting(notes)]


def _has_header(data: memoryview, table: Table) -> bool:
    """Tell whether a file of tokens or words is an ordinary tab-separated table after all."""
    first_line = str(data[:1_000], "utf-8", "ignore").partition("\n")[0]
    names = {header_key(column.name) for column in table.columns if not column.optional}
    return count_known(first_line.split("\t"), names) == len(names)


def with_constants(raw: Raw, values: dict[str, str]) -> Raw:
    """Add a column for each value, such as a partition folder's, unless the file has its own."""
    new = {name: value for name, value in values.items() if name not in raw.headers}
    columns = [pa.repeat(pa.scalar(value, TEXT), len(raw)) for value in new.values()]
    return replace(raw, headers=[*raw.headers, *new], columns=[*raw.columns, *columns])
