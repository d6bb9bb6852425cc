"""Segment numbers that mean the same from one run to the next."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from tillwise.models.product_segments.partition import Partition

# Shared products over the products in either. The larger half of a segment that splits is above it.
LEAST_OVERLAP = 0.4


def largest_first(partition: Partition) -> Partition:
    """Order the segments by size, and equal ones by their centres, so that the seed has no say."""
    centres, labels, objective = partition
    order = np.lexsort((*-centres.T[::-1].round(9), -np.bincount(labels)))
    return Partition(centres[order], np.argsort(order)[labels], objective)


def inherit(labels: np.ndarray, old_numbers: np.ndarray, last_number: int) -> np.ndarray:
    """A number for each segment: that of the old segment with much the same products, or a new one.

    `old_numbers` is each product's segment under the old model, which had used numbers up to `last_number`.
    """
    known, old = np.unique(old_numbers, return_inverse=True)
    shared = np.zeros((labels.max() + 1, len(known)))
    np.add.at(shared, (labels, old), 1)
    overlap = shared / (shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared)
    overlap[overlap < LEAST_OVERLAP] = 0
    ours, theirs = linear_sum_assignment(overlap, maximize=True)
    numbers = np.zeros(len(shared), np.int64)
    numbers[ours] = np.where(overlap[ours, theirs] > 0, known[theirs], 0)
    fresh = numbers == 0
    numbers[fresh] = last_number + 1 + np.arange(fresh.sum())
    return numbers
