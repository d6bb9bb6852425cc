"""Formats that name their own columns: JSON, CoNLL sentences and word lists."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from tillwise.data import limits
from tillwise.data.parsing.cells import Cells, from_python, stack
from tillwise.data.raw import Raw
from tillwise.errors import InputError

_BATCH_ROWS = 50_000


def read_json(data: bytes, place: str) -> Raw:
    """Read JSON records, as a list or a line for each.

    Not by Arrow's reader, which rounds long ids and refuses a column of both numbers and text.
    """
    limits.check_shape(place, data.count(b"\n"), 1)
    records = iter(_listed(data, place)) if data[:99].lstrip().startswith(b"[") else _lines(data, place)
    pieces: dict[str, list[Cells]] = {}
    count = 0
    while batch := list(islice(records, _BATCH_ROWS)):
        for name in dict.fromkeys(chain.from_iterable(batch)):
            pieces.setdefault(name, [pa.nulls(count)])
        count += len(batch)
        limits.check_shape(place, count, len(pieces))
        for name, column in pieces.items():
            column.append(from_python([record.get(name) for record in batch]))
    return Raw.of(place, list(pieces), [stack(column) for column in pieces.values()])


def _lines(data: bytes, place: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(data.splitlines(), 1):
        record = _parse(line) if line.strip() else {}
        if not isinstance(record, dict):
            raise InputError(
                f"{place}, row {number}: is not one whole JSON object. Write one row to a line, such as "
                '{"price": 9.5}, and check that the file was not cut short.'
            )
        yield record


def _listed(data: bytes, place: str) -> list[dict[str, Any]]:
    records = _parse(data)
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise InputError(
            f'{place} is not a whole JSON list of rows, such as [{{"price": 9.5}}]. Check that the file was '
            "not cut short."
        )
    return records


def _parse(text: bytes) -> Any:
    try:
        return json.loads(text.decode())
    except (ValueError, RecursionError):
        return None


def read_conll(data: bytes, place: str, first_sentence: int) -> Raw:
    """Read labelled sentences, with a token on each line.

    The token comes first on a line and the tag last. A tab between them lets the token be a space.
    """
    rows = []
    sentence, inside = first_sentence, False
    for number, line in _text_lines(data, place):
        if not line.strip() or line.startswith("-DOCSTART-"):
            sentence, inside = sentence + inside, False
            continue
        fields = line.rstrip().split("\t") if "\t" in line else line.strip(" ").split(" ")
        if len(fields) < 2:
            raise InputError(
                f"{place}, row {number}: {line[:40]!r} is not a token and a tag. Put a tab between the two."
            )
        rows.append((number, sentence, fields[0], fields[-1].strip()))
        inside = True
    return _raw(place, ["sentence", "token", "tag"], rows)


def read_words(data: bytes, place: str, label: str | None) -> Raw:
    """Read a word from each line, with its own label after a tab or else `label`."""
    rows = []
    for number, line in _text_lines(data, place):
        if line.strip():
            word, _, own = line.strip().partition("\t")
            rows.append((number, word, own or label))
    return _raw(place, ["word", "label"], rows)


def _text_lines(data: bytes, place: str) -> enumerate[str]:
    lines = data.splitlines()  # of bytes, because text also breaks at characters that may be tokens
    limits.check_shape(place, len(lines), 1)
    return enumerate(map(bytes.decode, lines), 1)


def _raw(place: str, headers: list[str], rows: list[tuple]) -> Raw:
    if not rows:
        return Raw.of(place, [], [])
    numbers, *columns = zip(*rows, strict=True)
    return replace(
        Raw.of(place, headers, [from_python(cells) for cells in columns]), numbers=np.array(numbers)
    )
