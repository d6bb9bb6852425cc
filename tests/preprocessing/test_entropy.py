from math import log

import numpy as np
import pytest

from tillwise.errors import InputError
from tillwise.preprocessing.entropy import bound_flags, entropy_weights


def test_weights_match_a_hand_calculation():
    scaled = np.array([[0, 0, 0], [0, 1, 0.5], [0, 1, 0.5], [1, 0, 1]])
    # The shares are (1), (1/2, 1/2) and (1/4, 1/4, 1/2), so the entropies are 0, 1/2 and 3/4 of ln 4.
    assert entropy_weights(scaled) == pytest.approx([4 / 7, 2 / 7, 1 / 7])


@pytest.mark.parametrize("seed", range(5))
def test_weights_follow_the_formula_whatever_the_row_order_or_unit(seed):
    rng = np.random.default_rng(seed)
    scaled = rng.random((30, 4)) * (rng.random((30, 4)) > 0.3)
    gaps = [1 + sum(z / sum(c) * log(z / sum(c)) for z in c if z) / log(30) for c in scaled.T]
    assert entropy_weights(rng.permutation(scaled) * [1, 2, 3, 4]) == pytest.approx(gaps / np.sum(gaps))


@pytest.mark.parametrize("constant", [0, 0.7])
def test_a_constant_column_has_no_weight(constant):
    assert entropy_weights(np.array([[constant, 0], [constant, 1], [constant, 1]])).tolist() == [0, 1]


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_nothing_but_constants_is_an_error(rows):
    with pytest.raises(InputError, match="same in all rows"):
        entropy_weights(np.ones((rows, 2)))


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_unscaled_values_are_refused(bad):
    with pytest.raises(InputError, match="Scale each column"):
        entropy_weights(np.array([[bad], [1]]))


@pytest.mark.parametrize("share", [0.002, 0.02, 0.15])
@pytest.mark.parametrize("levels", [1, 3])
def test_a_rare_column_counts_for_two_deviations_of_the_others(share, levels):
    rng = np.random.default_rng(0)
    rare = (np.arange(1000) < 1000 * share) * (1 - np.arange(1000) % levels / levels)
    scaled = np.column_stack([rng.random((1000, 3)), rare])
    papers = entropy_weights(scaled)
    bounded = bound_flags(papers, scaled, 2)
    assert papers[3] > 0.7 and bounded[3] < 0.25 and bounded.sum() == pytest.approx(1)
    assert bounded[:3] / bounded[0] == pytest.approx(papers[:3] / papers[0])
    assert bounded[3] * np.mean(rare[rare > 0] ** 2) == pytest.approx(
        4 * np.mean(bounded[:3] * scaled[:, :3].var(axis=0))
    )


def test_ordinary_columns_keep_their_weights():
    scaled = np.random.default_rng(0).random((100, 3)) ** [1, 2, 9]
    assert np.array_equal(bound_flags(entropy_weights(scaled), scaled, 2), entropy_weights(scaled))


def test_among_flags_alone_the_rarest_does_not_rule():
    scaled = 1.0 * (np.arange(300)[:, None] % [2, 3, 100] == 0)
    assert entropy_weights(scaled)[2] > 0.7 > 0.4 > bound_flags(entropy_weights(scaled), scaled, 2)[2]
