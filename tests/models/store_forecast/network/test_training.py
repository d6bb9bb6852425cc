import numpy as np
import pytest
import torch

from tests.models.store_forecast.network.fits import fit
from tests.models.store_forecast.panels import panel_of, promoted
from tillwise.errors import InputError, NonFiniteError
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm
from tillwise.models.store_forecast.members.member import Fitting
from tillwise.models.store_forecast.network.lessons import Lessons
from tillwise.models.store_forecast.settings import ForecastSettings


@pytest.fixture(scope="module")
def panel():
    _, units, promotion = promoted(periods=60, stores=8)
    return panel_of(units, promotion=promotion)


def test_training_reports_each_epoch_and_keeps_the_best(panel):
    curve, checkpoints = [], []
    callbacks = Callbacks(curve=lambda _, x: curve.append(x), checkpoint=lambda _, x: checkpoints.append(x))
    member = fit(*panel, callbacks=callbacks, epochs=200, learning_rate=0.05)
    losses = [values["validation_loss"] for values in curve]
    assert len(losses) == member.best_epoch + member.settings.patience
    assert losses[member.best_epoch - 1] == pytest.approx(min(losses), rel=2e-3)
    assert checkpoints == [values["validation_rmse"] for values in curve]


def test_a_later_fit_fine_tunes_a_copy_of_an_earlier_one_with_the_same_settings(panel):
    earlier = fit(*panel, 40, epochs=2)
    before = earlier.forecast(*panel, 50)

    def stages(**settings):
        labels = set()
        fit(*panel, callbacks=Callbacks(lambda label, *_: labels.add(label)), earlier=earlier, **settings)
        return labels

    assert stages(epochs=2) == {"Fine-tuning"}
    assert stages(epochs=2, hidden=8) == {"Training", "Fine-tuning"}
    np.testing.assert_array_equal(earlier.forecast(*panel, 50), before)


def test_a_few_series_of_noise_leave_the_network_untrained():
    assert fit(*panel_of(np.random.default_rng(0).poisson(20, (3, 2, 50)))).best_epoch == 0


def test_an_error_counts_for_less_in_a_series_that_moves_more(windows, member):
    worth = Lessons.of(windows, member.settings).worth[:, -1]
    moves = np.nanmean(np.abs(np.diff(windows.panel.units)), axis=1)
    assert np.corrcoef(np.log(worth), np.log(moves))[0, 1] < -0.95


def test_a_diverging_fit_is_named(panel):
    settings = ForecastSettings().model_copy(update={"learning_rate": 1e30})
    with pytest.raises(NonFiniteError, match="learning_rate"):
        GraphLstm.fit(*panel, 50, Fitting(settings))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_is_refused_without_a_gpu(panel):
    with pytest.raises(InputError, match="no GPU"):
        fit(*panel, device="cuda")
