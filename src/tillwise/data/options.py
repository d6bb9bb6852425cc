"""Settings that settle what a file leaves open."""

from typing import Literal

from pydantic import field_validator

from tillwise.settings import Options, setting


class ReadOptions(Options):
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = setting(
        "auto", "The order of day, month and year in dates such as 03/04/2024 or 24/03/04."
    )
    decimal_mark: Literal["auto", "point", "comma"] = setting(
        "auto", "Whether one and a half is written 1.5 or 1,5."
    )
    separator: Literal["auto", "comma", "semicolon", "tab", "pipe"] = setting(
        "auto", "What stands between the cells of a CSV file."
    )
    encoding: str = setting(
        "auto", "The encoding of text files, such as big5. auto knows UTF-8, UTF-16, GBK and Windows-1252."
    )
    sheet: str | None = setting(
        None, "The sheet to read from a workbook whose source names none, as book.xlsx#Sheet would."
    )
    text_columns: list[str] = setting(
        [], "Attribute columns to keep as text although they look like numbers or dates, such as postcodes."
    )

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            if name != "auto":
                "a".encode(name)
        except LookupError:
            raise ValueError(f"'{name}' is not an encoding. Try utf-8, gb18030, big5 or cp1251") from None
        return name

    @field_validator("sheet", mode="before")
    @classmethod
    def _sheet_name(cls, name: object) -> object:
        return str(name) if isinstance(name, int) else name  # YAML reads sheet=2024 as a number
