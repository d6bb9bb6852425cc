"""Further columns of orders: those known at checkout are learned from, and the others are named."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tillwise import ReturnRisk
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.settings import ReturnSettings


def fashion_shop(seed=0, count=3000):
    rng = np.random.default_rng(seed)
    two_sizes = rng.random(count) < 0.2
    order = np.arange(count).repeat(1 + two_sizes)
    size = (rng.integers(0, 6, count)[order] + pd.Series(order).duplicated()) % 6
    payment, final_sale = rng.choice(["card", "invoice"], count)[order], rng.random(len(order)) < 0.08
    chance = expit(-1.5 + 1.2 * (payment == "invoice") + 1.5 * two_sizes[order] + (size == 5)) * ~final_sale
    lines = {
        "order_id": order,
        "customer_id": rng.integers(0, 500, count)[order],
        "product_id": rng.integers(0, 60, count)[order],
        "ordered_at": pd.Timestamp("2025") + pd.to_timedelta(2 * order, "h"),
        "price": rng.integers(20, 90, count)[order],
        "size": np.array(["34", "36", "38", "40", "42", "XL"])[size],
        "payment": payment,
        "final_sale": final_sale,
        "returned": rng.random(len(order)) < chance,
    }
    return pd.DataFrame(lines)


@pytest.mark.parametrize("seed", range(3))
def test_what_is_known_only_afterwards_is_left_out_and_named(typed, seed):
    orders, rng = fashion_shop(seed), np.random.default_rng(seed)
    back, count = orders["returned"], len(orders)
    undelivered = ~back & (rng.random(count) < 0.1)
    afterwards = {  # most have headers that give nothing away
        "a": orders["price"] * back,
        "b": pd.Series(rng.choice(["too small", "faulty"], count)).where(back & (rng.random(count) < 0.4)),
        "c": (orders["price"] * back).groupby(orders["order_id"]).transform("sum"),
        "d": orders["price"] * (1 - back * rng.uniform(0.3, 0.9, count)),
        "e": pd.Series(rng.integers(1, 6, count)).mask(undelivered),
        "f": back.groupby(orders["customer_id"]).transform("sum"),
        "g": (orders["ordered_at"] + pd.Timedelta(days=3)).mask(undelivered),
        "delivery status": np.where(undelivered, "lost", "arrived"),
        "tracking": rng.choice(["DHL", "UPS"], count),
        "Return Requested": np.where(rng.random(count) < np.where(back, 0.7, 0.08), "yes", "no"),
        "Review Rating": 1 + rng.binomial(4, np.where(back, 0.5, 0.7)),
        "support_tickets": rng.poisson(np.where(back, 0.8, 0.2)),
        "Profit": rng.normal(np.where(back, 2, 8), 5),
    }
    honest = {"prior_refunds": rng.poisson(1, count), "shipping method": rng.choice(["fast", "slow"], count)}
    honest |= {"product rating": rng.integers(1, 6, 60)[orders["product_id"]], "margin": rng.random(count)}
    tables = typed(orders=orders.assign(**afterwards, **honest, line_id=np.arange(count)))
    data = ReturnRiskDataset.from_tables(tables, ReturnSettings())
    assert set(data.attributes.names) == {"size", "payment", "final_sale", *honest}
    named = [note.split("'")[1] for note in data.remarks.notes if "known only afterwards" in note]
    assert sorted(named) == sorted(afterwards)
    assert "a" in ReturnRiskDataset.from_tables(tables, ReturnSettings(trust=["a"])).attributes.names


def test_attributes_move_the_chance_and_give_reasons():
    model = ReturnRisk(trees=30).fit(orders=fashion_shop())
    lines = pd.DataFrame({"order_id": [1, 2, 3, 4, 4], "size": ["36", "36", "xl", "36", "38"]}).assign(
        payment=["card", "invoice", "card", "card", "card"],
        final_sale=False,
        customer_id="new",
        product_id=1,
        price=50,
    )
    scored = model.predict(orders=lines)
    chance, reasons = (
        scored["return_probability"],
        scored.filter(like="reason").fillna("").agg(" ".join, axis=1),
    )
    assert (chance[1:] > 1.4 * chance[0]).all()
    assert "this payment come back more" in reasons[1] and "this size come back more" in reasons[2]
    with pytest.warns(UserWarning, match="orders lacks these columns.*blank: payment\\."):
        assert model.predict(orders=lines.drop(columns="payment"))["return_probability"].notna().all()


def test_lines_that_never_shipped_count_for_less_and_the_chances_still_add_up():
    orders = fashion_shop()
    unsent = np.random.default_rng(1).random(len(orders)) < 0.25
    orders["returned"] &= ~unsent
    model = ReturnRisk().fit(
        orders=orders.assign(shipped_at=(orders["ordered_at"] + pd.Timedelta(days=2)).mask(unsent))
    )
    assert any("no 'shipped_at' could not come back" in note for note in model.notes)
    later = fashion_shop(seed=1).assign(
        ordered_at=pd.Timestamp("2026"), order_id=lambda rows: rows["order_id"] + 10**6
    )
    chances = model.predict(orders=later.drop(columns="returned"))["return_probability"]
    assert chances.mean() == pytest.approx(0.75 * later["returned"].mean(), rel=0.07)
