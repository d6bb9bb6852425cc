"""Spark cuts orders into pieces wherever it must, and each is read as the whole would be. Needs no Spark."""

import numpy as np
import pandas as pd
import pytest

from tillwise.data.options import ReadOptions
from tillwise.data.read import read_table
from tillwise.models.return_risk.spec import SPEC
from tillwise.pipeline.scoring.spark.pieces import lay_out
from tillwise.pipeline.scoring.spark.reading import PieceReader

ORDERS = SPEC.tasks[1].tables[0]


@pytest.mark.parametrize("piece_rows", [3, 17])
@pytest.mark.parametrize("blank", [["order_id", "customer_id", "ordered_at"], ["customer_id", "ordered_at"]])
def test_a_piece_that_begins_within_an_order_takes_what_its_first_line_has(tmp_path, blank, piece_rows):
    order = np.arange(12).repeat([1, 4, 2, 11, 3, 1, 1, 8, 5, 2, 6, 4])
    whole = pd.DataFrame(
        {
            "order_id": pd.array(order, "Int64"),
            "customer_id": pd.Series(order % 5).astype("str").mask(order == 8),  # a guest
            "ordered_at": pd.Timestamp("2025") + pd.to_timedelta(order, "D"),
            "product_id": np.arange(len(order)),
            "price": 10.0,
        }
    )
    lines = whole.assign(**{name: whole[name].mask(whole["order_id"].duplicated()) for name in blank})
    lines = lines.reindex([*range(12), *[-1] * 6, *range(12, len(lines))])  # empty rows fill whole pieces
    (folder := tmp_path / "orders").mkdir()
    for number, part in enumerate([lines[:32], lines[32:]]):  # an order runs on into the second file
        part.to_parquet(folder / f"{number}.parquet", index=False, row_group_size=10)

    layout = lay_out(str(folder), piece_rows, 1)
    reader, reading = PieceReader(str(folder), ORDERS, {}, {}, True, ReadOptions(), {}).settled(
        layout, lambda ask: list(map(ask, layout.pieces))
    )
    pieces = pd.concat(frame for piece in layout.pieces for frame in reader.read(piece))
    pd.testing.assert_frame_equal(pieces.reset_index(drop=True), read_table(whole, ORDERS).frame)
    assert pieces.index.tolist() == np.flatnonzero(lines["price"].notna()).tolist()
    assert reading.left_out == {"the row is empty": 6}
