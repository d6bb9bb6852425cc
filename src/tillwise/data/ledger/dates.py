"""The dates of returns: placeholders for none, mistyped ones, and the moment at which an export ends."""

import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.strays import FAR_DAYS, FEW_ROWS, FEW_SHARE
from tillwise.errors import InputError

FAR = pd.Timedelta(days=FAR_DAYS)
_ENDS_OF_TIME = ("01-01", "12-30", "12-31")  # as in 1900-01-01, 1899-12-30 and 9999-12-31


def stray_returns(ordered_at: pd.Series, returned_at: pd.Series) -> pd.Series:
    """Mark the return dates far before their order, or far after the last order and all other returns.

    Returns thin out after the last order, so the rule for orders would take a late one for a stray.
    """
    last = ordered_at.max()
    early = returned_at < ordered_at - FAR
    if not returned_at.max() > last + FAR:
        return early
    later = pd.Series(
        [last, *returned_at[returned_at > last].drop_duplicates().sort_values()], dtype="M8[us]"
    )
    return early | (returned_at >= later[later.diff() > FAR].min())


def without_placeholders(ordered_at: pd.Series, returned_at: pd.Series, remarks: Remarks) -> pd.Series:
    """Blank a far date that stands for none: many lines share it, or it begins or ends a year."""
    if not returned_at.notna().any() or not (stray := stray_returns(ordered_at, returned_at)).any():
        return returned_at
    counts = returned_at[stray].value_counts()
    shared = counts > max(FEW_ROWS, FEW_SHARE * len(returned_at))
    placeholders = counts[shared | counts.index.strftime("%m-%d").isin(_ENDS_OF_TIME)]
    for date, count in placeholders.items():
        remarks.note(f"returned_at is {date:%Y-%m-%d} on {count:,} lines, which is read as a blank.")
    return returned_at.mask(returned_at.isin(placeholders.index))


def end_of_data(ordered_at: pd.Series, returned_at: pd.Series) -> pd.Timestamp:
    """Find the last order or, if returns run on after it, the last but for the slowest hundredth."""
    latest = returned_at.mask(stray_returns(ordered_at, returned_at)).quantile(0.99, interpolation="lower")
    return ordered_at.max() if pd.isna(latest) else max(ordered_at.max(), latest)


def date_returns(
    lines: pd.DataFrame, assumed_delay_days: float, remarks: Remarks
) -> tuple[pd.Series, pd.Timestamp]:
    """Date every return, and find the moment up to which returns are known."""
    ordered_at, returned_at = lines["ordered_at"], lines["returned_at"]
    assumed_delay = pd.Timedelta(days=assumed_delay_days)
    if (stray := stray_returns(ordered_at, returned_at)).any():
        remarks.note(
            f"{stray.sum():,} returns are dated far from the orders, such as "
            f"{returned_at[stray].iloc[0]:%Y-%m-%d}. They count as returns that took the usual time."
        )
        returned_at = returned_at.mask(stray)
    # A return dated with no time of day may seem to come before that day's order.
    if (early := returned_at < ordered_at.dt.normalize()).any():
        line = lines[early].iloc[0]
        raise InputError(
            f"returned_at is before ordered_at on {early.sum():,} lines of orders, such as product "
            f"{line['product_id']}, ordered {line['ordered_at']} and returned {line['returned_at']}. "
            "Correct or blank those dates."
        )
    if (undated := (lines["returned"] == 1) & returned_at.isna() & ~stray).any():
        remarks.note(
            f"{undated.sum():,} returns have no returned_at, so they are taken to have come back "
            f"{assumed_delay_days:g} days after the order (return_delay_days)."
        )
    if returned_at.notna().any():
        end, usual_delay = end_of_data(ordered_at, returned_at), (returned_at - ordered_at).median()
    else:
        end, usual_delay = ordered_at.max() + assumed_delay, assumed_delay
    returned_at = returned_at.mask(undated, ordered_at + assumed_delay).mask(stray, ordered_at + usual_delay)
    returned_at = returned_at.mask(returned_at < ordered_at, ordered_at).clip(upper=end)
    return returned_at, end + pd.Timedelta(seconds=1)
