"""How large an input may be."""

from tillwise.errors import InputError

MAX_ROWS = 100_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 1_000_000_000
MAX_SHEET_CELLS = 100_000_000
MAX_SHEET_TEXT = 2**30  # bytes
MAX_BYTES = 8 * 2**30  # of one table's files, and of each file once unpacked or decoded
LONG_NUMBER = 1e15  # from here on a spreadsheet, or a float, loses the last digits of a whole number


def check_shape(place: str, rows: int, columns: int) -> None:
    for size, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if size > limit:
            raise InputError(
                f"{place} has {size:,} {unit} or more, and the limit is {limit:,}. "
                "Export a shorter period, or only the columns that the model needs."
            )


def check_bytes(place: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{place} holds more than {MAX_BYTES / 2**30:g} GiB, which is the limit. "
            "Export a shorter period, or save it as Parquet."
        )
