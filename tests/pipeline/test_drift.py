import numpy as np
import pandas as pd
import pytest

from tillwise.models.kinds import spec_of
from tillwise.pipeline.config.options import MonitorOptions
from tillwise.pipeline.scoring.drift import compare
from tillwise.pipeline.training.profile import profile

KINDS = {"order_id": "id", "customer_id": "id", "price": "number", "gift": "flag", "colour": "text"}


def orders(seed, rows=3000):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "order_id": [f"{seed}-{number}" for number in range(rows)],
            "customer_id": rng.integers(200, size=rows).astype(str),
            "price": rng.lognormal(3, 1, rows),
            "gift": (rng.random(rows) < 0.97).astype(float),
            "colour": rng.choice(["red", "blue", "green"], rows),
        }
    )


def alarms(frame):
    trained = profile({"orders": orders(0)}, {"orders": KINDS}, spec_of("return_risk"))
    return {
        (d.column, d.measure) for d in compare(trained, {"orders": frame}, MonitorOptions(), None) if d.alarm
    }


@pytest.mark.parametrize("seed", range(1, 9))
def test_more_of_the_same_raises_no_alarm_at_any_size(seed):
    assert alarms(orders(seed, rows=2**seed * 8)) == set()


@pytest.mark.parametrize(
    ("column", "change", "measure"),
    [
        ("price", lambda values: values * 100, "shift"),
        ("gift", lambda values: 1 - values, "shift"),
        ("colour", lambda values: values.str.upper(), "shift"),
        ("customer_id", lambda values: "C" + values, "unknown"),
        ("price", lambda values: values * np.nan, "missing"),
    ],
)
def test_each_kind_of_change_is_found_where_it_is(column, change, measure):
    frame = orders(1)
    assert alarms(frame.assign(**{column: change(frame[column])})) == {(column, measure)}
