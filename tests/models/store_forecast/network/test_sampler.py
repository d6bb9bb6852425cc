import numpy as np
import pytest
import torch


def test_weighted_draws_count_every_window_alike(windows):
    targets = range(30, 60)
    worth = np.random.default_rng(0).lognormal(size=len(windows.panel.keys))
    draws = windows.sampler.sample(targets, worth, 400_000, 8, 10_000, np.random.default_rng(0))
    units, weight = (
        torch.cat(x, -1)[0] for x in zip(*(windows.outcomes(s, targets) for s in draws), strict=True)
    )
    assert (units * weight).sum() / weight.sum() == pytest.approx(
        np.nanmean(windows.panel.units[:, 30:60]), rel=0.02
    )
