"""Typed frames, as the reader gives them."""

from collections.abc import Iterable

import pandas as pd

from tillwise.data.schema import DTYPES, Column


def with_columns(frame: pd.DataFrame, columns: Iterable[Column]) -> pd.DataFrame:
    """Just these columns, each of its own type, and blank where `frame` lacks it."""

    def typed(name: str, dtype: str) -> pd.Series:
        return frame[name].astype(dtype) if name in frame else pd.Series(index=frame.index, dtype=dtype)

    return pd.DataFrame({column.name: typed(column.name, DTYPES[column.kind]) for column in columns})
