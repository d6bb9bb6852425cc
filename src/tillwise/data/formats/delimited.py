"""CSV and its relatives, with every cell kept as text."""

import csv
import io
import re
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tillwise.data import limits
from tillwise.data.headers import HEADER_SEARCH_ROWS, Header, count_known, find_header
from tillwise.data.parsing.cells import TEXT, Cells, to_mask
from tillwise.data.raw import Raw
from tillwise.errors import InputError

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}
_SNIFF_BYTES = 2**17
_HEADER_LETTERS = 1_000
_BATCH_ROWS = 50_000
_BARE_QUOTES = re.compile(rb'"(?<![^\t|\n]")[^"\t|\r\n]*"[^"\t|\r\n]')
_QUOTE_FIX = 'Close the quote, or write a quote inside a cell as "".'


def read_delimited(data: memoryview, place: str, separator_name: str, expected: Collection[str]) -> Raw:
    start = _first_rows(data)
    if not start.strip():
        return Raw.of(place, [], [])
    separator = _SEPARATORS.get(separator_name) or _sniff(start, place, expected)
    try:
        return _read(data, place, _Dialect(separator, quoted=True), expected)
    except InputError:
        # Tab-separated exports, such as Amazon's, often quote nothing. Then every line is a whole row.
        if separator not in "\t|" or not _has_whole_lines(data, separator) or _ends_in_quote(data):
            raise
        raw = _read(data, place, _Dialect(separator, quoted=False), expected)
        return raw.noting([f"The quotes in {place} are read as plain characters."])


class _Dialect(NamedTuple):
    separator: str
    quoted: bool  # whether a quote may enclose a cell


def _read(data: memoryview, place: str, dialect: _Dialect, expected: Collection[str]) -> Raw:
    separator = dialect.separator
    top = list(islice(_rows(data, dialect, place), HEADER_SEARCH_ROWS))
    limits.check_shape(place, 1, max(map(len, top)))
    header = find_header(top, expected)
    width = len(header.names)
    if len(data) > min(limits.MAX_ROWS * width, limits.MAX_CELLS):  # a cell takes a byte at least
        limits.check_shape(place, _count(data, "\n") - header.end, width)

    quotes = _count(data, '"') if dialect.quoted else 0
    columns = None
    # Arrow would drop the quotes of `"Best Dad" mug`, which the strict reader tells from a quoted cell.
    bare = quotes and separator in "\t|" and _BARE_QUOTES.search(data)
    if quotes % 2 == 0 and not bare and f'{separator} "'.encode() not in bytes(data[:_SNIFF_BYTES]):
        columns = _read_regular(data, separator, header.end, width, quotes > 0)
    if columns is None:
        raw = _read_irregular(data, dialect, header, place)
    else:
        raw = Raw.of(place, header.names, columns, first_row=header.end + 1)
    raw = replace(raw, separator=separator)
    if quotes:
        _check_no_swallowed_rows(raw)
    return raw.noting(header.notes(place))


def _has_whole_lines(data: memoryview, separator: str) -> bool:
    """Tell whether all lines but the titles and notes have as many cells."""
    counts = np.array([line.count(separator.encode()) for line in bytes(data).splitlines() if line.strip()])
    full = np.flatnonzero(counts == counts.max())
    return len(counts) / 2 < len(full) == full[-1] - full[0] + 1


def _ends_in_quote(data: memoryview) -> bool:
    """Tell whether a file stops inside a quoted cell, as one that was cut short may."""
    return bool(re.search(rb'[\t|]"[^"\r\n]*\Z', bytes(data[-_SNIFF_BYTES:])))


def _even_separator(text: bytes) -> str | None:
    """Find the separator that every line has equally often."""
    lines = [line for line in text.splitlines() if line.strip()]
    even = [
        mark
        for mark in _SEPARATORS.values()
        if (count := lines[0].count(code := mark.encode()))
        and all(line.count(code) == count for line in lines)
    ]
    return even[0] if len(even) == 1 else None


def _first_rows(data: memoryview) -> bytes:
    """Return the start of a file, cut at a line end that is outside quotes."""
    codes = np.frombuffer(data[:_SNIFF_BYTES], np.uint8)
    ends = np.flatnonzero(np.isin(codes, list(b"\r\n")) & (np.cumsum(codes == ord('"')) % 2 == 0))
    whole = len(data) <= _SNIFF_BYTES or not len(ends)
    return (codes if whole else codes[: ends[-1]]).tobytes()


def _count(data: memoryview, mark: str) -> int:
    codes = np.frombuffer(data, np.uint8)
    blocks = np.array_split(codes, len(codes) // 2**18 + 1)  # each fits the cache
    return sum(int(np.count_nonzero(block == ord(mark))) for block in blocks)


def _sniff(start: bytes, place: str, expected: Collection[str]) -> str:
    if even := _even_separator(start):
        return even
    top = str(start.replace(b'"', b""), "utf-8", "ignore").splitlines()[:HEADER_SEARCH_ROWS]
    known = {
        mark: max(count_known(line.split(mark), expected) for line in split)
        for mark in _SEPARATORS.values()
        if len(split := [line[:_HEADER_LETTERS] for line in top if mark in line]) > len(top) / 2
    }
    if len(best := [mark for mark, count in known.items() if 0 < count == max(known.values())]) == 1:
        return best[0]
    import duckdb  # slow to import

    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as database:
        sample = Path(folder, "sample.csv")
        sample.write_bytes(b"\n".join(start.splitlines()))
        try:
            query = "SELECT Delimiter FROM sniff_csv('{}', all_varchar=true, null_padding=true, comment='')"
            return database.execute(query.format(str(sample).replace("'", "''"))).fetchall()[0][0]
        except duckdb.Error:
            raise InputError(
                f"{place} does not look like a table, or has a quote that is never closed. If it is a CSV "
                f"file, use the setting separator ({', '.join(_SEPARATORS)})."
            ) from None


def _rows(data: memoryview, dialect: _Dialect, place: str) -> Iterator[list[str]]:
    text = io.TextIOWrapper(pa.BufferReader(data), "utf-8", newline="")
    csv.field_size_limit(max(csv.field_size_limit(), min(len(data), 2**31 - 1)))
    quoting: Any = csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE
    count = 0
    try:
        for row in csv.reader(
            text, delimiter=dialect.separator, quoting=quoting, skipinitialspace=True, strict=True
        ):
            count += 1
            yield row
    except csv.Error as error:
        raise InputError(
            f"{place}, row {count + 1}: a quote is stray, or the file is cut short ({error}). {_QUOTE_FIX}"
        ) from None


def _read_regular(
    data: memoryview, separator: str, skip: int, width: int, quoted: bool
) -> list[Cells] | None:
    """Return the columns, if every row is as wide as the header."""
    names = list(map(str, range(width)))
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=skip),
            # Empty lines stay, so that rows keep their numbers.
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char=quoted and '"',
                newlines_in_values=quoted,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, TEXT),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None


def _read_irregular(data: memoryview, dialect: _Dialect, header: Header, place: str) -> Raw:
    """Row by row, which forgives spaces before quotes, spare separators and rows that stop early."""
    width = len(header.names)
    named = max((position + 1 for position, name in enumerate(header.names) if name.strip()), default=0)
    rows = enumerate(islice(_rows(data, dialect, place), header.end, None), header.end + 1)
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    long: dict[int, int] = {}  # a row's number -> its cells
    short: dict[int, int] = {}
    while batch := list(islice(rows, _BATCH_ROWS)):
        for number, row in batch:
            if len(row) != width:
                if "".join(row[width:] if len(row) >= named else row).strip():
                    (long if len(row) > width else short)[number] = len(row)
                row[:] = (row + [""] * width)[:width]
        for column, cells in zip(chunks, zip(*(row for _, row in batch), strict=True), strict=True):
            column.append(pa.array([cell or None for cell in cells], TEXT))

    def problem(rows: dict[int, int], fix: str) -> str:
        number, count = next(iter(rows.items()))
        more = f" ({len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
        return f"{place}, row {number}: has {count} cells where the header has {width}{more}. {fix}"

    if long:
        raise InputError(problem(long, f"Put quotes around any cell that holds {dialect.separator!r}."))
    raw = Raw.of(place, header.names, [pa.chunked_array(each, TEXT) for each in chunks], header.end + 1)
    if not short:
        return raw
    last = int(raw.numbers[-1])
    halves = {n: count for n, count in short.items() if count + short.get(n + 1, 0) == width + 1}
    if 2 * len(halves) == len(short) < len(raw) / 2 and last not in short:
        raise InputError(problem(halves, "Put quotes around any cell that holds a line break."))
    if last in short and data[-1] not in b"\r\n" and list(short.values()).count(short[last]) == 1:
        fix = "If the file was cut short, export it again; otherwise complete or remove the row."
        raw = replace(raw, cut_short=problem({last: short[last]}, fix))
    return raw.noting([f"{len(short):,} rows of {place} stop early. Their missing cells are read as empty."])


def _check_no_swallowed_rows(raw: Raw) -> None:
    """Refuse a cell that has swallowed whole rows.

    Two stray quotes make one cell of all the rows between them.
    """
    for header, cells in zip(raw.headers, raw.columns, strict=True):
        long = np.flatnonzero(to_mask(pc.match_substring(cells, "\n")))
        text = cells.take(long)
        lines, separators = (pc.count_substring(text, mark).to_numpy() for mark in ("\n", raw.separator))
        if len(swallowed := long[separators == lines * (len(raw.headers) - 1)]) and len(raw.headers) > 3:
            raise InputError(
                f"{raw.where(swallowed[0])}, column '{header}': a quote opens here and takes in the rows "
                f"that follow. {_QUOTE_FIX}"
            )
