import numpy as np
import pytest
import torch

from tests.models.store_forecast.helpers import fit, forecast, small_tables, weeks
from tillwise.errors import InputError
from tillwise.models.store_forecast.ensemble import DECILES
from tillwise.models.store_forecast.pretrained import Misses, Pretrained
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.settings import pick


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """A folder with a Chronos-2 of a few thousand random weights."""
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    forecasting = {
        "context_length": 256,
        "use_reg_token": True,
        "quantiles": [0.01, *DECILES, 0.99],
        **patches,
    }
    config = Chronos2CoreConfig(
        d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, chronos_config=forecasting
    )
    torch.manual_seed(0)
    Chronos2Model(config).save_pretrained(folder := tmp_path_factory.mktemp("chronos"))
    return str(folder)


@pytest.fixture(scope="module")
def seasonal_sales():
    sales = small_tables(weeks(130))["sales"]
    promotion = (np.random.default_rng(0).random(len(sales)) < 0.3) * 1.0
    return sales.assign(units=sales["units"] * (1 + 3 * promotion), promotion=promotion)


def test_a_poor_pretrained_model_gets_little_weight(untrained, seasonal_sales):
    _, model = fit({"sales": seasonal_sales}, members=["regression"], pretrained=untrained)
    assert model.ensemble.pretrained.source == untrained
    assert model.ensemble.weights["regression"] > 0.8


def test_it_can_be_chosen_alone_and_its_quantiles_never_cross(untrained, seasonal_sales):
    _, model = fit({"sales": seasonal_sales}, method="chronos", pretrained=untrained, quantiles=DECILES)
    assert model.ensemble.weights == {"chronos": 1.0}
    rows = forecast(model, seasonal_sales)
    assert (np.diff(rows.filter(regex=r"^q\d"), axis=1) >= 0).all() and (rows["q10"] >= 0).all()


def test_the_weight_is_the_one_that_cancels_opposite_errors():
    actual = np.random.default_rng(0).normal(100, 1, (200, 4))
    ours, theirs = (np.full((200, 4, 9), level) for level in (97.0, 107.0))
    assert Pretrained("x").weighed(
        ours, theirs, Misses(actual, np.ones(200), DECILES)
    ).weight == pytest.approx(0.3)


def test_the_default_names_no_download_and_bad_sources_are_told(tmp_path, seasonal_sales):
    assert ForecastSettings().pretrained is None
    with pytest.raises(InputError, match="pretrained=amazon/chronos-2"):
        pick(ForecastSettings, {"method": "chronos"})
    with pytest.raises(InputError, match="holds no Chronos-2"):
        fit({"sales": seasonal_sales}, members=["seasonal"], pretrained=str(tmp_path))
    with pytest.raises(InputError, match="is no folder"):
        fit({"sales": seasonal_sales}, members=["seasonal"], pretrained=str(tmp_path / "a" / "b"))
