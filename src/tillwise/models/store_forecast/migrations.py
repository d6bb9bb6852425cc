"""Opens format 1, in which a version was a GCN-LSTM alone. It becomes a blend of one, with no archive."""

from dataclasses import dataclass, replace
from typing import Annotated

import pandas as pd

from tillwise.data.state import State, Stored
from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.attributes import Catalog
from tillwise.models.store_forecast.blend import Blend
from tillwise.models.store_forecast.directory import Directory
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.ensemble import Ensemble
from tillwise.models.store_forecast.error_model import ErrorModel
from tillwise.models.store_forecast.forecast import Forecast
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm
from tillwise.models.store_forecast.members.history import Closures
from tillwise.models.store_forecast.network import released
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.pretrained import Pretrained
from tillwise.models.store_forecast.quantiles import Quantiles
from tillwise.models.store_forecast.settings import NETWORK
from tillwise.models.store_forecast.totals import Totals


@dataclass(frozen=True)
class _Added:
    """What a model gains, under the names that `ForecastModel` gives them."""

    ensemble: Annotated[Ensemble, Stored(prefix="ensemble.")]
    archive: Annotated[Archive, Stored(prefix="archive.")]


def model_to_format_2(state: State) -> State:
    """The version keeps its `intervals`, and so its quantiles are left empty."""
    unused, horizon = ErrorModel([], [], []), state.facts["encoding"]["horizon"]
    calibration = Quantiles(Closures({}, {}, {}), unused, unused, False), Totals(pd.DataFrame())
    ensemble = Ensemble(
        {NETWORK: released.member_of(state)}, Blend({NETWORK: 1.0}), *calibration, Pretrained(), horizon
    )
    added = State.of(_Added(ensemble, Archive.empty()))
    facts = state.facts | added.facts | {"settings": state.facts["settings"] | {"method": NETWORK}}
    return _with_catalog(State(state.frames | added.frames, state.arrays | added.arrays, facts))


def dataset_to_format_2(state: State) -> State:
    split = state.facts["split"] | {"scored": state.facts["split"]["test"]}
    archive = State.of(Archive.empty())
    frames = state.frames | {f"archive.{name}": frame for name, frame in archive.frames.items()}
    facts = state.facts | {"split": split, "archive": archive.facts}
    return _with_catalog(replace(state, frames=frames, facts=facts))


def forecast_at_format_1(
    ensemble: Ensemble, intervals: dict[str, list[float]], panel: Panel, encoding: Encoding, origin: int
) -> Forecast:
    member = ensemble.members[NETWORK]
    assert isinstance(member, GraphLstm)
    found = released.forecast(
        member, State(facts=intervals).build(released.Intervals), panel, encoding, origin
    )
    columns = dict(zip(("forecast", "lower", "upper"), found, strict=True))
    return Forecast(columns, {NETWORK: found[0]}, panel.is_open([origin])[:, 0], None)


def _with_catalog(state: State) -> State:
    catalog = State.of(Catalog.empty())
    frames = state.frames | {f"catalog.{name}": frame for name, frame in catalog.frames.items()}
    frames |= {f"directory.{name}": frame for name, frame in State.of(Directory.empty()).frames.items()}
    encoding = state.facts["encoding"] | {"catalog": catalog.facts}
    return replace(state, frames=frames, facts=state.facts | {"encoding": encoding})
