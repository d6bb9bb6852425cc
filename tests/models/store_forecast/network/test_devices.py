"""On a fake GPU, which checks where tensors are but none of CUDA's own kernels."""

from dataclasses import replace

import numpy as np
import pytest

from tests.models.fake_cuda import CUDA, fake_gpu
from tests.models.store_forecast.network.fits import fit
from tests.models.store_forecast.panels import panel_of, promoted
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm, Shallow
from tillwise.models.store_forecast.members.history import History
from tillwise.models.store_forecast.network.lessons import EPOCH_FORECASTS, Lessons
from tillwise.models.store_forecast.network.training import TrainingLoop
from tillwise.models.store_forecast.network.windows import Windows


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (GraphLstm, {}),
        (GraphLstm, {"conv": "gat"}),
        (GraphLstm, {"conv": "sage", "variant": "paper"}),
        (Shallow, {}),
    ],
)
def test_a_gpu_takes_the_steps_that_a_cpu_takes(kind, settings):
    _, units, promotion = promoted(periods=60, stores=8)
    panel = panel_of(units, promotion=promotion)
    expected = fit(*panel, kind=kind, epochs=1, **settings)
    with fake_gpu() as gpu:
        member = fit(*panel, kind=kind, epochs=1, device="auto", **settings)
    assert member.device == "cuda" and "backward" in gpu.on_gpu - gpu.on_cpu
    np.testing.assert_allclose(member.forecast(*panel, 50), expected.forecast(*panel, 50), rtol=1e-4)


def test_a_large_panels_epoch_is_as_long_on_a_gpu(windows, member, monkeypatch):
    monkeypatch.setattr(windows, "panel", replace(windows.panel, units=np.ones((2000, 600), np.float32)))
    on_cpu = Lessons.of(windows, member.settings)
    monkeypatch.setattr(windows, "device", CUDA)
    on_gpu = Lessons.of(windows, member.settings)
    assert (on_gpu.epoch_windows, on_gpu.batch_windows) == (on_cpu.epoch_windows, on_cpu.batch_windows)
    assert on_gpu.epoch_windows <= EPOCH_FORECASTS


def test_a_step_sends_the_gpu_only_which_nodes_it_has_and_their_links(shop_panel, member):
    history = History.at(*shop_panel, member.closures, shop_panel[0].length - 1)
    source, columns = member.inputs.source(history, member.closures), range(history.length)
    with fake_gpu() as gpu:
        lessons = Lessons.of(Windows(source, member.settings.window, CUDA), member.settings)
        loop = TrainingLoop(member.network, lessons, member.settings)
        first, second, *_ = lessons.draw(columns, 1, np.random.default_rng(0))
        loop.step(first, columns)
        gpu.uploaded = 0
        loop.step(second, columns)
    assert 0 < gpu.uploaded <= 52 * len(second.series) + 20 * second.adjacency.nnz
