"""Builds the world to train in from the settings, and from the user's tables if there are any."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.contract import Features, Tables
from tillwise.models.slate_policy.inputs.assumptions import Assumptions
from tillwise.models.slate_policy.inputs.calibration import Calibration, simulated_rates
from tillwise.models.slate_policy.inputs.catalog import complete_catalog
from tillwise.models.slate_policy.inputs.events import logged_rates, meanings, miss_weight, with_counts
from tillwise.models.slate_policy.inputs.profiles import population_of
from tillwise.models.slate_policy.settings import INTEREST_PREFIX, Profile, WorldSettings
from tillwise.models.slate_policy.simulation.episodes import Stream
from tillwise.models.slate_policy.simulation.stock import evolution_catalog, shop_catalog
from tillwise.models.slate_policy.simulation.world import Rules, World

STARTING_INTERESTS = (1, 0.8, 0.5, 0.2, 0)  # from the cheapest topic to the dearest
LISTED_EVENTS = 8


def build_features(tables: Tables, settings: WorldSettings) -> Features:
    found = Features()
    if settings.world == "shop":
        world, assumed = _shop(tables, settings, found)
    elif tables:
        raise InputError(
            f"world=interest_evolution has products and consumers of its own. Leave out "
            f"{' and '.join(tables)}, or use world=shop."
        )
    else:
        world = _interest_evolution(settings)
        assumed = Assumptions(world.population.usual_interests().tolist())
    parts = world.to_parts()
    facts = found.facts | parts.facts | {"assumptions": asdict(assumed)}
    return replace(found, frames=parts.frames, arrays=parts.arrays, facts=facts)


def _interest_evolution(settings: WorldSettings) -> World:
    catalog = evolution_catalog()
    topics = catalog["topic"].unique().tolist()
    profile = {"patience": 200.0} | {INTEREST_PREFIX + topic: [-1.0, 1.0] for topic in topics}
    published = settings.model_copy(
        update={
            "choice_model": "proportional",
            "candidate_count": 10,
            "slate_size": 3,
            "population": [profile],
        }
    )
    population = population_of(published, topics, np.zeros((1, len(topics))))
    return World(_rules(published), topics, catalog, population)


def _shop(tables: Tables, settings: WorldSettings, found: Features) -> tuple[World, Assumptions]:
    counted = _counted(tables["events"], settings, found) if "events" in tables else None
    catalog, edges = (
        complete_catalog(tables.get("catalog"), counted, found) if tables else (shop_catalog(), [])
    )
    rules = _fitted_to(len(catalog), _rules(settings), found)
    by_topic = catalog.groupby("topic")["price"].agg(["size", "mean"])
    by_topic = by_topic.sort_values(["size", "mean"], ascending=[False, True])
    topics = by_topic.index.tolist()

    if counted is None:
        dearness = (by_topic["mean"].rank(method="first").to_numpy() - 1) / max(len(topics) - 1, 1)
        arrivals = np.interp(dearness, np.linspace(0, 1, len(STARTING_INTERESTS)), STARTING_INTERESTS)
        population = population_of(settings, topics, arrivals[None])
        if tables:
            found.notes.append(
                "With no events, interest is assumed to fall from 1 for the cheapest topic to 0 for the "
                "dearest, unless the setting population says otherwise."
            )
        assumed = Assumptions(population.usual_interests().tolist(), price_bands=tuple(edges))
        return World(rules, topics, catalog, population), assumed

    counted = _in_catalog(counted, catalog, found)
    logged = logged_rates(counted)
    skip_weight = Assumptions.skip_weight
    if "click_rate" in logged:
        skip_weight = miss_weight(counted["clicks"].sum(), counted["shown"].sum())

    def make(arrivals: np.ndarray, thresholds: Profile) -> World:
        return World(rules, topics, catalog, population_of(settings, topics, arrivals, thresholds))

    world, prior = Calibration(make, logged, settings).run(counted, topics, skip_weight)
    simulated = simulated_rates(world, Stream.VALIDATION, settings.seed)
    found.facts["calibration"] = {"logged": logged, "simulated": simulated}
    found.notes.extend(_calibration_notes(logged, simulated))
    return world, Assumptions(prior.tolist(), float(skip_weight), tuple(edges))


def _rules(settings: WorldSettings) -> Rules:
    return Rules(*(getattr(settings, name) for name in Rules.__annotations__))


def _fitted_to(products: int, rules: Rules, found: Features) -> Rules:
    if products <= rules.slate_size:
        raise InputError(
            f"A slate shows {rules.slate_size} products, and the catalog has only {products} with a price. "
            "Add products, or lower slate_size."
        )
    if products < rules.candidate_count:
        found.notes.append(f"The catalog has {products} products, so every step offers them all.")
    return replace(rules, candidate_count=min(products, rules.candidate_count))


def _counted(events: pd.DataFrame, settings: WorldSettings, found: Features) -> pd.DataFrame:
    meaning = meanings(events["event"], settings.event_names)
    unused = events["event"][meaning.isna()].value_counts()
    if meaning.isna().all():
        raise InputError(
            f"events has no event that Tillwise knows, only {', '.join(unused.index[:LISTED_EVENTS])}. "
            "Say what they mean, as in event_names={YOUR_NAME: click}."
        )
    reasons = {f"'{name}' is not an impression, click or cart add": n for name, n in unused.items()}
    listed = dict(list(reasons.items())[:LISTED_EVENTS])
    _leave_out(found, listed | {"other events of no use": unused.iloc[LISTED_EVENTS:].sum()})
    return with_counts(events, meaning)[meaning.notna()]


def _in_catalog(counted: pd.DataFrame, catalog: pd.DataFrame, found: Features) -> pd.DataFrame:
    topic = counted["product_id"].map(catalog.set_index("product_id")["topic"])
    _leave_out(found, {"the product is not in the catalog or has no price": topic.isna().sum()})
    return counted.assign(topic=topic)[topic.notna()]


def _leave_out(found: Features, events: dict[str, int]) -> None:
    for reason, rows in events.items():
        if rows:
            found.left_out.setdefault("events", {})[reason] = int(rows)


def _calibration_notes(logged: dict[str, float], simulated: dict[str, float]) -> list[str]:
    notes = []
    for rate, needs in (("click_rate", "impressions"), ("cart_rate", "cart adds")):
        name = rate.replace("_", " ")
        if rate not in logged:
            notes.append(f"events has no {needs}, so the {name} is not calibrated.")
        elif abs(simulated[rate] / logged[rate] - 1) > 0.2:
            notes.append(
                f"The simulated {name} is {simulated[rate]:.1%}, far from the log's {logged[rate]:.1%}: "
                "the other settings do not let it get closer."
            )
    return notes
