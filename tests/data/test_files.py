"""File formats, folders, broken files and limits."""

import bz2
import gzip
import io
import lzma
import zipfile
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt

from tillwise.data import limits, storage
from tillwise.data.read import read_table
from tillwise.data.schema import Column, Table
from tillwise.errors import InputError

HEADER = "customer_id,ordered_at,price,returned,city\n"
BODY = "007,2024-01-31,1234.5,1,Köln\n17850,2024-02-01,2,0,São Paulo\nNA,2024-02-02,3,0,Köln\n"
CLEAN = HEADER + BODY
IDS = Table("ids", "", (Column("id", "id", blanks=True),), attributes=True)
TOKENS = Table(
    "t", "", (Column("sentence", "number"), Column("token", "text"), Column("tag", "text")), layout="conll"
)
WORDS = Table("w", "", (Column("word", "text"), Column("label", "text", blanks=True)), layout="words")


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


RESAVINGS = {
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "no-last-line-end.csv": CLEAN.strip(),
    "pipes.txt": CLEAN.replace(",", "|"),
    "sep-line.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "titles.csv": 'Orders, by day\n"Made\nby";"me"\n\nPrice\n' + CLEAN.replace(",", ";"),
    "padded-titles.csv": '"Two\nlines",,,,\n,,,,\n' + CLEAN,
    "spaces.csv": CLEAN.replace(",", ", ").replace("Köln", '"Köln"'),
    "spare-separators.csv": HEADER + BODY.replace("\n", ",\n"),
    "spare-header.csv": HEADER.replace("\n", ",\n") + BODY,
    "empty-rows.csv": CLEAN.replace("\n17850", "\n\n  \n,,,,\n17850") + "\n\n",
    "totals.csv": CLEAN + "Total,,1239.5,,\n",
    "apart-accents.csv": CLEAN.replace("ö", "o\u0308"),
    "no-break-space.csv": CLEAN.replace(" ", "\xa0"),
    "windows.csv": CLEAN.encode("cp1252"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "CAPITALS.CSV.GZ": gzip.compress(CLEAN.encode()),
    "a.csv.bz2": bz2.compress(CLEAN.encode()),
    "a.csv.xz": lzma.compress(CLEAN.encode()),
    "a.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "a.zip": zipped(**{"orders.csv": CLEAN, "__MACOSX/._orders.csv": "x"}),
    "packed.csv": gzip.compress(CLEAN.encode()),
    "unpacked.csv.gz": CLEAN,
    "book.csv": workbook(a=[line.split(",") for line in CLEAN.splitlines()]),
    "tabs.xls": CLEAN.replace(",", "\t").encode("utf-16"),
    "page.xls": "<html><table><tr><td>" + CLEAN.replace(",", "<td>").replace("\n", "<tr><td>") + "</table>",
    "header-again.csv": CLEAN.replace("\nNA", f"\n{HEADER}NA"),
    "notes.csv": CLEAN + "Source: the till, exported by the shop\nPrices include VAT",
    "fenced.csv": f"```\n{CLEAN}```\n",
    "count.csv": CLEAN + "\n3,record(s) downloaded,\nSeller ID : shop",
    "odd [name] #1.csv": CLEAN,
}


@pytest.mark.parametrize("name", RESAVINGS)
def test_a_resaving_reads_as_the_clean_file(read_text, orders, name):
    reading = read_text(RESAVINGS[name], orders, name=name)
    pd.testing.assert_frame_equal(reading.frame, read_text(CLEAN, orders).frame)
    assert reading.frame.customer_id.tolist() == ["007", "17850", "NA"]
    assert reading.rows_read == 3 + sum(reading.left_out.values())


def test_rows_left_out_are_counted_and_a_brand_called_total_is_not_one(read_text):
    assert read_text("id,n\n合计,3\na,1\n\nb,2\n", IDS).left_out == {
        "the row is empty": 1,
        "the row holds totals": 1,
    }
    assert read_text("brand,id\nTotal,1\nx,2\nTotal,3\n", IDS).left_out == {}


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("是", "gbk"),
        ("男装", "utf-16"),
        ("Müller", "cp1252"),
        ("Köln", "cp1252"),
        ("£3 off", "cp1252"),
        ("℃★★★", "utf-8"),
        ("×ＡＢ", "utf-8"),
    ],
)
@pytest.mark.parametrize("filler", [0, 100_000])
def test_one_word_anywhere_shows_the_encoding(read_text, word, encoding, filler):
    text = "id,name\n" + "1,plain\n" * filler + f"2,x {word}\n" + "1,plain\n" * filler
    assert read_text(text.encode(encoding), IDS).frame.name[filler] == f"x {word}"


def test_the_encoding_and_the_separator_can_be_set(read_text):
    assert read_text("id\nМосква\n".encode("cp1251"), IDS, encoding="cp1251").frame.id[0] == "Москва"
    assert read_text("id\na;b\n", IDS, separator="comma").frame.id[0] == "a;b"
    with pytest.raises(InputError, match="not utf-8 text"):
        read_text("id\n是\n".encode("gbk"), IDS, encoding="utf-8")


def test_cells_with_line_breaks_survive_past_the_sniffed_start(read_text):
    cell = "one; two\n" * 50 + "end"
    frame = read_text("id,text\n" + f'1,"{cell}"\n' * 3_000, IDS).frame
    assert frame.text.tolist() == [cell] * 3_000


BROKEN = {
    "empty.csv": ("", "nothing in it"),
    "blank.csv": ("\ufeff\n \n", "nothing in it"),
    "header.csv": (HEADER, "a header but no rows"),
    "bare-header.csv": (HEADER.strip(), "a header but no rows"),
    "cut.csv": (CLEAN[:-12], "row 4: has 2 cells where the header has 5.*cut short"),
    "cut-in-quote.csv": (CLEAN + '1,2024-01-01,1,0,"Kö', "row 5.*cut short"),
    "wide.csv": (CLEAN + "1,2024-01-01,1,234,0,Köln\n", "row 5: has 6 cells.*quotes"),
    "stray-quotes.csv": (CLEAN.replace("Köln", '"Köln'), "quote"),
    "paired-quotes.csv": (
        CLEAN.replace("Köln", '"Köln', 1).replace("Paulo", 'Paulo"'),
        "row 2.*takes in the rows",
    ),
    "noise.csv": (bytes(range(256)) * 9, "noise.csv"),
    "page.csv": (b"%PDF-1.7", "not a text file"),
    "cut.xls": ("<table><tr><td>customer_id<tr><td>1", "no whole table"),
    "cut-in-quote.tsv": (CLEAN.replace(",", "\t") + '1\t2024-01-01\t1\t0\t"Kö', "row 5.*cut short"),
    "line-break.csv": (HEADER + BODY * 2 + "1,2024-01-01,1\n2,0,Köln\n" + BODY, "row 8.*line break"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    "two.zip": (zipped(a=CLEAN, b=CLEAN), "holds 2 files"),
    "empty.parquet": ("", "not a whole Parquet file"),
    "cut.parquet": (pd.DataFrame({"a": [1]}).to_parquet()[:-20], "not a whole Parquet file"),
    "empty.xlsx": ("", "cannot be opened as a workbook"),
    "blank.xlsx": (workbook(), "nothing in it"),
    "cut.xlsx": (workbook(a=[[1]])[:-200], "cannot be opened as a workbook"),
    "cut.json": ('[{"price": 1},', "not a whole JSON list"),
    "empty.jsonl": ("", "nothing in it"),
    "cut.jsonl": ('{"price": 1}\n{"pri', "row 2: is not one whole JSON object"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_gets_a_message_that_names_the_cause(read_text, orders, name):
    content, message = BROKEN[name]
    with pytest.raises(InputError, match=message) as caught:
        read_text(content, orders, name=name)
    assert name in str(caught.value)


def test_a_missing_file_suggests_its_neighbour(tmp_path, orders):
    (tmp_path / "orders.csv").write_text(CLEAN)
    with pytest.raises(InputError, match=r"no file at .*Did you mean 'orders\.csv'"):
        read_table(str(tmp_path / "order.csv"), orders)


def test_one_customer_from_every_format(tmp_path):
    (tmp_path / "1.csv").write_text("ID,n\n17850,1\n")
    (tmp_path / "2.xlsx").write_bytes(workbook(a=[["n", "id"], [2, 17850]]))
    pd.DataFrame({"id": [17850.0], "n": [3]}).to_parquet(tmp_path / "3.parquet")
    pq.write_table(pa.table({"id": [Decimal(17850)], "n": [Decimal("4.000")]}), tmp_path / "4.parquet")
    (tmp_path / "5.jsonl").write_text('{"id": 17850, "n": 5}\n')
    old = xlwt.Workbook()
    sheet = old.add_sheet("a")
    for position, cell in enumerate(["id", "n", 17850, 6]):
        sheet.write(position // 2, position % 2, cell)
    old.save(tmp_path / "10.xls")
    for name in ("_SUCCESS", "~$2.xlsx", "notes.md"):
        (tmp_path / name).write_text("x")
    (tmp_path / "11.csv").touch()
    reading = read_table(str(tmp_path), IDS)
    assert reading.frame.to_dict("list") == {"id": ["17850"] * 6, "n": [1, 2, 3, 4, 5, 6]}
    assert "11.csv has no rows" in reading.notes[0]
    assert "notes.md is not read" in reading.notes[1]
    assert len(read_table(str(tmp_path / "*.parquet"), IDS).frame) == 2


def test_several_files_are_one_table_with_their_own_row_numbers(tmp_path, orders):
    (tmp_path / "a.csv").write_text(HEADER + "1,03/04/2024,1,0,x\n")
    (tmp_path / "b.csv").write_text(HEADER + "1,13/04/2024,1,0,x\n")
    assert read_table(str(tmp_path), orders).frame.ordered_at.dt.month.tolist() == [4, 4]
    (tmp_path / "c.csv").write_text(HEADER + "\n1,13/04/2024,free,0,x\n")
    with pytest.raises(InputError, match=r"c\.csv, row 3, column 'price'"):
        read_table(str(tmp_path), orders)
    (tmp_path / "c.csv").write_text("customer_id\n1\n")
    with pytest.raises(InputError, match="only one of them has the column 'city'"):
        read_table(str(tmp_path), orders)


def test_partition_folders_are_columns(tmp_path):
    pd.DataFrame({"id": ["007", "a/b"], "n": [1, 2]}).to_parquet(tmp_path / "t", partition_cols=["id"])
    assert read_table(str(tmp_path / "t"), IDS).frame.to_dict("list") == {"id": ["007", "a/b"], "n": [1, 2]}


def test_json_lines_keep_long_ids_and_late_columns(read_text):
    text = '{"id": 123456789012345678901}\n\n{"id": "2024-01-01", "n": 1.5}\n'
    frame = read_text(text, IDS, name="a.jsonl").frame
    assert (frame.id.tolist(), frame.n[1]) == (["123456789012345678901", "2024-01-01"], 1.5)


def test_choosing_a_sheet(read_text, tmp_path):
    book = workbook(
        North=[["id"], ["n"]], **{"2024": [["Title"], [], ["id", "n"], ["s", 1.234], ["t", "2,5"]]}
    )
    with pytest.raises(InputError, match="several sheets: North, 2024"):
        read_text(book, IDS, name="b.xlsx")
    assert read_text(book, IDS, name="b.xlsx", sheet=2024).frame.n.tolist() == [1.234, 2.5]
    assert read_table(f"{tmp_path}/b.xlsx#north", IDS).frame.id.tolist() == ["n"]
    with pytest.raises(InputError, match="Did you mean 'North'"):
        read_table(f"{tmp_path}/b.xlsx#Nort", IDS)
    assert read_text(workbook(a=[["x"]], IDs=[["id"], ["i"]]), IDS, name="b.xlsx").frame.id.tolist() == ["i"]


def test_a_sheet_of_notes_is_passed_over(read_text):
    book = workbook(Notes=[["Exported on Monday"]], Data=[["id"], ["a"]])
    assert read_text(book, IDS, name="b.xlsx").frame.id.tolist() == ["a"]


def test_a_long_cell_a_lone_surrogate_and_a_quoted_path(read_text, tmp_path):
    assert len(read_text(f'id,text\na,"{"x, " * 47_000}y"\nb,c\n', IDS).frame.text[0]) == 141_001
    assert read_table(f'"{tmp_path}/file.csv"', IDS).frame.id.tolist() == ["a", "b"]
    assert read_text('{"id": "a\\ud83d", "\\ud83d": 1}', IDS, name="a.jsonl").frame.id[0] == "a\ufffd"


def test_the_index_of_a_parquet_file_is_not_mentioned(read_text):
    reading = read_text(pd.DataFrame({"id": [*"abc"]}, [5, 1, 9]).to_parquet(), IDS, name="a.parquet")
    assert (list(reading.frame), reading.notes) == (["id"], [])


def test_excels_xml_keeps_its_numbers_and_gaps(read_text):
    def cell(value, more=""):
        kind = "String" if isinstance(value, str) else "Number"
        return f'<Cell{more}><Data ss:Type="{kind}">{value}</Data></Cell>'

    rows = [cell("id") + cell("a") + cell("b"), cell("007") + cell(1.234, ' ss:Index="3"')]
    book = f'<?xml version="1.0"?><Workbook><Table><Row>{"</Row><Row>".join(rows)}</Row></Table></Workbook>'
    assert read_text(book, IDS, name="a.xls").frame[["id", "b"]].to_numpy().tolist() == [["007", 1.234]]


@pytest.mark.parametrize("title", ['"Best Dad" mug', '"Best Dad mug', '12" pizza'])
def test_a_tab_separated_file_may_quote_nothing(read_text, title):
    frame = read_text("id\ttitle\tn\tm\n" + f"a\t{title}\t1\t2\nb\tcup\t3\t5\n" * 2, IDS, name="a.txt").frame
    assert frame.title.tolist() == [title, "cup"] * 2


def test_a_json_list_of_rows(read_text):
    assert read_text('[\n {"id": "a"},\n {"id": 7}\n]', IDS, name="a.json").frame.id.tolist() == ["a", "7"]


def test_what_excel_has_damaged_is_named(read_text):
    rows = [[], ["id", "n"], [1234567890123456, 1.5], *[["a", 2.5]] * 4, ["b", "#DIV/0!"]]
    with pytest.raises(InputError, match=r"(?s)b\.xlsx#a, row 3.*lost digits"):
        read_text(workbook(a=rows), IDS, name="b.xlsx")


def test_conll_keeps_every_token(read_text):
    tokens = ["NA", "-", "#", '"', " ", "007"]
    text = (
        "-DOCSTART- -X- O\r\n\r\n"
        + "".join(f"{token}\tO\r\n" for token in tokens)
        + "\t\r\n\r\nNike NNP B-brand"
    )
    frame = read_text(gzip.compress(text.encode()), TOKENS, name="a.conll.gz").frame
    expected = {"sentence": [0] * 6 + [1], "token": [*tokens, "Nike"], "tag": ["O"] * 6 + ["B-brand"]}
    assert frame.to_dict("list") == expected
    assert read_text(frame.to_csv(index=False), TOKENS).frame.to_dict("list") == expected
    tabbed = frame.to_csv(index=False, sep="\t")
    assert read_text(tabbed, TOKENS, name="a.tsv").frame.to_dict("list") == expected
    with pytest.raises(InputError, match="row 2: 'b' is not a token and a tag"):
        read_text("a\tO\nb\n", TOKENS, name="a.txt")


def test_sentences_and_word_lists_of_several_files_stay_apart(tmp_path):
    (tmp_path / "brand.dic").write_text("NA\tO\n")
    (tmp_path / "colour.dic").write_text("red\tO\n")
    assert read_table(str(tmp_path), TOKENS).frame.sentence.nunique() == 2
    (tmp_path / "colour.dic").write_text("navy blue\n\n")
    assert read_table(str(tmp_path), WORDS).frame.to_numpy().tolist() == [
        ["NA", "O"],
        ["navy blue", "colour"],
    ]


def test_limits(read_text, monkeypatch):
    with pytest.raises(InputError, match="limit is 2,000"):
        read_text(("id," * 2_001 + "x\n") * 2, IDS)
    many = pd.DataFrame({"id": ["a"] * 5_000})
    packed = gzip.compress(many.to_csv(index=False).encode())
    monkeypatch.setattr(storage, "_UNPACK_AT_ONCE", 100)
    assert len(read_text(packed, IDS, name="a.csv.gz").frame) == 5_000
    monkeypatch.setattr(limits, "MAX_ROWS", 10)
    for name, content in {"a.csv": many.to_csv(index=False), "a.parquet": many.to_parquet()}.items():
        with pytest.raises(InputError, match="5,000 rows or more, and the limit is 10"):
            read_text(content, IDS, name=name)
    monkeypatch.setattr(limits, "MAX_BYTES", 1_000)
    for name, content in {"a.csv": many.to_csv(), "a.csv.gz": packed}.items():
        with pytest.raises(InputError, match="GiB, which is the limit"):
            read_text(content, IDS, name=name)
