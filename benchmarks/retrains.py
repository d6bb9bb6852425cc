"""Counts the gate's mistakes: healthy weekly retrains that it holds back, and damaged ones that it promotes.

    python -m benchmarks.retrains [MODEL ...] [--weeks 20] [--seed 0] [--trials N] [--set KEY=VALUE ...]

Each model learns from the sample shop's exports as they stood week by week, with `promotion=auto`.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.click_logs import shuffle_clicks
from tillwise.data.sample.events import HIDDEN, click_log
from tillwise.data.sample.shop import LAST_DAY, Shop
from tillwise.errors import InputError
from tillwise.models.contract import Tables
from tillwise.models.kinds import BUILT_IN, dataset_class
from tillwise.pipeline import runner
from tillwise.pipeline.config.request import Overrides, train_request
from tillwise.pipeline.promotion import aliases
from tillwise.tracking.registry import Registry

# The table to damage, a column with a unit, the outcome, and a column to blank.
TARGETS = {
    "return_risk": ("orders", "price", ["returned", "returned_at"], "customer_id"),
    "listing_sales": ("listings", "price", ["sales"], "favourites"),
    "store_forecast": ("sales", "price", ["units"], "promotion"),
    "product_segments": ("products", "order_value", [], "visitors"),
    "slate_policy": ("events", "price", [], "position"),
    "entity_tagger": ("train", None, ["tag"], None),
}


def export(kind: str, shop: Shop, weeks_ago: int) -> Tables:
    """Give the shop's tables as they stood then."""
    tables, (name, *_) = dict(dataset_class(kind).sample(shop)), TARGETS[kind]
    if kind == "slate_policy":  # its sample needs no table
        tables[name] = click_log(shop, sessions=3000).drop(columns=HIDDEN)
    rows, now = tables[name], LAST_DAY + pd.Timedelta(days=1 - 7 * weeks_ago)
    if kind == "return_risk":
        rows = rows[rows["ordered_at"] < now]
        known = rows["returned_at"] < now
        rows = rows.assign(returned=known.astype(int), returned_at=rows["returned_at"].where(known))
    elif kind == "listing_sales":
        rows = rows[rows["observed_at"] < now]
    elif kind == "slate_policy":
        rows = rows[rows["occurred_at"] < now]
    elif kind == "store_forecast":
        rows = rows[rows["date"] < now + pd.Timedelta(weeks=4)]
        rows = rows.assign(units=rows["units"].where(rows["date"] < now))
    else:  # a table with no dates grows by 1% a week, and its measures wobble around a season
        rng, season = shop.rng(f"week {weeks_ago}"), 1 + 0.4 * np.sin(weeks_ago / 3)
        rows = rows[: round(len(rows) * 0.99**weeks_ago)].copy()
        for column in rows.columns.intersection(["conversion_rate", "dwell_time", "order_value", "price"]):
            rows[column] *= rng.lognormal(0, 0.05, len(rows))
        if "visitors" in rows:
            rows["visitors"] = rng.poisson(season * rows["visitors"].fillna(0))
    return tables | {name: rows.reset_index(drop=True)}


def damaged(kind: str, tables: Tables, seed: int) -> Iterator[tuple[str, Tables]]:
    """Damage an export in each way that applies to it."""
    name, measure, outcome, blanked = TARGETS[kind]
    rows = tables[name]
    ways = {"cut to a tenth": rows[: len(rows) // 10], "cut to 70%": rows[: len(rows) * 7 // 10]}
    ways["doubled"] = pd.concat([rows, rows], ignore_index=True)
    if measure:
        ways["in cents"] = rows.assign(**{measure: rows[measure] * 100})
        ways["in dozens"] = rows.assign(**{measure: rows[measure] / 12})
    if outcome:
        known = rows.index[rows[outcome[0]].notna()]
        shuffled = rows.copy()
        shuffled.loc[known, outcome] = (
            rows.loc[known, outcome].sample(frac=1, random_state=seed).set_axis(known)
        )
        if "returned_at" in outcome:  # or the reader would see returns dated before their orders
            shuffled["returned_at"] = shuffled["ordered_at"].where(shuffled["returned"] == 1)
        ways["outcome shuffled"] = shuffled
    if kind == "slate_policy":
        ways["outcome shuffled"] = shuffle_clicks(rows, seed)
    if blanked:
        ways[f"{blanked} blanked"] = rows.assign(**{blanked: None})
    for way, frame in ways.items():
        yield way, {**tables, name: frame}


def retrain(kind: str, tables: Tables, trials: int | None, settings: dict[str, object]) -> str | None:
    """Train with `promotion=auto`, and give the reason if the version did not become champion."""
    request = train_request(kind, Overrides(dict(tables), {}, settings | {"promotion": "auto"}), trials)
    try:
        version = runner.run(request, None, lambda *_: None).version
    except InputError as error:
        return f"Refused: {error}"
    if Registry(kind).champion_number() == version.number:
        return None
    return f"Held: {version.held}" if version.passed else f"Failed: {version.reasons}"


def mistakes(
    kind: str, shop: Shop, weeks: int, trials: int | None, settings: dict[str, object]
) -> tuple[list[str], list[str], int]:
    """Give the healthy retrains held back, the damaged ones promoted, and how many were damaged."""
    held, promoted = [], []
    for ago in range(weeks + 1, 0, -1):  # the first is the first champion
        if why := retrain(kind, export(kind, shop, ago), trials, settings | {"seed": ago}):
            held.append(f"{ago} weeks ago: {why}")
    cases = list(damaged(kind, export(kind, shop, 0), shop.seed))
    for way, tables in cases:
        why = retrain(kind, tables, trials, settings)
        print(f"  {kind}, {way}: {why or 'PROMOTED'}"[:240], flush=True)
        if why is None:
            promoted.append(way)
            aliases.rollback(kind)
    return held, promoted, len(cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(BUILT_IN))
    parser.add_argument("--weeks", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    settings = {key: yaml.safe_load(value) for key, value in (each.split("=", 1) for each in given.set)}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILLWISE_HOME"] = str(Path(folder, "home"))
        for kind in given.models:
            held, promoted, cases = mistakes(kind, Shop(given.seed), given.weeks, given.trials, settings)
            print(f"{kind}: {len(held)} of {given.weeks} held back, {len(promoted)} of {cases} promoted")
            print(*(f"  {line}" for line in [*held, *promoted]), sep="\n", flush=True)


if __name__ == "__main__":
    main()
