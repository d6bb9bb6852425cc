"""Decides whether the champion's segments still suit the data, and fits their centres to it if they do."""

from typing import Any, NamedTuple

import numpy as np

from tillwise.models.product_segments._kernels import centroids, nearest
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.evaluation import SILHOUETTE_ROWS
from tillwise.models.product_segments.model import SegmentsModel
from tillwise.models.product_segments.pso import cluster, sample_rows
from tillwise.models.product_segments.settings import DataSettings, SegmentSettings
from tillwise.models.product_segments.stability import resampled_centres
from tillwise.preprocessing.entropy import bound_flags

_SHAPING = ("weighting", "flag_limit", "log_above_skew", "leave_out_zero", "outlier_limit")
# Shares of the sum of squares. Noise is added to each.
_SETTLED = 0.02  # centres stay put if moving them would gain less
_OUTDONE = 0.10  # segments are given up if fresh ones would gain more
_LOOSER = 0.5  # or if their own has grown by more
_SHIFT = 0.5  # of a metric's average, in its standard deviations
_LEAST_DEVIATION = 0.05  # on the scale of 0 to 1
_OUTSIDE = 0.2  # the share of products beyond the champion's range
_NARROWED = 0.5  # of a metric's spread when the space was made
_DWINDLED = 0.25  # of a segment's earlier share
_NOTICED = 0.05  # a metric's share of the variation
_MOST_STEPS = 300


class Continuation(NamedTuple):
    centres: np.ndarray  # in the champion's space
    numbers: np.ndarray


class Outcome(NamedTuple):
    continuation: Continuation | None  # None to start afresh
    account: str


def shaping(settings: DataSettings) -> dict[str, Any]:
    """Pick the settings that make the space, beside the choice of metrics."""
    return {name: getattr(settings, name) for name in _SHAPING}


def carry_on(champion: SegmentsModel, dataset: SegmentsDataset, settings: SegmentSettings) -> Outcome:
    """Give centres that carry on from the champion's, or say why there are none."""
    if why := _other_question(champion, dataset, settings):
        return _afresh(why)
    # A change comes before k, since it may be why the sweep has left the champion's.
    k = len(champion.centres)
    found = _follow(champion, dataset, settings.model_copy(update={"k": k}))
    if isinstance(found, str):
        return _afresh(f"the data has changed: {found}")
    if settings.k != k:
        return _afresh(f"k is {settings.k}, and the champion's is {k}")
    how = (
        "are as they were"
        if np.array_equal(found.centres, champion.centres)
        else "have followed the products"
    )
    return Outcome(found, f"The segments carry on from the champion's, and their centres {how}.")


def _afresh(why: str) -> Outcome:
    return Outcome(None, f"The segments were found afresh, because {why}.")


def _follow(
    champion: SegmentsModel, dataset: SegmentsDataset, settings: SegmentSettings
) -> Continuation | str:
    """Move the champion's centres no further than the data demands, or say how it has changed."""
    held = dataset.in_space(champion.preprocessor)
    labels = nearest(held.points, champion.centres)
    if change := _changed_metric(champion, dataset, held, labels) or _lost_segment(champion, labels):
        return change
    start = _refilled(champion, held.points, labels)
    if len(np.unique(nearest(held.points, start.centres))) < settings.k:
        return "too few products are left for the champion's segments"
    best = cluster(held.points, settings).partition
    noise, steps = _noise(held.points, best.centres, settings), _descend(held.points, start.centres)
    _, least = steps[-1]
    centres = next(each for each, loss in steps if loss <= (1 + _SETTLED + noise) * least)
    if _is_looser(champion, held.points, centres):
        return "many products lie far from all of the champion's segments"
    if least > (1 + _OUTDONE + noise) * best.objective + 1e-12:
        return f"other segments fit it {1 - best.objective / least:.0%} more tightly"
    return start._replace(centres=centres)


def _refilled(champion: SegmentsModel, points: np.ndarray, labels: np.ndarray) -> Continuation:
    """Put a new segment at the furthest product, in place of each tiny one whose products are all absent."""
    centres, numbers = champion.centres.copy(), champion.segments.numbers.copy()
    for new, empty in enumerate(np.setdiff1d(np.arange(len(centres)), labels), champion.last_number + 1):
        centres[empty], numbers[empty] = points[_distances(points, centres).argmax()], new
    return Continuation(centres, numbers)


def _other_question(champion: SegmentsModel, dataset: SegmentsDataset, settings: SegmentSettings) -> str:
    """Say how the user asks for something other than what the champion gives, if they do."""
    ours, theirs = dataset.preprocessor.metrics, champion.preprocessor.metrics
    if not settings.carry_on:
        return "carry_on is off"
    differences = [f"'{name}' is new" for name in ours if name not in theirs]
    differences += [f"'{name}' is gone" for name in theirs if name not in ours]
    if differences:
        return f"the metrics are not the champion's: {', '.join(differences[:5])}"
    same = _same_settings(champion, dataset, settings)
    if other := [name for name in _SHAPING if not same[name]]:
        return f"the champion was made with another {' and '.join(other)}"
    return ""


def _same_settings(
    champion: SegmentsModel, dataset: SegmentsDataset, settings: SegmentSettings
) -> dict[str, bool]:
    """Tell which of the shaping settings are the champion's. The first format shows only their effects."""
    if champion.shaped_by:
        return {name: champion.shaped_by[name] == value for name, value in shaping(settings).items()}
    ours, theirs = dataset.preprocessor, champion.preprocessor
    weight, entropy = theirs.weight[theirs.weight > 0], settings.weighting == "entropy"
    bounded = theirs.weight
    if entropy and settings.flag_limit:
        scaled = theirs.scale(dataset.in_space(theirs).values)
        bounded = bound_flags(theirs.weight, scaled, settings.flag_limit)
    logged = [set(np.compress(each.log_unit > 0, each.metrics)) for each in (ours, theirs)]
    return {
        "weighting": len(weight) == 1 or entropy == (np.ptp(weight) > 0),
        "flag_limit": bool((theirs.weight <= 2 * bounded).all()),
        "log_above_skew": settings.log_above_skew == DataSettings().log_above_skew or logged[0] == logged[1],
        "leave_out_zero": champion.outliers.nonzero == settings.leave_out_zero,
        "outlier_limit": bool(champion.outliers.fences) == bool(dataset.outliers.fences),
    }


def _changed_metric(
    champion: SegmentsModel, dataset: SegmentsDataset, held: SegmentsDataset, labels: np.ndarray
) -> str:
    """Name a metric that the champion's scale no longer suits. `held` is `dataset` in that space."""
    space, rows = held.preprocessor, len(labels)
    variance = dict(zip(dataset.preprocessor.metrics, dataset.points.var(axis=0), strict=True))
    now = space.scale(held.values)
    if champion.members:
        then = space.scale(champion.member_values)
    else:  # its centres stand in for its products
        then = space.scale(space.inverse_transform(champion.centres))[labels]
    shift = (now.mean(axis=0) - then.mean(axis=0)) / np.maximum(now.std(axis=0), _LEAST_DEVIATION)
    chance = 3 * np.sqrt(1 / rows + 1 / len(then))
    outside = ((now < -1e-9) | (now > 1 + 1e-9)).mean(axis=0)
    # Not against the champion's own products, or a metric could fade a little each month until it had no say.
    narrowed = _spread(now) < _NARROWED * np.exp(-chance) * np.array(first_spread(champion, held))
    for j in np.argsort(-np.abs(shift)):
        name = space.metrics[j]
        matters = variance[name] > _NOTICED * sum(variance.values())
        if space.span[j] == 0 and matters:
            return f"'{name}' was the same for every product, and now varies"
        if abs(shift[j]) > max(_SHIFT, chance):
            return f"'{name}' has {'risen' if shift[j] > 0 else 'fallen'} across the shop"
        if outside[j] > _OUTSIDE + 4 / len(then):
            return f"'{name}' is beyond the champion's range in {outside[j]:.0%} of products"
        if narrowed[j] and matters:
            return f"'{name}' varies much less than when the segments were found"
    return ""


def first_spread(champion: SegmentsModel, held: SegmentsDataset) -> list[float]:
    """Give each scaled metric's spread when the space was made. For the first format, today's stands in."""
    values = champion.member_values if champion.members else held.values
    return champion.first_spread or _spread(held.preprocessor.scale(values)).tolist()


def _spread(scaled: np.ndarray) -> np.ndarray:
    return np.abs(scaled - scaled.mean(axis=0)).mean(axis=0)


def _lost_segment(champion: SegmentsModel, labels: np.ndarray) -> str:
    earlier = champion.members.rows["segment"].value_counts(normalize=True)
    sizes = np.bincount(labels, minlength=len(champion.centres))
    for number, size in zip(champion.segments.numbers, sizes, strict=True):
        expected = earlier.get(number, 0) * len(labels)
        if size < (min(_DWINDLED * expected, expected - 3 * np.sqrt(expected)) if expected else 1):
            return f"segment {number} is down to {size:,} of {len(labels):,} products"
    return ""


def _is_looser(champion: SegmentsModel, points: np.ndarray, centres: np.ndarray) -> bool:
    """Tell if products lie further from the centres than the champion's did, as when a new group appears."""
    now, before, rows, k = _distances(points, centres), champion.history[-1], len(points), len(centres)
    if champion.members:
        rows = len(champion.members)
        before = _distances(champion.preprocessor.transform(champion.member_values), champion.centres).mean()
    optimism = ((rows + k) / max(rows - k, 1)) ** 2  # centres flatter the products that they were fitted to
    at_least = now.mean() - 2 * now.std() / np.sqrt(len(now))
    return bool(at_least > (1 + _LOOSER) * optimism * max(before, 0) + 1e-9)


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Give each point's squared distance to its nearest centre."""
    return ((points - centres[nearest(points, centres)]) ** 2).sum(axis=1)


def _descend(points: np.ndarray, centres: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """Run Lloyd's steps while no segment empties. Gives the centres and sum of squares from the start on."""
    steps: list[tuple[np.ndarray, float]] = []
    for _ in range(_MOST_STEPS):
        labels = nearest(points, centres)
        loss = float(((points - centres[labels]) ** 2).sum())
        emptied = not np.bincount(labels, minlength=len(centres)).all()
        if steps and (emptied or loss >= (1 - 1e-5) * steps[-1][1]):
            break
        steps.append((centres, loss))
        centres, _ = centroids(points, labels, len(centres))
    return steps


def _noise(points: np.ndarray, best: np.ndarray, settings: SegmentSettings) -> float:
    """Estimate by what share centres from another sample of the same shop could trail the best for this."""
    sample = points[sample_rows(points, SILHOUETTE_ROWS, settings.k, np.random.default_rng(settings.seed))]
    losses = [_distances(sample, each).sum() for each in resampled_centres(sample, best, settings.seed)]
    # Twice, as two samples differ from each other by twice what a resample does from its source.
    return 2 * max(0.0, np.quantile(losses, 0.9) / max(_distances(sample, best).sum(), 1e-12) - 1)
