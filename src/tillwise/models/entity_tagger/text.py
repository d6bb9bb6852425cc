"""Cuts text into the units that are tagged. Training and scoring share it, so they cannot disagree."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

# Thai and Lao, Burmese, Khmer, kana and Han put no spaces between words.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_UNIT = re.compile(rf"([{UNSPACED}])|(\d+)|([^\W\d_{UNSPACED}]+)|(\S)")
_LETTERS, _MARK, _CAPITALISED, _CAPITALS = 2, 3, 4, 5  # shapes; 0 to 3 are the groups of `_UNIT`
SHAPES = 12  # each of those six, with and without a space before it
MAX_UNITS = 128


@dataclass(frozen=True)
class Passage:
    """A text, or a stretch of a long one."""

    row: int  # the position of its text
    text: str  # tidied, from the first unit to the last
    bounds: np.ndarray  # each unit's start and end in the whole text
    units: tuple[str, ...]  # in lower case
    shapes: np.ndarray

    def __len__(self) -> int:
        return len(self.units)

    def locate(self, first: int, last: int) -> tuple[int, int, int]:
        """The text's row, and the start and end in it of these units."""
        return self.row, self.bounds[first, 0], self.bounds[last, 1]


def cut(texts: Iterable[str], lowercase: bool) -> list[Passage]:
    """The passages of each text in turn. A blank text has none."""
    passages = []
    for row, raw in enumerate(texts):
        text = _tidy(raw, lowercase)
        for found in _stretches(list(_UNIT.finditer(text))):
            passages.append(
                Passage(
                    row,
                    text[found[0].start() : found[-1].end()],
                    np.array([unit.span() for unit in found]),
                    tuple(unit[0].lower() for unit in found),
                    np.array([_shape(*pair) for pair in zip(found, [None, *found], strict=False)]),
                )
            )
    return passages


def lexicon_key(word: str) -> str:
    """A word's units joined by spaces: the form in which it is looked up."""
    return " ".join(unit[0] for unit in _UNIT.finditer(_tidy(word, lowercase=True)))


def _tidy(text: str, lowercase: bool) -> str:
    return "".join([_tidy_character(character, lowercase) for character in text])


@cache
def _tidy_character(character: str, lowercase: bool) -> str:
    """One character for one, so that offsets hold: full-width forms and curly quotes become plain."""
    plain = unicodedata.normalize("NFKC", character).replace("’", "'")
    plain = plain.lower() if lowercase else plain
    return plain if len(plain) == 1 else character


def _stretches(found: list[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
    """At most `MAX_UNITS` at a time, ending where a sentence or clause does if one is near."""
    start = 0
    while len(found) - start > MAX_UNITS:
        ends = range(start + MAX_UNITS // 2, start + MAX_UNITS + 1)
        end = max(ends, key=lambda at: (found[at - 1][0] in ".!?;。", found[at - 1][0] in ",、", at))
        yield found[start:end]
        start = end
    if found:
        yield found[start:]


def _shape(unit: re.Match[str], before: re.Match[str] | None) -> int:
    shape = (unit.lastindex or 1) - 1
    if shape == _LETTERS and unit[0][0].isupper():
        shape = _CAPITALS if unit[0].isupper() else _CAPITALISED
    # Corpora put spaces around punctuation that real text lacks, so only a space between words counts.
    spaced = before and before.end() < unit.start() and _MARK + 1 not in (before.lastindex, unit.lastindex)
    return 2 * shape + bool(spaced)
