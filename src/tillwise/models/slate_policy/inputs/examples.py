"""A few made-up visits for each scoring task. They hold nothing of a user's log."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Tables
from tillwise.models.slate_policy.settings import INTEREST_PREFIX
from tillwise.models.slate_policy.simulation.world import World

VISITS, CANDIDATES = 6, 8


def example_requests(world: World) -> dict[str, Tables]:
    rng, ids = np.random.default_rng(0), [f"visit-{number + 1}" for number in range(VISITS)]
    # A served model accepts only the columns that its example has, so every topic needs one.
    interests = {INTEREST_PREFIX + topic: rng.uniform(size=VISITS).round(2) for topic in world.topics}
    sessions = pd.DataFrame({"session_id": ids, "patience": rng.integers(1, 10, VISITS), **interests})

    count = min(CANDIDATES, len(world.catalog))
    offers = [world.catalog.sample(count, random_state=rng).assign(session_id=visit) for visit in ids]
    candidates = pd.concat(offers, ignore_index=True).round({"quality": 2})
    if not world.rules.is_shop:
        candidates = candidates.drop(columns="quality")

    seen = candidates[["session_id", "product_id", "price"]].assign(event="impression")
    clicked = seen.groupby("session_id").head(2).assign(event="click")
    events = pd.concat([seen, clicked]).sort_values("session_id", kind="stable", ignore_index=True)
    return {
        "sessions": {"sessions": sessions, "candidates": candidates},
        "events": {"events": events, "candidates": candidates},
    }
