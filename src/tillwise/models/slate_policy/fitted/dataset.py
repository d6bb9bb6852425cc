"""A click log, checked and split by session. The latest sessions are held out, where there are times."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, require_shared_ids
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.slate_policy.catalog import as_products, complete_catalog, topics_by_size
from tillwise.models.slate_policy.click_log import known_events
from tillwise.models.slate_policy.examples import example_requests
from tillwise.models.slate_policy.fitted.log import CART, CLICK, Conventions, Log
from tillwise.models.slate_policy.settings import TRAITS, WorldSettings
from tillwise.models.slate_policy.simulation.world import Population, Rules

TRAINING, VALIDATION, TEST = range(3)
CUTS = (0.64, 0.8)  # of the sessions
_SLATES_BY = {
    "position": "a slate ends where the position stops rising",
    "time": "a session's impressions of one time are a slate",
    "run": "a session's impressions in a row are a slate",
}


@dataclass(frozen=True)
class LogDataset(Dataset):
    """The events of use, session by session from the first to the last."""

    events: pd.DataFrame  # with each one's `meaning`, and its session's `split`
    given: pd.DataFrame  # the user's catalog, which may have no rows
    catalog: pd.DataFrame  # completed from all events, so it is for the examples alone
    conventions: Conventions
    by_time: bool  # or else the split is at random

    @classmethod
    def from_tables(cls, tables: Tables, settings: WorldSettings) -> Self:
        remarks, events = Remarks(), tables["events"]
        given = as_products(tables.get("catalog", pd.DataFrame()))
        if len(given):
            require_shared_ids(events["product_id"], "events", given["product_id"], "catalog")
        events, by_time = _split(known_events(events, settings.event_names, remarks), settings.seed)
        conventions = Conventions.of(events)
        log = Log.of(events, pd.factorize(events["product_id"])[0], conventions)
        _require_clicks(events["split"].to_numpy()[log.row[log.offer >= 0]])

        catalog, _ = complete_catalog(given, events, remarks)
        # What fitting would refuse is refused here, where `check` sees it.
        known = pd.concat([given["product_id"], events["product_id"][events["split"] == TRAINING]])
        Rules.for_catalog(known.nunique(), settings)
        Population.from_settings(settings, topics_by_size(catalog).index.tolist(), np.zeros(0))

        remarks.note(*_notes(events, log, conventions, settings))
        if not by_time:
            remarks.note("The sessions have no times that tell them apart, so a random fifth is held out.")
        return cls(events, given, catalog, conventions, by_time, remarks=remarks)

    def up_to(self, split: int) -> pd.DataFrame:
        return self.events[self.events["split"] <= split]

    def of(self, split: int) -> pd.DataFrame:
        return self.events[self.events["split"] == split]

    def examples(self) -> dict[str, Tables]:
        return example_requests(
            self.catalog.fillna({"price": 1.0}), topics_by_size(self.catalog).index.tolist()
        )


def _split(events: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, bool]:
    """Order the sessions by their start, and ties by a hash of their ids. Tell whether time decided."""
    session, ids = pd.factorize(events["session_id"])
    luck = pd.util.hash_array(pd.util.hash_array(ids.to_numpy(object)) + np.uint64(seed))
    start = np.zeros(len(ids), np.int64)
    if "occurred_at" in events:
        start = events["occurred_at"].groupby(session).min().to_numpy().view(np.int64)  # a blank comes first
    order = np.lexsort((luck, start))
    rank = np.argsort(order)[session]
    split = np.searchsorted(np.ceil(np.multiply(CUTS, len(ids))), rank, side="right")
    events = events.assign(split=split).take(np.argsort(rank, kind="stable")).reset_index(drop=True)
    return events, bool(start[order[-1]] > start[order[len(ids) // 2]])


def _require_clicks(splits: np.ndarray) -> None:
    if not len(splits):
        raise InputError(
            "events has no click or view, so it shows no interests. Say which event is a click: "
            "event_names={YOUR_NAME: click}."
        )
    counts = np.bincount(splits, minlength=TEST + 1)
    if not counts.all():
        raise InputError(
            "events has too few sessions with a click. Its clicks fall {:,} to training, {:,} to validation "
            "and {:,} to the test, and each needs some. Give a longer log.".format(*counts)
        )


def _notes(events: pd.DataFrame, log: Log, conventions: Conventions, settings: WorldSettings) -> list[str]:
    """Say how the log was read, and which settings it leaves idle."""
    notes = []
    if conventions.has_impressions:
        if conventions.views_are_clicks:
            notes.append("events has few clicks or none, so views count as clicks.")
        if "slate_id" not in events or events["slate_id"].isna().all():
            notes.append(f"events has no slate_id, so {_SLATES_BY[conventions.slates_by]}.")
        if conventions.impressions_first:
            notes.append(
                "Many clicks stand before their impressions, so impressions of the same time go first."
            )
        if strays := np.sum(log.act == CLICK) - log.clicks_with_impression():
            notes.append(
                f"Clicks with no earlier impression only inform the rest of their session: {strays:,}."
            )
    else:
        shown = events["meaning"].isin(["impression", "skip"]).any()
        why = "Hardly a click follows an impression of its product" if shown else "events has no impressions"
        notes.append(f"{why}, so the policy learns from the order of views, and position bias is unknown.")
    if not np.any(log.act == CART):
        notes.append("events has no cart adds, so the reward counts clicks alone.")
    usual = WorldSettings()
    idle = ["choice_model", "satisfaction_noise", *(() if settings.population else TRAITS)]
    if changed := [name for name in idle if getattr(settings, name) != getattr(usual, name)]:
        notes.append(f"The consumer is fitted to events, so these are not used: {', '.join(changed)}.")
    return notes
