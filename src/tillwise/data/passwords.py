"""Finds the passwords in a source, however its URL was mistyped. Imports nothing heavy."""

import os
import re
from collections.abc import Iterator

# People paste passwords unescaped, so one may hold @, # or /. It ends at the URL's last @; a query's own
# @ comes after a space. The look-ahead keeps host:port from being taken for user:password.
IN_URL = re.compile(r"(^\s*[\w+]+://[^:/#\s]*:)(?!\d+/[^@#?]*[#?]|\d+#\S+\s)(\S*(?=@)|[^@]*(?=@))")
_WELL_BEGUN = re.compile(r"\s*[\w+]+://[^/\\:]|\s*(file|sqlite[\w+]*)://", re.IGNORECASE)
# In a mistyped URL there is no telling where the login is, so all from a colon to the last @ is hidden.
_IN_ANY_TEXT = re.compile(r"(?<!^[A-Za-z]):(?!//[^:/#\s]*:)(.*)@", re.DOTALL)
_KEY = r"[\w.-]*(?:password|passwd|pwd|secret|token|api_?key|access_?key|signature|odbc_connect)[\w-]*"
# A value runs to the next option or the query. What follows any other # may be more of it.
_OPTION = re.compile(
    rf"""(?:^|[?&;,:\s"'{{]|/(?=password|pwd)){_KEY}(?:\s*=|["']\s*:)\s*"""
    r"""('(?:\\.|[^'\\])*'(?![^\s#&;])|.+?(?=[&;\s]\w+=|#(?:select|with)\s|$))""",
    re.IGNORECASE | re.DOTALL,
)
_FILE_NAME = re.compile(r"^[^@]*@[^/]*\.(csv|tsv|txt|parquet|jsonl?|xlsx?|gz|zip)$", re.IGNORECASE)


def passwords(source: str) -> list[str]:
    """List the secrets of `source`, as they were typed."""
    return [source[start:end] for start, end in _spans(source)]


def redact(source: str) -> str:
    """Hide the secrets of `source`, so that it may be logged or shown."""
    for start, end in reversed(_spans(source)):
        source = f"{source[:start]}***{source[end:]}"
    return source


def _spans(source: str) -> list[tuple[int, int]]:
    """Give where each secret starts and ends, in order and apart."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted(_candidates(source)):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        elif end > start:
            spans.append((start, end))
    return [] if spans and _is_on_disk(source, spans[-1][1]) else spans


def _candidates(source: str) -> Iterator[tuple[int, int]]:
    login_end = 0
    if match := IN_URL.match(source):
        yield match.span(2)
        login_end = match.end()
    elif not (_WELL_BEGUN.match(source) or _FILE_NAME.search(source)) and (
        match := _IN_ANY_TEXT.search(source)
    ):
        yield match.span(1)
    query = source.find("#", login_end)
    for match in _OPTION.finditer(source):
        # A query may well compare a column called token, but an option may also have strayed behind it.
        if not 0 <= query < match.start() or match[0][0] in "?&":
            yield match.span(1)


def _is_on_disk(source: str, end: int) -> bool:
    """Tell whether the text up to `end` lies within the name of a real file or folder."""
    return os.path.exists(source[:end] + source[end:].partition("/")[0])  # noqa: PTH110
