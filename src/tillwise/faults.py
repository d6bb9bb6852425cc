"""Words for faults of the machine: a full disk, a folder that cannot be written, a corrupt database."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator

_FULL = "Free some space, as with `tillwise clean`, and run it again."
_DENIED = "Check its permissions. The workspace is where TILLWISE_HOME points."


def explain(error: BaseException | None) -> str | None:
    """Give one line for an error that the machine caused, however libraries have wrapped it."""
    return next(filter(None, map(_words, _causes(error))), None)


def corrupt_database(reason: str) -> str:
    return (
        f"A database in the workspace is damaged ({reason}). Point TILLWISE_HOME at a new folder, and run "
        "`tillwise restore BACKUP`. With no backup, see Recovery in docs/lifecycle.md."
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _words(error: BaseException) -> str | None:
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the higher bits only refine it
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return corrupt_database(str(error))
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return f"The workspace's database cannot be written ({error}), so its disk may be full. {_FULL}"
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
            return f"The workspace's database cannot be written ({error}). {_DENIED}"
    if isinstance(error, OSError):
        for codes, advice in [
            ((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _FULL),
            ((errno.EROFS, errno.EACCES, errno.EPERM), _DENIED),
        ]:
            for code in codes:
                # shutil keeps only the text of what stopped a copy.
                if error.errno == code or (
                    isinstance(error, shutil.Error) and f"[Errno {code}]" in str(error)
                ):
                    return f"Cannot use {error.filename or 'the disk'} ({os.strerror(code)}). {advice}"
    return None
