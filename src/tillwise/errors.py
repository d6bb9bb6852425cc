"""Errors that the CLI prints with no traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from zipfile import BadZipFile


class InputError(ValueError):
    """Bad data, settings or arguments. The message names the place, the cause and the fix. Exits 2."""


class NonFiniteError(InputError):
    """A fit diverged. A sweep counts the trial as failed and carries on."""


class DamagedError(InputError):
    """Stored files are missing, or cannot be read. The message is the cause, for the caller to word."""


class ServerError(RuntimeError):
    """A server or a disk let us down. The CLI prints the message and exits 1."""


class OutageError(ServerError):
    """A source or destination failed in a way that may pass, so Airflow tries the step again."""


@contextmanager
def reading_stored() -> Iterator[None]:
    """Turn the many ways in which a missing or truncated file fails into one."""
    try:
        yield
    except (InputError, PermissionError):
        raise
    except (OSError, KeyError, ValueError, EOFError, BadZipFile) as error:
        raise DamagedError(f"a stored file cannot be read: {error}") from None


def closest(typed: str, known: Iterable[str]) -> str | None:
    """Find the known name that `typed` is likely a slip for."""
    names = {name.casefold(): name for name in known}
    return next((names[key] for key in get_close_matches(typed.casefold(), names, n=1)), None)


def suggest(typed: str, known: Iterable[str]) -> str:
    """Offer the closest known name, or else list them all."""
    names = list(known)
    if close := closest(typed, names):
        return f"Did you mean '{close}'?"
    return f"Choose from: {', '.join(names) or 'nothing'}."


def refuse_newer(what: str, written: int, supported: int) -> None:
    if written > supported:
        raise InputError(
            f"This {what} was stored by a newer Tillwise, in format version {written}; "
            f"this one reads up to version {supported}. Upgrade Tillwise to use it."
        )
