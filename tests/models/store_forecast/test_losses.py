import numpy as np
import pytest
import torch

from tillwise.models.store_forecast.losses import centred_absolute_error, deviance


@pytest.mark.parametrize("absolute_share", [0, 0.7])
def test_slow_and_fast_sellers_are_each_forecast_at_their_mean(absolute_share):
    rng, expected = np.random.default_rng(0), torch.tensor([[0.2], [50.0]]).expand(-1, 4000)
    units = torch.tensor(
        rng.poisson(expected.numpy() * rng.lognormal(0, 1, expected.shape)), dtype=torch.float32
    )
    log_forecast = torch.zeros(2, 1, requires_grad=True)
    optimiser = torch.optim.Rprop([log_forecast])
    for _ in range(80):
        forecast = log_forecast.exp().expand_as(units)
        absolute = centred_absolute_error(forecast, units, torch.ones_like(units), expected)
        optimiser.zero_grad()
        torch.lerp(deviance(forecast, units), absolute, absolute_share).sum().backward()
        optimiser.step()
    assert units[0].median() == 0
    torch.testing.assert_close(log_forecast.exp()[:, 0], units.mean(1), rtol=0.01, atol=0)
