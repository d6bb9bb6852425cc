"""The one-string syntax of sources and destinations. Imports nothing heavy, because DAG parsing reads it.

A `#` picks a part of the place before it: `book.xlsx#Sheet`, `postgresql://host/db#SELECT ...`,
`airflow://connection_id#schema.table`.
"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tillwise.data.passwords import IN_URL
from tillwise.data.passwords import redact as redact

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | pd.DataFrame"

_SCHEME = re.compile(r"\s*([a-z][a-z0-9+_]+)://", re.IGNORECASE)
_QUOTED = re.compile(r"""\s*["'“‘](.+)["'”’]\s*""")
_SHEET = re.compile(r"(.*?\.(?:xlsx|xlsm|xlsb|xls|ods))#(.+)", re.IGNORECASE)


def scheme(source: str) -> str:
    """Return the scheme, such as `s3` or `postgresql+psycopg`; it is empty for a local path."""
    return match[1].lower() if (match := _SCHEME.match(source)) else ""


def is_database(source: str) -> bool:
    return scheme(source) not in ("", "file", "s3")


def connection_id(source: str) -> str | None:
    """Return the Airflow connection that `source` needs in the variable `AIRFLOW_CONN_<ID>`."""
    if scheme(source) != "airflow":
        return None
    return split_query(source)[0].partition("://")[2].rstrip("/")


def split_password(url: str) -> tuple[str, str | None]:
    """Return the URL with `***` for its password, and that password as typed."""
    if match := IN_URL.match(url):
        return f"{match[1]}***{url[match.end() :]}", match[2]
    return url, None


def split_query(source: str) -> tuple[str, str]:
    """Return a database's URL, and the query or table name after it."""
    start = match.end() if (match := IN_URL.match(source)) else 0
    rest, _, query = source[start:].partition("#")
    return (source[:start] + rest).strip(), query.strip()


def split_sheet(source: str) -> tuple[str, str | None]:
    match = _SHEET.fullmatch(source)
    return (match[1], match[2]) if match else (source, None)


def has_password(source: str) -> bool:
    return redact(source) != source


def unquoted(source: str) -> str:
    """Remove the quotes that Windows' "Copy as path" puts around a path."""
    return match[1] if (match := _QUOTED.fullmatch(source)) else source


def absolute(source: str, base: Path) -> str:
    """Rewrite `source` so that a process in any other folder would find it."""
    source = unquoted(source)
    if scheme(source):
        return source
    # Path.expanduser raises on a name such as ~draft.csv.
    return str(base.absolute() / os.path.expanduser(source))  # noqa: PTH111
