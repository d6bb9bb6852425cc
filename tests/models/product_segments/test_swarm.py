import numpy as np
import pytest

from tillwise.models.product_segments.lloyd import pack
from tillwise.models.product_segments.settings import SegmentSettings
from tillwise.models.product_segments.swarm import advance, distinct_draws, draw_inertia, fly


def test_a_move_follows_the_update_equations():
    rng = np.random.default_rng(0)
    position, velocity, best = rng.uniform(-1, 1, (3, 5, 6))
    inertia, dice = rng.random(5), rng.integers(2**16, size=60, dtype=np.uint16)
    r1, r2 = dice.reshape(2, 5, 6) / 2**16
    step = inertia[:, None] * velocity + 2 * r1 * (best - position) + 1.5 * r2 * (best[3] - position)
    start, expected = position.copy(), np.clip(position + step, -1, 1)
    advance(position, velocity, best, 3, inertia, 2.0, 1.5, dice, np.repeat([[-1.0], [1.0]], 6, axis=1))
    assert position == pytest.approx(expected)
    assert velocity == pytest.approx(expected - start)


def test_inertia_is_random_or_falling():
    rng = np.random.default_rng(0)
    random = draw_inertia(SegmentSettings(), rng)
    assert random.mean() == pytest.approx(0.55, abs=0.02)
    assert random.var() == pytest.approx(0.5**2 / 12 + 0.5**2, abs=0.02)
    falling = draw_inertia(SegmentSettings(inertia="falling", iterations=3, particles=1), rng)
    assert falling[:, 0] == pytest.approx([0.8, 0.55, 0.3])


@pytest.mark.parametrize("rows", [4, 6])
def test_particles_start_at_distinct_rows(rows):
    drawn = distinct_draws(rows, 200, 4, np.random.default_rng(0))
    assert all(len(set(particle)) == 4 for particle in drawn)
    assert set(drawn.ravel()) == set(range(rows))


def test_the_swarm_gains_and_stops_early_only_if_allowed():
    packed = pack(np.random.default_rng(0).normal(size=(400, 3)))
    _, whole = fly(packed, SegmentSettings(patience=0), np.random.default_rng(0))
    _, early = fly(packed, SegmentSettings(patience=5), np.random.default_rng(0))
    assert len(early) < len(whole) == 101
    assert early == whole[: len(early)]
    assert whole == sorted(whole, reverse=True)
    assert whole[-1] < whole[0]
