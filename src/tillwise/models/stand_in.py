"""Lets a shop's order lines stand in for a model's own table, in training and in scoring."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.data.ledger.schema import LedgerSettings
from tillwise.data.ledger.summaries import SUMMARIES
from tillwise.data.read import Reading, read_frame
from tillwise.data.schema import Table
from tillwise.data.strays import is_stray
from tillwise.settings import pick


def span_days(lines: pd.DataFrame) -> int:
    dates = lines["ordered_at"][~is_stray(lines["ordered_at"])]
    return (dates.max() - dates.min()).days + 1 if len(dates) else 0


def made_from(
    ledger: Table,
    lines: pd.DataFrame,
    headers: Mapping[str, str],
    tables: Iterable[Table],
    settings: Mapping[str, Any],
) -> dict[str, Reading]:
    """Sum up the `lines` of a `ledger` as the table that it is in place of, and any others that they tell."""
    assert ledger.in_place_of
    remarks = Remarks()
    frames = SUMMARIES[ledger.in_place_of](lines, pick(LedgerSettings, settings), remarks)
    readings = {}
    for table in (table for table in tables if table.name in frames):
        reading = read_frame(frames[table.name], f"made from {ledger.name}", table)
        ids = {name: headers[name] for name, kind in reading.kinds.items() if kind == "id"}
        notes = remarks.sentences() if table.name == ledger.in_place_of else []
        readings[table.name] = replace(reading, notes=notes, columns=reading.columns | ids)
    return readings
