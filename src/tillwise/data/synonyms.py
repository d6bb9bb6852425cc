"""Recognises the headers that shops' platforms write, from the table in synonyms.toml."""

import tomllib
from collections.abc import Callable, Collection
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

_LEAST_COLUMNS = 5  # of a platform's, for a table to be its export
_FILLED = 0.8  # of the fullest choice


class Recognised(NamedTuple):
    platform: str | None
    choices: dict[str, list[str]]  # our name -> the headers that could be it


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("synonyms.toml").read_text(encoding="utf-8"))


def usual_headers() -> dict[str, list[str]]:
    """Give the headers that each name goes by in any table."""
    return _table()["anywhere"]


def recognise(
    names: Collection[str], wanted: Collection[str], filled: Callable[[str], int | None]
) -> Recognised:
    """Find headers for the `wanted` among a table's column `names`.

    `filled` counts the filled cells under a header, and gives None for one that the source lacks.
    """

    def present(synonyms: dict[str, list[str]]) -> dict[str, dict[str, int]]:
        found = {n: {h: c for h in each if (c := filled(h)) is not None} for n, each in synonyms.items()}
        return {name: counts for name, counts in found.items() if counts and name in names}

    def first_filled(name: str, counts: dict[str, int]) -> str:
        # Any SKU is used, since the lines without one go by their names.
        least = min(1, max(counts.values())) if name == "product_id" else _FILLED * max(counts.values())
        return next(header for header, count in counts.items() if count >= least)

    exports = {platform: present(synonyms) for platform, synonyms in _table()["orders"].items()}
    most = max(_LEAST_COLUMNS, *map(len, exports.values()))
    best = {platform: found for platform, found in exports.items() if len(found) == most}
    general, choices = present(usual_headers()), {}
    for name in wanted:
        own = dict.fromkeys(first_filled(name, found[name]) for found in best.values() if name in found)
        if headers := list(own) or list(general.get(name, {})):
            choices[name] = headers
    return Recognised(next(iter(best)) if len(best) == 1 else None, choices)
