"""Tells a failure of a database or of S3 that may pass from one that only the user can mend."""

import re
import sqlite3
from collections.abc import Iterator
from http import HTTPStatus

# PostgreSQL's SQLSTATEs: a lost connection, a clash with another transaction, a lack of resources, a lock
# that is held, and a server that is stopping or starting.
_PASSING_STATES = ("08", "40001", "40P01", "53", "55P03", "57P01", "57P02", "57P03")
# libpq gives no state for a failure to connect. A stopped container's name stops resolving.
_PASSING_WORDS = re.compile(
    r"connection (refused|reset|timeout|timed out)|timeout expired|no route|unreachable"
    r"|(resolve|translate) host|closed (the connection )?unexpectedly|connection is (lost|closed)|SSL SYSCALL"
    r"|unexpected eof|the database system is|too many (clients|connections)|connection slots"
    r"|on socket .*: No such file",
    re.IGNORECASE,
)


def is_database_outage(error: Exception) -> bool:
    """Judge an error of SQLAlchemy's, or of a driver's."""
    cause = getattr(error, "orig", None) or error
    if isinstance(cause, sqlite3.Error):
        return getattr(cause, "sqlite_errorname", "").startswith("SQLITE_BUSY")
    if state := getattr(cause, "sqlstate", None):
        return state.startswith(_PASSING_STATES)
    # A name with several addresses has a line for each. One that was reached and refused the login decides.
    lines = str(cause).splitlines()
    answers = [line for line in lines if "FATAL" in line] or lines
    return getattr(error, "connection_invalidated", False) or any(map(_PASSING_WORDS.search, answers))


def is_s3_outage(error: Exception) -> bool:
    import aiohttp  # s3fs has loaded both
    import botocore.exceptions as boto

    if status := s3_status(error):
        busy = status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        return busy or (status >= HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.NOT_IMPLEMENTED)
    causes = list(_causes(error))
    lost = (ConnectionError, TimeoutError, aiohttp.ClientConnectionError, aiohttp.ClientPayloadError)
    lost_by_boto = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
    misconfigured = any(isinstance(cause, boto.SSLError) for cause in causes)
    return not misconfigured and any(isinstance(cause, (*lost, *lost_by_boto)) for cause in causes)


def s3_status(error: Exception) -> int | None:
    """Give the HTTP status with which S3 answered, if it did."""
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    answer = next((response for response in responses if isinstance(response, dict)), {})
    return answer.get("ResponseMetadata", {}).get("HTTPStatusCode")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Follow an error back, since s3fs rewords botocore's as OSError."""
    while error:
        yield error
        error = error.__cause__
