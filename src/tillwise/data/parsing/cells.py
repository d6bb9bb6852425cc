"""A column as stored: Arrow cells of whatever type the source gave them."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.Array | pa.ChunkedArray

TEXT = pa.large_string()  # what pandas keeps, so that text is never copied
TIME = pa.timestamp("us")
# A column of both numbers and text, as spreadsheets have. A stored number keeps its value beside its
# spelling, so that no decimal mark is ever applied to it.
MIXED = pa.struct([("text", TEXT), ("number", pa.float64())])
_PLAIN: dict[type, pa.DataType] = {str: TEXT, float: pa.float64(), bool: pa.bool_(), date: pa.date32()}


def from_python(values: Sequence[Any]) -> Cells:
    try:
        return _from_python(values)
    except UnicodeEncodeError:
        return _from_python([mended(value) if isinstance(value, str) else value for value in values])


def mended(text: str) -> str:
    """Put U+FFFD for a lone surrogate, which JSON holds where text was cut in the middle of an emoji."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _from_python(values: Sequence[Any]) -> Cells:
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {str} or (len(kinds) == 1 and kinds <= _PLAIN.keys()):
        return pa.array(values, _PLAIN[kinds.pop()] if kinds else TEXT, from_pandas=True)
    if kinds <= {int, float}:
        try:
            return pa.array(values, pa.float64() if float in kinds else pa.int64(), from_pandas=True)
        except (OverflowError, pa.ArrowInvalid):
            pass  # a long id, which only text can hold
    if kinds == {datetime}:
        return pa.array([value and value.replace(tzinfo=None) for value in values], TIME)
    return pa.array([_mixed_cell(value) for value in values], MIXED)


def _mixed_cell(value: Any) -> tuple[str, float | None] | None:
    if pd.isna(value) is True:
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower(), None
    if isinstance(value, float | np.floating):
        return _spell(float(value)), float(value)
    if isinstance(value, int | Decimal | np.integer):
        return str(value), float(str(value))
    if isinstance(value, timedelta):
        return str(value), value.total_seconds()
    return str(value), None


def _spell(number: float, exact_below: float = 2**53) -> str:
    """Write a number as an id would be written.

    `17850.0` is `17850`. A number too long to have kept its last digits shows that by its exponent.
    """
    if abs(number) >= exact_below:
        return np.format_float_scientific(number)
    return str(int(number)) if number.is_integer() else repr(number)


def from_pandas(values: pd.Series) -> Cells:
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = values.cat.codes.to_numpy()
        return from_pandas(values.cat.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    if isinstance(values.dtype, pd.PeriodDtype):  # Arrow would give each period's ordinal
        values = values.dt.start_time
    if values.dtype == object or values.dtype.kind == "c" or isinstance(values.dtype, pd.SparseDtype):
        return from_python(values.tolist())
    return from_arrow(pa.array(values.array, from_pandas=True))


def from_arrow(cells: Cells) -> Cells:
    """Narrow Arrow's many types to text, bool, integers, floats, times and `MIXED`."""
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        return from_arrow(cells.cast(kind.value_type))
    if types.is_timestamp(kind):  # a shop's day is the one on its own clock
        return (pc.local_timestamp(cells) if kind.tz else cells).cast(TIME, safe=False)
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_date(kind):
        return cells
    if types.is_decimal(kind):
        text = cells.cast(TEXT)
        return _mix(text, text.cast(pa.float64()))
    if kind in (pa.string(), TEXT, pa.string_view(), pa.null()):
        return cells.cast(TEXT)
    return from_python(cells.to_pylist())


def is_number(cells: Cells) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def as_text(cells: Cells) -> Cells:
    if cells.type == MIXED:
        return pc.struct_field(cells, "text")
    if not pa.types.is_floating(cells.type):
        return cells.cast(TEXT)
    values, codes = distinct(cells)
    exact_below = 2 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
    numbers = values.to_numpy(zero_copy_only=False).tolist()
    return pa.array([None if n != n else _spell(n, exact_below) for n in numbers], TEXT).take(codes)


def typed_text(cells: Cells) -> Cells:
    """Return the text of the cells that were not stored as numbers."""
    if cells.type != MIXED:
        return as_text(cells)
    return pc.if_else(pc.struct_field(cells, "number").is_valid(), pa.scalar(None, TEXT), as_text(cells))


def distinct(cells: Cells) -> tuple[pa.Array, np.ndarray]:
    """Return the different values, and each row's position among them."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()


def to_mask(truths: Cells, blank: bool = False) -> np.ndarray:
    return (truths.fill_null(blank) if truths.null_count else truths).to_numpy(zero_copy_only=False)


def stack(pieces: Sequence[Cells]) -> Cells:
    """Join one column from pieces that may have been stored differently."""
    filled = {piece.type for piece in pieces if piece.null_count < len(piece)} or {TEXT}
    if len(filled) == 1:
        kind = filled.pop()
        pieces = [piece if piece.type == kind else pa.nulls(len(piece), kind) for piece in pieces]
    else:
        kind, pieces = MIXED, [_as_mixed(piece) for piece in pieces]
    return pa.chunked_array([chunk for piece in pieces for chunk in getattr(piece, "chunks", [piece])], kind)


def _as_mixed(cells: Cells) -> Cells:
    if cells.type == MIXED:
        return cells
    numbers = cells.cast(pa.float64(), safe=False) if is_number(cells) else pa.nulls(len(cells), pa.float64())
    return _mix(as_text(cells), numbers)


def _mix(text: Cells, numbers: Cells) -> Cells:
    return pc.make_struct(text, numbers, field_names=MIXED.names)
