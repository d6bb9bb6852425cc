"""Made-up requests, with which a stored version is checked and documented."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Tables
from tillwise.models.slate_policy.settings import INTEREST_PREFIX

EXAMPLE_SESSIONS, EXAMPLE_CANDIDATES = 6, 8


def example_requests(catalog: pd.DataFrame, topics: list[str]) -> dict[str, Tables]:
    """Make up a few sessions for each task. They hold nothing of a user's log."""
    count, rng = EXAMPLE_SESSIONS, np.random.default_rng(0)
    ids = [f"visit-{number + 1}" for number in range(count)]
    # A served model accepts only the columns that its example has, so every topic needs one.
    interests = {INTEREST_PREFIX + topic: rng.uniform(size=count).round(2) for topic in topics}
    sessions = pd.DataFrame({"session_id": ids, "patience": rng.integers(1, 10, count), **interests})

    each = min(EXAMPLE_CANDIDATES, len(catalog))
    drawn = [catalog.sample(each, random_state=rng).assign(session_id=session) for session in ids]
    candidates = pd.concat(drawn, ignore_index=True).round({"quality": 2})

    seen = candidates[["session_id", "product_id", "price"]].assign(event="impression")
    place = seen.groupby("session_id").cumcount() + 1.0
    seen = seen.assign(slate_id="1", position=place, occurred_at=pd.Timestamp("2025-01-01 12:00"))
    clicked = seen.groupby("session_id").head(2).assign(event="click")
    events = pd.concat([seen, clicked]).sort_values("session_id", kind="stable", ignore_index=True)
    requests = {"sessions": sessions, "events": events}
    return {task: {task: rows, "candidates": candidates} for task, rows in requests.items()}
