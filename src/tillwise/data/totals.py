"""Finds the rows that hold totals or subtotals.

No list of labels covers every language, and a product may be called Total, so the sums decide. A label or
empty cells only lower the evidence that is asked of them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from tillwise.data.parsing.cells import Cells, as_text, distinct, is_number, stack, to_mask
from tillwise.data.parsing.numbers import parse_numbers
from tillwise.data.parsing.parsed import Style
from tillwise.data.sums import MANY_TERMS, Total, is_sum, walk

_WORDS = (
    r"(grand |sub-? ?|sous-)?tota(l|ls|le|li|al|ux)( g[eé]n[eé]ral| geral| complessivo)?|(eind|sub)totaal"
    r"|sum|summa|suma|somme|soma|(gesamt|zwischen|end)?(summe|ergebnis)|(ins)?gesamt|overall|all"
    r"|razem|celkem|(genel )?toplam|yhteensä|i alt|итого?|всего|average|mean|durchschnitt|moyenne"
)
_IDEOGRAPHS = "[合总總小共][计計]|汇总|彙總|総計|集計|全部|平均值?|합계|소계|총계"
_IS_TOTAL = rf"^[\s*]*({_WORDS}|{_IDEOGRAPHS})[\s*:：]*$"
_HAS_TOTAL = rf"(^|[^a-zà-я])({_WORDS})([^a-zà-я]|$)|{_IDEOGRAPHS}"
NUMBER = re.compile(r"[^\w#]*(?:(?:Rp|Rs|[A-Z]{3} )[. ]?)?\d[\d.,'’\s]*(?:\W*|[元円]| \w{2,3})")
_CODE = re.compile(r"\d{4,}[A-Z]+|0\d+")
_LARGE = 1_000  # smaller sums agree by chance
_END_ROWS, _NEIGHBOURS, _MOST_MEASURES = 1_000, 100, 24


@dataclass(frozen=True)
class _Rows:
    numbers: np.ndarray  # [row, measure]
    labels: list[np.ndarray]  # a code for each cell of the other columns
    named: np.ndarray  # a cell says Total, or the like, and no more
    titled: np.ndarray  # its first filled label does, and not a later one, such as a season called All
    worded: np.ndarray  # a cell holds such a word
    bare: np.ndarray  # it lacks at least half of the labels that rows have

    @classmethod
    def of(cls, columns: Sequence[Cells], style: Style) -> Self:
        count = len(columns[0])
        named, titled, worded, labelled = np.zeros((4, count), bool)
        measures: list[np.ndarray] = []
        labels, blanks = [], []
        for position, cells in enumerate(columns):
            measured = _holds_numbers(cells)
            if measured and len(measures) < _MOST_MEASURES:
                measures.append(parse_numbers(cells, style).values)
            if measured and position:  # the first column may be of ids, and then holds the label
                continue
            spellings, codes = distinct(as_text(cells))
            if (hits := to_mask(pc.match_substring_regex(spellings, _HAS_TOTAL, ignore_case=True))).any():
                worded |= hits[codes]
                says = to_mask(pc.match_substring_regex(spellings, _IS_TOTAL, ignore_case=True))[codes]
                named, titled = named | says, titled | (says & ~labelled)
            labelled |= to_mask(cells.is_valid())
            if cells.null_count < count / 2:
                labels.append(codes)
                blanks.append(to_mask(cells.is_null()))
        numbers = np.column_stack(measures) if measures else np.empty((count, 0))
        bare = np.mean(blanks, axis=0) >= 0.5 if blanks else np.zeros(count, bool)
        return cls(np.where(np.isinf(numbers), np.nan, numbers), labels, named, titled, worded, bare)


class Totals(NamedTuple):
    rows: np.ndarray  # true for each
    doubtful: list[int]  # a first or last row that reads like one, but whose numbers do not bear that out


def find_totals(columns: Sequence[Cells], style: Style) -> Totals:
    """Mark the rows that sum up others, whether they stand below them or above."""
    count = len(columns[0])
    if count < 3 or len(columns) < 2 or (count > 2 * _END_ROWS and not _ends_show_totals(columns, style)):
        return Totals(np.zeros(count, bool), [])
    rows = _Rows.of(columns, style)
    found = _by_label(rows)
    rest = np.flatnonzero(~found)
    if rows.numbers.size and len(rest) > 2:
        found[max(_by_sums(rows, rest), _by_sums(rows, rest[::-1]), key=len)] = True
    sums = np.nansum(rows.numbers[~found], axis=0)

    def is_doubtful(row: int) -> bool:
        towers = count > MANY_TERMS and ((rows.numbers[row] > 0.45 * sums) & (sums > 0)).any()
        return (rows.titled[row] and rows.named.sum() == 1) or ((rows.worded | rows.bare)[row] and towers)

    return Totals(found, [row for row in (0, count - 1) if not found[row] and is_doubtful(row)])


def _holds_numbers(cells: Cells) -> bool:
    if is_number(cells):
        return True
    sample = as_text(cells[:40]).drop_null().to_pylist()
    codes = sum(bool(_CODE.fullmatch(text)) for text in sample)
    return codes < 2 and sum(bool(NUMBER.fullmatch(text)) for text in sample) > len(sample) / 2


def _ends_show_totals(columns: Sequence[Cells], style: Style) -> bool:
    """Look at the ends alone, so that a large clean table is not read twice."""
    rows = _Rows.of([stack([cells[:_END_ROWS], cells[-_END_ROWS:]]) for cells in columns], style)
    for numbers in (rows.numbers, rows.numbers[::-1]) if rows.numbers.size else ():
        sizes = np.abs(np.nan_to_num(numbers))
        if (sizes[:3].max(axis=0) > sizes[3:_NEIGHBOURS].sum(axis=0)).any():
            return True
        if len(walk(numbers[1:_END_ROWS], None, 2)) > 3 or len(walk(numbers[:_END_ROWS], None, 2)) > 3:
            return True
    return bool(rows.named.any() or (rows.worded & rows.bare).any())


def _by_label(rows: _Rows) -> np.ndarray:
    """Mark the rows that are called Total, and do not look like those of a brand by that name."""
    found = rows.titled & rows.bare
    if rows.named.all() or not rows.named.any():
        return found
    own, others = rows.numbers[rows.named], np.nan_to_num(rows.numbers[~rows.named])
    terms = np.count_nonzero(others, axis=0)
    telling = (terms >= MANY_TERMS) & (rows.titled.any() | (others.sum(axis=0) >= _LARGE))
    if (is_sum(np.nansum(own, axis=0), others.sum(axis=0), terms) & telling).any():
        return found | rows.named  # such as a store called All, on every date
    at_end = np.logical_and.accumulate(rows.titled) | np.logical_and.accumulate(rows.titled[::-1])[::-1]
    for row in np.flatnonzero(at_end):
        numbers = rows.numbers[row]
        alone = any(np.sum(codes == codes[row]) == 1 for codes in rows.labels[:1])
        average = (np.abs(numbers - others.mean(axis=0)) <= others.std(axis=0) / 4) | np.isnan(numbers)
        found[row] |= alone and ((numbers > others.max(axis=0)).any() or average.all())
    return found


def _by_sums(rows: _Rows, order: np.ndarray) -> np.ndarray:
    """List the rows that sum up those before them in `order`. The first may sum up all."""
    best = order[:0]
    for head, body in ((order[:0], order), (order[:1], order[1:])):
        for totals, marked in _walks(rows, body):
            if not totals or len(totals) + len(head) <= len(best):
                continue
            at, terms = body[[total.row for total in totals]], np.array([total.terms for total in totals])
            others = np.setdiff1d(body, at)
            sums = np.nansum(rows.numbers[others], axis=0)
            if not is_sum(rows.numbers[head], sums, len(body))[:, terms.any(axis=0)].any(axis=1).all():
                continue
            complete = at[-1] == body[-1]
            if marked:
                sure = terms.sum() >= 4 and (complete or len(at) > 3)
            else:
                # A row that only repeats the one above, as two stores' stock may, is no evidence.
                added = terms[terms > 1].sum()
                varied = added >= 2 * MANY_TERMS and len(set(np.nansum(rows.numbers[at], axis=1))) > 2
                # A best seller may well equal the rest, in one column of small numbers.
                many = terms.max() >= MANY_TERMS and (
                    np.sum(terms > 1) > 1 or np.abs(sums[terms.any(axis=0)]).max() >= _LARGE
                )
                sure = complete and (many or varied) and _stand_apart(rows, at, others)
            if sure:
                best = np.concatenate([head, at])
    return best


def _walks(rows: _Rows, body: np.ndarray) -> Iterator[tuple[list[Total], bool]]:
    """Try each way of telling which rows may be totals, and say whether they were marked as such."""
    numbers = rows.numbers[body]
    yield walk(numbers, (rows.worded | rows.bare)[body], 2), True
    yield (totals := walk(numbers, None, 2)), False
    if totals and totals[-1].row < len(body) - 1:  # a chance sum has led it astray
        yield walk(numbers, None, MANY_TERMS), False
        for codes in (codes[body] for codes in rows.labels[:4]):
            for label in set(codes[-2:]):  # a word for Total that is not listed, or a blank
                yield walk(numbers, (codes == label) | (body == body[-1]), 2), False


def _stand_apart(rows: _Rows, totals: np.ndarray, others: np.ndarray) -> bool:
    """Tell whether, in some column, the totals have labels that no other row has."""
    return not (rows.labels and all(np.isin(codes[totals], codes[others]).any() for codes in rows.labels))
