"""Cuts text into the units that are tagged, and locates spans in it. Training and scoring share it."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

# Thai and Lao, Burmese, Khmer, kana and Han put no spaces between words.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_UNIT = re.compile(rf"([{UNSPACED}])|(\d+)|([^\W\d_{UNSPACED}]+)|(\S)")
_LETTERS, _MARK, _CAPITALISED, _CAPITALS = 2, 3, 4, 5  # shapes; 0 to 3 are the groups of `_UNIT`
SHAPES = 12  # each of those six, with and without a space before it
MAX_UNITS = 128
SPAN_TYPES = {"row": "int64", "start": "int64", "end": "int64", "label": "str"}


@dataclass(frozen=True)
class Passage:
    """A text, or a stretch of a long one."""

    row: int  # the position of its text
    text: str  # normalised, from the first unit to the last
    bounds: np.ndarray  # each unit's start and end in the whole text
    units: tuple[str, ...]  # in lower case
    shapes: np.ndarray

    def __len__(self) -> int:
        return len(self.units)

    def locate(self, first: int, last: int) -> tuple[int, int, int]:
        """Give the text's row, and the start and end in it of these units."""
        return self.row, self.bounds[first, 0], self.bounds[last, 1]


def to_passages(texts: Iterable[str], lowercase: bool) -> list[Passage]:
    """Cut each text in turn into passages. A blank text has none."""
    passages = []
    for row, raw in enumerate(texts):
        text = _normalise(raw, lowercase)
        for found in _stretches(list(_UNIT.finditer(text))):
            bounds = np.array([unit.span() for unit in found])
            units = tuple(unit[0].lower() for unit in found)
            shapes = np.array([_shape(*pair) for pair in zip(found, [None, *found], strict=False)])
            passages.append(Passage(row, text[found[0].start() : found[-1].end()], bounds, units, shapes))
    return passages


def lexicon_key(word: str) -> str:
    """Join a word's units by spaces: the form in which it is looked up."""
    return " ".join(unit[0] for unit in _UNIT.finditer(_normalise(word, lowercase=True)))


def span_frame(rows: Sequence[tuple[int, int, int, str]]) -> pd.DataFrame:
    """Make a typed frame of spans. `row` is the position of a span's text."""
    return pd.DataFrame(
        {
            name: pd.array([row[at] for row in rows], kind)
            for at, (name, kind) in enumerate(SPAN_TYPES.items())
        }
    )


def with_texts(spans: pd.DataFrame, texts: pd.DataFrame) -> pd.DataFrame:
    """Put spans as users get them: with their text's id in place of `row`, and with their own text."""
    owners = texts.iloc[spans["row"]].set_axis(spans.index)
    written = [
        text[start:end] for text, start, end in zip(owners["text"], spans["start"], spans["end"], strict=True)
    ]
    named = spans.drop(columns="row")
    named.insert(0, "text_id", owners["text_id"])
    named.insert(3, "text", pd.array(written, dtype="str"))
    return named


def _normalise(text: str, lowercase: bool) -> str:
    return "".join([_normalise_character(character, lowercase) for character in text])


@cache
def _normalise_character(character: str, lowercase: bool) -> str:
    """Make a full-width form or a curly quote plain. It gives one character for one, so offsets hold."""
    plain = unicodedata.normalize("NFKC", character).replace("’", "'")
    plain = plain.lower() if lowercase else plain
    return plain if len(plain) == 1 else character


def _stretches(found: list[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
    """Yield at most `MAX_UNITS` at a time, ending where a sentence or clause does if one is near."""
    start = 0
    while len(found) - start > MAX_UNITS:
        ends = range(start + MAX_UNITS // 2, start + MAX_UNITS + 1)
        end = max(ends, key=lambda at: (found[at - 1][0] in ".!?;。", found[at - 1][0] in ",、", at))
        yield found[start:end]
        start = end
    if found:
        yield found[start:]


def _shape(unit: re.Match[str], before: re.Match[str] | None) -> int:
    """Encode a unit's sort of characters, its capitals, and whether a space precedes it."""
    shape = (unit.lastindex or 1) - 1
    if shape == _LETTERS and unit[0][0].isupper():
        shape = _CAPITALS if unit[0].isupper() else _CAPITALISED
    # Corpora put spaces around punctuation that real text lacks, so only a space between words counts.
    spaced = before and before.end() < unit.start() and _MARK + 1 not in (before.lastindex, unit.lastindex)
    return 2 * shape + bool(spaced)


def by_length(lengths: Sequence[int], size: int, rng: np.random.Generator | None = None) -> list[np.ndarray]:
    """Batch the positions of passages of similar length, so that little is padding. `rng` varies them."""
    keys = np.multiply(lengths, rng.uniform(0.85, 1.15, len(lengths)) if rng else 1)
    order = np.argsort(keys, kind="stable")
    starts = np.arange(0, len(order), size)
    return [order[start : start + size] for start in (rng.permutation(starts) if rng else starts)]
