"""The one-string syntax of sources and destinations. Imports nothing heavy, because DAG parsing reads it.

A `#` picks a part of the place before it: `book.xlsx#Sheet`, `postgresql://host/db#SELECT ...`,
`airflow://connection_id#schema.table`.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | pd.DataFrame"

_SCHEME = re.compile(r"\s*([a-z][a-z0-9+_]+)://", re.IGNORECASE)
# People paste passwords unescaped, so one may hold @, # or /. It ends at the URL's last @; a query's own
# @ comes after a space. The look-ahead keeps host:port from being taken for user:password.
_PASSWORD = re.compile(r"(^\s*[\w+]+://[^:/#\s]*:)(?!\d+/[^@#?]*[#?]|\d+#\S+\s)(\S*(?=@)|[^@]*(?=@))")
_SECRET_OPTION = re.compile(
    r"([?&;][\w-]*(?:password|passwd|pwd|secret|token|api_?key|access_?key|signature|odbc_connect)[\w-]*=)([^&#]+)",
    re.IGNORECASE,
)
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
    if match := _PASSWORD.match(url):
        return f"{match[1]}***{url[match.end() :]}", match[2]
    return url, None


def split_query(source: str) -> tuple[str, str]:
    """Return a database's URL, and the query or table name after it."""
    start = match.end() if (match := _PASSWORD.match(source)) else 0
    rest, _, query = source[start:].partition("#")
    return (source[:start] + rest).strip(), query.strip()


def split_sheet(source: str) -> tuple[str, str | None]:
    match = _SHEET.fullmatch(source)
    return (match[1], match[2]) if match else (source, None)


def redact(source: str) -> str:
    """Hide the secrets of `source`, so that it may be logged or shown."""
    if not scheme(source):
        return source
    url = split_query(source)[0]
    return source.replace(url, _SECRET_OPTION.sub(r"\1***", split_password(url)[0]), 1)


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


def content_key(source: str) -> str | None:
    """Return a digest that changes when any file of `source` does.

    None for a database, which has to be asked.
    """
    if is_database(source):
        return None
    from tillwise.data.storage import find_files  # heavy

    address, sheet = split_sheet(unquoted(source))
    facts = [sheet, *((file.path, file.digest()) for file in find_files(address))]
    return hashlib.sha256(repr(facts).encode()).hexdigest()
