"""Mutual exclusion between runs. The system frees each lock when its holder dies."""

import fcntl
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock

from tillwise import workspace

# Shared by whatever uses the store while no open MLflow run says what it needs.
STORE = ".store"


def local_lock(name: str) -> FileLock:
    return FileLock(_path(name))


def exclusive(name: str) -> AbstractContextManager[bool]:
    """Hold a lock across this machine or, in a team, across all that share its PostgreSQL."""
    return _holding(name, fcntl.LOCK_EX, "pg_advisory_xact_lock")


def shared(name: str) -> AbstractContextManager[bool]:
    """Hold a lock that others may share, and that keeps an exclusive holder out."""
    return _holding(name, fcntl.LOCK_SH, "pg_advisory_xact_lock_shared")


def if_free(name: str) -> AbstractContextManager[bool]:
    """Hold an exclusive lock if that needs no wait, and tell whether it is held."""
    return _holding(name, fcntl.LOCK_EX | fcntl.LOCK_NB, "pg_try_advisory_xact_lock")


@contextmanager
def _holding(name: str, operation: int, function: str) -> Iterator[bool]:
    if server := workspace.study_server():
        import sqlalchemy as sa

        with sa.create_engine(server, poolclass=sa.NullPool).begin() as connection:
            yield (
                connection.scalar(sa.select(getattr(sa.func, function)(zlib.crc32(name.encode()))))
                is not False
            )
        return
    with _path(name).open("a") as file:
        try:
            fcntl.flock(file, operation)
            held = True
        except BlockingIOError:
            held = False
        yield held


def _path(name: str) -> Path:
    return workspace.folder("locks") / f"{name}.lock"
