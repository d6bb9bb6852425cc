import shutil
from dataclasses import dataclass

import numpy as np
import pytest

from tests.release.keep_bundles import KEPT
from tillwise.data.state import State
from tillwise.models.store_forecast.attributes import Catalog
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm
from tillwise.models.store_forecast.network.released import Intervals, forecast, member_of
from tillwise.models.store_forecast.observations import Observations, store_totals
from tillwise.models.store_forecast.panel import Panel


@dataclass
class Rest:
    encoding: Encoding
    intervals: Intervals


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The kept version as a member, with its intervals, its example as a panel, and its answer to that."""
    folder = tmp_path_factory.mktemp("bundle")
    shutil.unpack_archive(KEPT / "store_forecast-bundle1-model1-parts1.tar.xz", folder, filter="data")
    state, example = (State.load(folder / "model" / name) for name in ("predictor", "examples/forecast"))
    member_of(state).save(folder / "member")
    catalog = State.of(Catalog.empty())
    state.frames["catalog.table"], state.facts["encoding"]["catalog"] = catalog.frames["table"], catalog.facts
    rest, sales = state.build(Rest), example.frames["sales"]
    observed, periods = Observations.from_rows(sales, rest.encoding), rest.encoding.calendar.periods
    sold = periods(sales.dropna(subset="units")["date"])
    panel = Panel.build(observed, store_totals(sales, rest.encoding), rest.encoding, sold.min(), sold.max())
    member = State.load(folder / "member").build(GraphLstm)
    return member, rest.intervals, panel, rest.encoding, example.frames["answer"]


def test_a_version_of_format_1_gives_the_answers_that_it_gave(released):
    member, intervals, panel, encoding, answer = released
    found = forecast(member, intervals, panel, encoding, panel.length - 1)
    for name, values in zip(("forecast", "lower", "upper"), found, strict=True):
        np.testing.assert_allclose(values.ravel(), answer[name], rtol=1e-5)


def test_it_forecasts_as_a_member_too(released):
    member, _, panel, encoding, answer = released
    found = member.forecast(panel, encoding, panel.length - 1)
    np.testing.assert_allclose(found.ravel(), answer["forecast"], rtol=1e-5)
