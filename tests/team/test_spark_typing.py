"""However a table is cut, its pieces are read as the whole would be. Needs no Spark."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tillwise.data.options import ReadOptions
from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table
from tillwise.errors import InputError
from tillwise.pipeline.scoring.spark.driver import by_key, check_unique, joined
from tillwise.pipeline.scoring.spark.pieces import lay_out
from tillwise.pipeline.scoring.spark.reading import PieceReader

pytestmark = pytest.mark.team
LINES = Table(
    "lines",
    "",
    (
        Column("sku", "id", blanks=True),
        Column("price", "number", optional=True, blanks=True),
        Column("day", "date", optional=True),
    ),
    attributes=True,
)
# In each, the first half by itself would be read otherwise than it is within the whole.
HALVES = {
    "ids with points": ("sku", ["12.0", "13.0"], ["12.5", "7"]),
    "ids as floats": ("sku", ["A.1", "B.2"], ["12.0", "13.0"]),
    "a decimal comma": ("price", ["1.234", "2.500"], ["1,5", "1.234,5"]),
    "a decimal point": ("price", ["1,234", "2,500"], ["1.5", "2"]),
    "day first": ("day", ["03/04/2024", "05/06/2024"], ["13/04/2024", "01/01/2024"]),
    "codes": ("postcode", ["10115", "20095"], ["01067", "01069"]),
    "long codes": ("barcode", [1, 2], [123456789012345678, 4]),
    "blank numbers": ("weight", [None, None], [1.5, 2.0]),
    "blank dates": ("listed", [None, None], pd.to_datetime(["2024-01-31", "2024-02-01"]).tolist()),
    "blank flags": ("gift", [None, None], [True, False]),
}


def in_pieces(path, piece_rows, pass_through=True, table=LINES, **usual):
    layout = lay_out(str(path), piece_rows, 1)
    reader, reading = PieceReader(str(path), table, {}, {}, pass_through, ReadOptions(), usual).settled(
        layout, lambda ask: list(map(ask, layout.pieces))
    )
    return [frame for piece in layout.pieces for frame in reader.read(piece)], reading


def test_an_unused_column_with_a_second_currency_is_text_in_every_piece(tmp_path):
    path = save(tmp_path / "lines.parquet", cost=["$1", "$2", "$3", "€4"])
    cost = Column("cost", "number", optional=True, blanks=True, attribute=True, unused=True)
    pieces, _ = in_pieces(path, 2, table=replace(LINES, columns=(*LINES.columns, cost)))
    assert pd.concat(pieces)["cost"].tolist() == ["$1", "$2", "$3", "€4"]


def save(path, row_group_size=None, **columns):
    pd.DataFrame({"sku": ["a", "b", "c", "d"]} | columns).to_parquet(path, row_group_size=row_group_size)
    return path


@pytest.mark.parametrize("pass_through", [True, False])
@pytest.mark.parametrize("case", HALVES)
def test_each_piece_is_typed_as_the_whole(tmp_path, case, pass_through):
    name, first, second = HALVES[case]
    path = save(tmp_path / "lines.parquet", **{name: [*first, *second]})
    whole = read_table(str(path), LINES, pass_through=pass_through).frame
    pieces, _ = in_pieces(path, 2, pass_through)
    assert len(pieces) == 2
    for piece, expected in zip(pieces, (whole[:2], whole[2:]), strict=True):
        pd.testing.assert_frame_equal(piece, expected)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"day": [None, None, "2024-01-31", "2024-02-01"]}, "row 1, column 'day': the cell has no value"),
        ({"day": ["13/04/2024", "14/04/2024", "04/13/2024", "04/14/2024"]}, "more than one order"),
        ({"day": ["03/04/2024"] * 4}, "Set date_order"),
        ({"price": ["1,5", "2,5", "1.5", "2.5"]}, "both decimal marks"),
    ],
)
def test_what_the_whole_is_refused_for_is_refused_in_pieces(tmp_path, columns, message):
    path = save(tmp_path / "lines.parquet", **columns)
    with pytest.raises(InputError):
        read_table(str(path), LINES, pass_through=True)
    with pytest.raises(InputError, match=message):
        in_pieces(path, 2)


def test_the_date_order_of_training_settles_only_what_the_whole_leaves_open(tmp_path):
    for last, month in [("05/06/2024", 3), ("13/04/2024", 4)]:
        path = save(tmp_path / "lines.parquet", day=[*["03/04/2024"] * 3, last])
        pieces, _ = in_pieces(path, 2, date_order="mdy")
        assert pieces[0]["day"].dt.month.tolist() == [month, month]


@pytest.mark.parametrize("seed", range(10))
def test_any_cut_of_any_row_groups_gives_each_row_once_and_keeps_keys_together(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"sku": rng.integers(0, 20, 300).astype(str), "price": rng.random(300)})
    rows.iloc[40:90] = None  # empty rows, which may fill whole pieces
    (folder := tmp_path / "lines").mkdir()
    for number, (start, stop) in enumerate([(0, edge := rng.integers(300)), (edge, 300)]):
        rows[start:stop].to_parquet(folder / f"{number}.parquet", row_group_size=rng.integers(1, 200))
    whole = read_table(str(folder), LINES)
    pieces, reading = in_pieces(folder, int(rng.integers(5, 60)))
    assert reading.left_out == whole.left_out == {"the row is empty": 50}

    parts = [part for piece in pieces for part in by_key(piece, ["sku"], 7)]
    buckets = [frame for number in range(7) for frame in joined(p for p in parts if p[0] == number)]
    assert sum(bucket["sku"].nunique() for bucket in buckets) == whole.frame["sku"].nunique()
    assert all(bucket.index.is_monotonic_increasing for bucket in buckets)
    pd.testing.assert_frame_equal(pd.concat(buckets).sort_index(ignore_index=True), whole.frame)


def test_a_repeat_in_another_piece_is_refused(tmp_path):
    pieces, _ = in_pieces(save(tmp_path / "lines.parquet", sku=["a", "b", "c", "a"]), 2)
    with pytest.raises(InputError, match="row 4: sku 'a' is already in an earlier row"):
        check_unique(pd.concat(pieces), ["sku"], "lines.parquet")
