"""Errors that the CLI prints with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad data, settings or arguments. The message names the place, the cause and the fix. Exits 2."""


class NonFiniteError(InputError):
    """A fit diverged. A sweep counts the trial as failed and carries on."""


class ServerError(RuntimeError):
    """A server did not start, or stopped. The CLI prints the message and exits 1."""


class OutageError(ServerError):
    """A source or destination failed in a way that may pass, so Airflow tries the step again."""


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
