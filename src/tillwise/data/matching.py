"""Finds which of the user's columns is which of ours."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from tillwise.data.headers import header_key
from tillwise.data.schema import Table
from tillwise.data.synonyms import recognise, usual_headers
from tillwise.errors import suggest

_INDEX = re.compile(r"__index_level_\d+__")  # pandas writes its index under this, or under no name
_NAMELESS = re.compile(rf"|Unnamed: \d+|{_INDEX.pattern}")
OVER = " / "  # in a mapping, between a column and the one that it is divided by


@dataclass
class Matching:
    headers: Sequence[str]
    source: str
    positions: dict[str, int] = field(default_factory=dict)  # our name -> the user's column
    divisors: dict[str, int] = field(default_factory=dict)  # our name -> the column that divides it
    ignored: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._by_key: dict[str, list[int]] = {}
        for position, header in enumerate(self.headers):
            if not _NAMELESS.fullmatch(header):
                self._by_key.setdefault(header_key(header), []).append(position)

    def header(self, name: str) -> str:
        """Write the user's side of a mapping."""
        parts = (each[name] for each in (self.positions, self.divisors) if name in each)
        return OVER.join(self.headers[position] for position in parts)

    @property
    def spare(self) -> list[int]:
        used = {position for name, position in self.positions.items() if name not in self.divisors}
        return [position for position in range(len(self.headers)) if position not in used]

    def find(self, header: str, share: bool = True) -> list[int]:
        near = self._by_key.get(header_key(header), [])
        if near and not share:
            near = [p for p in near if all(p != at or n in self.divisors for n, at in self.positions.items())]
        return [p for p in near if self.headers[p] == header.strip()] or near

    def quotient(self, header: str) -> tuple[int, int] | None:
        """Find both columns of a header such as `Sales / Quantity`."""
        above, below = (self.find(part) for part in header.partition(OVER)[::2])
        return (above[0], below[0]) if above and below else None

    def take(self, name: str, header: str, share: bool, number: bool = False) -> bool:
        if len(near := self.find(header, share)) > 1:
            self.problems.append(
                f"{self.source}: columns {near[0] + 1} and {near[1] + 1} are both called "
                f"'{self.headers[near[0]]}'. Rename or remove one."
            )
        if near:
            self.positions[name] = near[0]
        elif number and (both := self.quotient(header)):
            self.positions[name], self.divisors[name] = both
        return name in self.positions


def match_columns(
    headers: Sequence[str],
    source: str,
    table: Table,
    chosen: Mapping[str, str],
    remembered: Mapping[str, str],
    filled: Sequence[int] = (),
) -> Matching:
    """Match headers to names: declared columns first, in their order, then attributes in the file's.

    A name mapped to "" takes no column. `filled` counts each column's filled cells, if they are at hand.
    """
    found = Matching(headers, source)
    declared = [column.name for column in table.columns]
    numbers = {column.name for column in table.columns if column.kind == "number"}
    optional = {column.name for column in table.columns if column.optional}
    chosen = {name: "" for name, header in remembered.items() if name in optional and not header} | {**chosen}
    for name, header in chosen.items():
        if name not in declared and not table.attributes:
            found.problems.append(
                f"{source}: {table.name} takes no column '{name}'. {suggest(name, declared)}"
            )
        elif header and not found.take(name, header, True, name in numbers):
            named = [each for each in headers if not _NAMELESS.fullmatch(each)]
            found.problems.append(
                f"{source} has no column '{header}', which was given for {name}. {suggest(header, named)}"
            )
    recalled = [(n, h) for n, h in remembered.items() if n in declared or table.attributes]
    # Exact headers go first, so that `Product ID` cannot take the column `product_id`.
    own = [(name, name) for name in declared]
    exact = [pair for pair in own if pair[1] in headers and not found.find(remembered.get(pair[0], ""))]
    for name, header in [*(pair for pair in recalled if pair[1] in headers), *exact, *recalled, *own]:
        if name not in chosen and name not in found.positions:
            found.take(name, header, False, name in numbers)

    def lacking() -> list[str]:
        given = found.positions.keys() | {name for name, header in chosen.items() if header}
        return [column.name for column in table.columns if not (column.optional or column.name in given)]

    # Most tables are searched for synonyms only if they would be refused, so a valid one keeps its meaning.
    undecided = _take_synonyms(found, table, chosen, filled) if lacking() or table.synonyms else []
    spare = found.spare
    for name in (name for name in lacking() if name not in undecided):
        others = [headers[p] for p in spare if not _NAMELESS.fullmatch(headers[p])]
        found.problems.append(_missing(source, table, name, others, remembered.get(name)))

    taken = dict(found.positions)
    names = {p: name for name, p in taken.items() if name not in declared}
    for p in spare:
        header = headers[p]
        if not table.attributes or _NAMELESS.fullmatch(header) or header in taken or header in chosen:
            found.ignored += [] if _INDEX.fullmatch(header) else [p]
        elif table.ledger and headers.count(header) > 1:
            found.ignored.append(p)  # a shop's export is wide, and most of it is not needed
        elif header not in names.values():
            found.take(header, header, share=False)  # reports a header that stands twice
            del found.positions[header]
            names[p] = header
    found.positions = {name: taken[name] for name in declared if name in taken}
    found.positions |= {names[p]: p for p in sorted(names)}
    return found


def _take_synonyms(
    found: Matching, table: Table, chosen: Mapping[str, str], filled: Sequence[int]
) -> list[str]:
    """Take each header that alone can be one of our columns. List the names for which several can."""

    def count(header: str) -> int | None:
        at = found.find(header) or found.quotient(header)
        return None if not at else filled[at[0]] if filled else 1

    def spelled(header: str) -> str:
        at = found.find(header)[:1] or found.quotient(header) or ()
        return OVER.join(found.headers[position] for position in at)

    columns = {column.name: column for column in table.columns if not column.attribute}
    wanted = [name for name in columns if name not in found.positions and name not in chosen]
    platform, synonyms = recognise(columns, wanted, count)
    choices = {
        name: free
        for name, headers in synonyms.items()
        if (free := [spelled(each) for each in headers if found.find(each, share=False) or OVER in each])
    }
    sure = [n for n, (one, *more) in choices.items() if not more and found.take(n, one, False, OVER in one)]
    if sure:
        seen = f"has the headers of {platform}" if platform else "has headers that are known"
        pairs = ", ".join(f"{name} is '{found.header(name)}'" for name in sure)
        found.notes.append(f"{found.source} {seen}: {pairs}. To change one, use --column.")
    if undecided := [name for name in choices if name not in sure]:
        doubts = "; ".join(f"{n} could be {' or '.join(map(repr, choices[n]))}" for n in undecided)
        options = " ".join(_option(table, name, headers[0]) for name, headers in choices.items())
        found.problems.append(f"{found.source}: {doubts}. To take the first, add {options}")
    return undecided


def _option(table: Table, name: str, header: str) -> str:
    return "--column " + shlex.quote(f"{table.name}.{name}={header}")


def _missing(source: str, table: Table, name: str, spare: Sequence[str], in_training: str | None) -> str:
    lacks = f"{source} has no column '{name}'"
    if in_training and header_key(in_training) != header_key(name):
        lacks += f" (or '{in_training}', as it was called in training)"
    others = {header_key(h) for n, each in usual_headers().items() if n != name for h in (n, *each)}
    # Without the ending that all ids share, or CustomerID would be close to store_id.
    key = header_key(name).removesuffix("id")
    keys = {header_key(h).removesuffix("id"): h for h in spare if header_key(h) not in others}
    if close := get_close_matches(key, keys, n=1, cutoff=0.7) or [other for other in keys if key in other]:
        return f"{lacks}. Did you mean '{keys[close[0]]}'? Then add {_option(table, name, keys[close[0]])}."
    listed = ", ".join(header[:40] for header in spare[:20]) + (", …" if len(spare) > 20 else "")
    choice = f" Its other columns are: {listed}." if spare else ""
    return f"{lacks}.{choice} Add the column, or name it with --column {table.name}.{name}=HEADER."
