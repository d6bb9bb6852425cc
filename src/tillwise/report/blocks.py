"""What a report is made of. All text is plain, and escaped when the page is rendered."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd


@dataclass(frozen=True)
class Figure:
    title: str
    svg: str
    caption: str = ""


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]  # by column
    caption: str = ""
    folded: bool = False  # shown only when the reader opens it

    @classmethod
    def of(
        cls, title: str, frame: pd.DataFrame, caption: str = "", formats: dict[str, str] | None = None
    ) -> Self:
        """Format a frame as a grid.

        `formats` gives a format spec, such as `.1%`, to any column that needs its own.
        """
        specs = [(formats or {}).get(name) for name in frame.columns]
        rows = [list(map(show, row, specs)) for row in frame.itertuples(index=False)]
        numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
        return cls(title, [str(name) for name in frame.columns], rows, numeric, caption)


@dataclass(frozen=True)
class Link:
    text: str
    url: str  # ours, and never a user's text


Block = str | Figure | Grid | Link  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


def show(value: Any, spec: str | None = None) -> str:
    """Format a cell as a reader wants it: about four digits, and dates without a midnight."""
    if pd.isna(value):
        return "–"
    if spec:
        return format(value, spec)
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)
