"""Puts the listings in order, and says where the warm-up ends and what a reader should know of them."""

import numpy as np
import pandas as pd

from tillwise.errors import InputError, suggest
from tillwise.models.contract import Features
from tillwise.models.listing_sales.encoder import Attribute, Encoder
from tillwise.models.listing_sales.levels import UNKNOWN_CREDIT
from tillwise.models.listing_sales.settings import LEAST_WARMUP, ListingData

_WARMUP_SHARE, _LONGEST_WARMUP = 0.3, 3000
_LEAST_TEST_ROWS = 10


def prepare(listings: pd.DataFrame, settings: ListingData) -> Features:
    """The rows stay raw, because a resumed run must encode them as its champion does."""
    for name in (*settings.levels, *settings.ignore):
        if name not in listings:
            raise InputError(
                f"levels or ignore names '{name}', which listings lacks. {suggest(name, listings.columns)}"
            )
    rows = listings.reset_index(drop=True).dropna(subset="sales")
    if rows.empty:
        raise InputError("Column 'sales' of listings is empty. Training needs the units that each row sold.")
    if "observed_at" in rows:
        rows = rows.sort_values("observed_at", kind="stable")
    features = Features(frames={"rows": rows.reset_index(drop=True)}, arrays={"row": rows.index.to_numpy()})
    if len(rows) < len(listings):
        features.left_out["listings"] = {"sales is blank": len(listings) - len(rows)}
    if settings.resume == "none":
        warmup = features.facts["warmup"] = _warmup_rows(len(rows), settings.warmup)
        features.notes = _notes(rows, warmup, Encoder.fit(rows[:warmup], settings))
    return features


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


def _notes(rows: pd.DataFrame, warmup: int, encoder: Encoder) -> list[str]:
    if not encoder.attributes:
        advice = "Add attributes, such as price or category, that vary in those rows."
        problem = f"listings has no column to learn from in its first {warmup:,} rows."
        raise InputError(" ".join([problem, *encoder.notes, advice]))
    notes = [*encoder.notes]
    for attribute in encoder.attributes:
        notes += _column_notes(attribute, rows[attribute.name])
    sales = rows["sales"]
    if sales.nunique() > 1 and abs(np.corrcoef(sales.rank(), np.arange(len(sales)))[0, 1]) > 0.9:
        notes.append(
            "The rows run almost in order of sales, so the latest rows give the answer away and these scores "
            "flatter the model. If the file is a ranking, shuffle it or add an observed_at column."
        )
    return notes


def _column_notes(attribute: Attribute, values: pd.Series) -> list[str]:
    notes = []
    if attribute.kind == "credit":
        notes.append(f"Column '{attribute.name}' is read as Taobao credit grades, in their order.")
    if blanks := values.isna().sum():
        meaning = "a category of their own" if attribute.kind == "category" else "unknown"
        notes.append(f"Column '{attribute.name}' has {blanks:,} blank cells, which count as {meaning}.")
    unranked = values[np.isnan(attribute.read_column(values))].dropna()
    if len(unranked := unranked[unranked != UNKNOWN_CREDIT]):
        notes.append(
            f"Column '{attribute.name}' has {len(unranked):,} cells that are none of its levels, such as "
            f"'{unranked.iloc[0]}'. They count as unknown."
        )
    return notes
