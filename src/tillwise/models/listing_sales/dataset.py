"""The stream of listings: puts the rows in order, ends the warm-up, and notes what a reader should know."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, require_columns
from tillwise.data.sample.catalog import listings as sample_listings
from tillwise.data.sample.shop import Shop
from tillwise.data.state import Stored
from tillwise.data.strays import drop_strays
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.listing_sales.copies import recognisable_rows
from tillwise.models.listing_sales.encoder import UNKNOWN_CREDIT, Attribute, choose_attributes, leaks_among
from tillwise.models.listing_sales.leaks import leak_notes
from tillwise.models.listing_sales.settings import LEAST_WARMUP, DataSettings

_WARMUP_SHARE, _LONGEST_WARMUP = 0.3, 3000
_LEAST_TEST_ROWS = 10


@dataclass(frozen=True)
class ListingDataset(Dataset):
    """The rows with sales, in order. They stay raw, since each refit encodes them afresh."""

    rows: pd.DataFrame
    positions: Annotated[np.ndarray, Stored("row")]  # of each row in the table as read
    warmup: int | None = None  # how many leading rows; a resumed run has no warm-up

    @classmethod
    def from_tables(cls, tables: Tables, settings: DataSettings) -> Self:
        listings, remarks = tables["listings"].reset_index(drop=True), Remarks()
        require_columns("levels", settings.levels, "listings", listings.columns)
        require_columns("ignore", settings.ignore, "listings", listings.columns)
        require_columns("trust", settings.trust, "listings", listings.columns)
        rows = remarks.drop(listings, listings["sales"].isna(), "listings", "sales is blank")
        if rows.empty:
            raise InputError(
                "Column 'sales' of listings is empty. Training needs the units that each row sold."
            )
        if "listing_id" in rows:  # a copy would be tested on an answer that had just been learned
            copies = rows.duplicated() & rows["listing_id"].notna()
            rows = remarks.drop(rows, copies, "listings", "it repeats an earlier row, id and all")
        if "observed_at" in rows:
            rows = drop_strays(rows, "observed_at", "listings", remarks).sort_values(
                "observed_at", kind="stable"
            )
        warmup = None
        if not settings.resumes:  # a resumed run finds copies without an id beside the rows that it has
            rows = remarks.drop(rows, _copies(rows, settings), "listings", "it repeats an earlier row")
            warmup = _warmup_rows(len(rows), settings.warmup)
            leaks = leaks_among(rows, rows["sales"].to_numpy(), settings)
            attributes, unused = choose_attributes(rows, settings.without(leaks))
            _check_columns(rows, attributes, leak_notes(leaks, settings.trust) + unused, remarks)
        return cls(rows.reset_index(drop=True), rows.index.to_numpy(), warmup, remarks=remarks)

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        return {"listings": sample_listings(shop)}

    def examples(self) -> dict[str, Tables]:
        return {"sales": {"listings": self.rows[-5:].drop(columns="sales").reset_index(drop=True)}}

    def split(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Give the warm-up rows and the test rows."""
        if self.warmup is None:
            raise InputError("These rows were read for resume=champion, so they have no warm-up to fit on.")
        return self.rows[: self.warmup], self.rows[self.warmup :]


def _copies(rows: pd.DataFrame, settings: DataSettings) -> pd.Series:
    """Mark the rows that equal an earlier one in every cell, unless chance could explain it."""
    if not (equal := rows.duplicated()).any():
        return equal
    # A column that is worked out from sales would make every listing look unlike the rest.
    honest = settings.without(leaks_among(rows, rows["sales"].to_numpy(), settings))
    return equal & recognisable_rows(rows, choose_attributes(rows, honest)[0])


def _warmup_rows(total: int, asked: float | None) -> int:
    if asked is None:
        warmup = min(max(int(_WARMUP_SHARE * total), LEAST_WARMUP), _LONGEST_WARMUP)
    else:
        warmup = max(int(asked * total), LEAST_WARMUP) if asked < 1 else int(asked)
    if total < warmup + _LEAST_TEST_ROWS:
        raise InputError(
            f"listings has {total:,} rows with sales, but needs {warmup:,} for the warm-up and at least "
            f"{_LEAST_TEST_ROWS} to test on. Give more rows{', or lower warmup' * (warmup > LEAST_WARMUP)}."
        )
    return warmup


def _check_columns(
    rows: pd.DataFrame, attributes: list[Attribute], notes: list[str], remarks: Remarks
) -> None:
    if not attributes:
        advice = "Add attributes that vary, such as price or category."
        raise InputError(" ".join(["listings has no column to learn from.", *notes, advice]))
    remarks.note(*notes)
    for attribute in attributes:
        _note_cells(attribute, rows[attribute.name], remarks)
    sales = rows["sales"]
    if sales.nunique() > 1 and abs(np.corrcoef(sales.rank(), np.arange(len(sales)))[0, 1]) > 0.9:
        remarks.note(
            "The rows run almost in order of sales, so the scores along the stream say little about new "
            "listings. If the file is a ranking, go by the rows held out at random, or add observed_at."
        )


def _note_cells(attribute: Attribute, values: pd.Series, remarks: Remarks) -> None:
    if attribute.kind == "credit":
        remarks.note(f"Column '{attribute.name}' is read as Taobao credit grades, in their order.")
    if blanks := values.isna().sum():
        meaning = "a category of their own" if attribute.kind == "category" else "unknown"
        remarks.note(f"Column '{attribute.name}' has {blanks:,} blank cells, which count as {meaning}.")
    unranked = values[np.isnan(attribute.read_column(values))].dropna()
    if len(unranked := unranked[unranked != UNKNOWN_CREDIT]):
        remarks.note(
            f"Column '{attribute.name}' has {len(unranked):,} cells that are none of its levels, such as "
            f"'{unranked.iloc[0]}'. They count as unknown."
        )


DATASET = ListingDataset
