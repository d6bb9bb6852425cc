"""Labelled sentences in the CoNLL layout, and word lists."""

from dataclasses import replace

import numpy as np

from tillwise.data import limits
from tillwise.data.cells.stored import from_python
from tillwise.data.raw import Raw
from tillwise.errors import InputError


def read_conll(data: bytes, place: str, first_sentence: int) -> Raw:
    """The token comes first on a line and the tag last. A tab between them lets the token be a space."""
    rows = []
    sentence, inside = first_sentence, False
    for number, line in _lines(data, place):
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
    """A word on each line, with its own label after a tab or else `label`."""
    rows = []
    for number, line in _lines(data, place):
        if line.strip():
            word, _, own = line.strip().partition("\t")
            rows.append((number, word, own or label))
    return _raw(place, ["word", "label"], rows)


def _lines(data: bytes, place: str) -> enumerate[str]:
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
