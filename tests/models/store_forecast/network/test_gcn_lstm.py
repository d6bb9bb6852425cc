from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from benchmarks.peers.forecast_per_step import PerStepGcnLstm
from tests.models.store_forecast.network.fits import forecast
from tests.models.store_forecast.panels import panel_of
from tillwise.models.store_forecast.network.gcn_lstm import centred_absolute_error, poisson_deviance
from tillwise.models.store_forecast.network.layers import CONVOLUTIONS
from tillwise.preprocessing.store_graph import normalised_adjacency

PAIRS = np.array([[0, 1], [0, 2], [1, 2], [2, 3]])  # node 4 is alone


def with_same_weights(name, ours):
    weight = ours.linear.weight
    if name == "gcn":
        theirs, weights = GCNConv(3, 4), {"lin.weight": weight, "bias": ours.linear.bias}
    elif name == "sage":
        theirs = SAGEConv(3, 4)
        weights = {
            "lin_r.weight": weight[:, :3],
            "lin_l.weight": weight[:, 3:],
            "lin_l.bias": ours.linear.bias,
        }
    else:
        theirs, (own, other) = GATConv(3, 4), ours.attention.weight[:, None, None]
        weights = {"lin.weight": weight, "att_dst": own, "att_src": other, "bias": ours.bias}
    theirs.load_state_dict(weights)
    return theirs


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_match_pyg_step_by_step(name):
    torch.manual_seed(0)
    ours, x = CONVOLUTIONS[name](3, 4), torch.randn(5, 6, 3)
    theirs, edges = with_same_weights(name, ours), torch.tensor(np.vstack([PAIRS, PAIRS[:, ::-1]]).T)
    adjacency = torch.tensor(normalised_adjacency(PAIRS, 5).toarray()).to_sparse()
    expected = torch.stack([theirs(step, edges) for step in x.unbind(1)], 1)
    torch.testing.assert_close(ours(x, adjacency, torch.ones(5, 6, 1)), expected)


@pytest.fixture
def batch(windows):
    return windows.batch(next(windows.sampler.at_origin(100, 1000)))


def test_the_fused_network_matches_one_call_per_step(member, batch):
    torch.testing.assert_close(
        PerStepGcnLstm(member.network, member.settings).eval()(batch), member.network(batch)
    )


def test_the_first_step_of_the_window_reaches_the_forecast_through_the_lstm(member, batch):
    steps = batch.steps.clone()
    steps[0, 0] += 2
    change = member.network(replace(batch, steps=steps)) / member.network(batch) - 1
    assert change.abs().mean() > 1e-5


@pytest.mark.parametrize(
    "settings", [{"conv": "gat", "layers": 2}, {"conv": "sage"}, {"variant": "paper", "learning_rate": 0.05}]
)
def test_every_form_of_the_network_learns_a_steady_level(settings):
    panel = panel_of(np.random.default_rng(0).poisson(20, (12, 4, 60)))
    assert forecast(*panel, epochs=4, **settings).mean() == pytest.approx(20, rel=0.1)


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
        torch.lerp(poisson_deviance(forecast, units), absolute, absolute_share).sum().backward()
        optimiser.step()
    assert units[0].median() == 0
    torch.testing.assert_close(log_forecast.exp()[:, 0], units.mean(1), rtol=0.01, atol=0)
