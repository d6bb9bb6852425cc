"""Finds the rows of a matrix that are the sums of the rows above them."""

from typing import NamedTuple

import numpy as np

MANY_TERMS = 8  # no row is the sum of so many by chance, as 3 is of 1 and 2


class Total(NamedTuple):
    row: int
    terms: np.ndarray  # [measure]: how many numbers add up to the row's own; 0 where they do not


def walk(numbers: np.ndarray, marked: np.ndarray | None, least: int) -> list[Total]:
    """Cut the rows into groups that each end in their total, for as long as that goes on.

    Only `marked` rows can be totals, if that is given. A total needs `least` terms.
    """
    totals: list[Total] = []
    start, so_far = 0, [np.zeros(numbers.shape[1])]  # the sums of the plain rows, as each group ended
    summed = np.zeros(numbers.shape[1], bool)
    while start < len(numbers) and (marked is None or marked[start:].any()):
        own, allowed = numbers[start], marked is None or marked[start]
        if allowed and summed.any() and (np.abs(own) >= np.abs(numbers[start - 1]))[summed].all():
            spans = so_far[-1] - np.array(so_far[: -2 if marked is None else -1]).reshape(-1, len(own))
            if is_sum(own, spans, start)[:, summed].all(axis=1).any():  # a total of totals
                totals.append(Total(start, 2 * summed))
                start += 1
                continue
        size, total = 16, None
        while total is None and size < 8 * (len(numbers) - start) + 16:
            window = slice(start, start + size)
            total, size = (
                _first_total(numbers[window], marked if marked is None else marked[window], least),
                size * 8,
            )
        if total is None:
            break
        so_far.append(so_far[-1] + np.nansum(numbers[start : start + total.row], axis=0))
        totals.append(Total(start + total.row, total.terms))
        summed = total.terms > 1 if total.terms.max() > 1 else summed
        start += total.row + 1
    return totals


def _first_total(numbers: np.ndarray, marked: np.ndarray | None, least: int) -> Total | None:
    """Find the first row that sums up all those above it."""
    own, above = numbers[1:], np.nan_to_num(numbers[:-1])
    sums, terms = above.cumsum(axis=0), (above != 0).cumsum(axis=0)
    equal, blank = is_sum(own, sums, terms), np.isnan(own)
    lowest, largest = np.fmin.accumulate(numbers[:-1]), np.maximum.accumulate(np.abs(above))
    # Terms of both signs cancel, so that a small sum of many proves little.
    terms = np.where(np.abs(own) > largest, terms, np.minimum(terms, 2)) * equal
    most = terms.max(axis=1)
    # A rate, an average or a count of distinct visitors is no sum, but lies between these.
    fits = (blank | equal | ((own >= lowest) & (own <= np.maximum(sums, largest)))).all(axis=1)
    copies = (blank | equal).all(axis=1)  # the total of a group of one
    if marked is None:
        found = (fits & (most >= least)) | (copies & (terms.sum(axis=1) >= least) & (least == 2))
    else:
        found = marked[1:] & ((fits & (most >= least)) | (most >= MANY_TERMS) | (copies & equal.any(axis=1)))
    return Total(int(found.argmax()) + 1, terms[found.argmax()]) if found.any() else None


def is_sum(values: np.ndarray, sums: np.ndarray, terms: np.ndarray | int) -> np.ndarray:
    """Compare, allowing for terms that were rounded to cents."""
    return np.abs(values - sums) <= np.minimum(1e-3 * np.abs(values), 0.01 * np.sqrt(terms))
