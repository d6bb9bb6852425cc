from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.models.store_forecast.network.fits import fit
from tests.models.store_forecast.panels import panel_of
from tillwise.models.store_forecast.members.history import History
from tillwise.models.store_forecast.network.windows import Windows


def test_a_span_holds_the_inputs_of_its_windows(windows):
    single = next(windows.sampler.at_origin(100, 1000))
    last, span = windows.batch(single), windows.batch(replace(single, origin=single.origin - 4, origins=5))
    for name in ("steps", "summary", "ahead", "plan", "prior", "expected"):
        alone = getattr(last, name)
        torch.testing.assert_close(
            getattr(span, name)[..., -alone.shape[-2] :, :], alone, atol=1e-3, rtol=1e-3
        )


def test_the_middle_origin_of_a_span_sees_as_many_steps_as_a_forecast(windows):
    spans = replace(next(windows.sampler.at_origin(50, 100)), origins=windows.origins)
    steps = windows.batch(spans).steps.shape[1]
    assert np.arange(1, steps + 1)[-windows.origins :].mean() == pytest.approx(windows.window, abs=0.5)


@pytest.mark.parametrize(("frequency", "horizon"), [("D", 10), ("7D", 60), ("MS", 12)])
def test_a_window_in_training_reads_no_units_after_its_origin(frequency, horizon):
    rng = np.random.default_rng(0)
    units = rng.poisson(20, (3, 2, 400 if frequency == "D" else 150))
    panel, encoding = panel_of(units, frequency, horizon, price=rng.uniform(9, 11, units.shape))
    member, origin = fit(panel, encoding, epochs=1), panel.length - 12

    def batch(last):
        source = member.inputs.source(History.at(panel, encoding, member.closures, last), member.closures)
        windows = Windows(source, 16, torch.device("cpu"))
        return windows.batch(next(windows.sampler.at_origin(origin, 100)))

    trained, scored = batch(panel.length - 1), batch(origin)
    for name in ("steps", "summary", "ahead", "prior", "expected"):
        torch.testing.assert_close(getattr(trained, name), getattr(scored, name))
