"""The sample shop's stores: weekly till sales with planted effects, and chains for the merchant graph."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tillwise.data.sample.shop import CATEGORIES, LAST_DAY, Shop

PRODUCTS, WEEKS, PLANNED_WEEKS = 5, 130, 4
PROMOTION_LIFT = 1.6
PRICE_ELASTICITY = -2.0
# The share of a product's sales that a store would lose if every other store in its town promoted it.
SPILLOVER = 0.7
# Each chain's usual spelling comes first.
CHAINS = (
    ("Thread & Needle", "THREAD AND NEEDLE", "Thread & Needle, Inc."),
    ("Wardrobe Co-op", "Wardrobe Coop", "wardrobe co-op"),
)
_SYLLABLES = ("ba", "lo", "mi", "ra", "ten", "vu", "sor", "ki")


def store_sales(
    shop: Shop, events: Mapping[str, float] | None = None, cover: float | None = None
) -> pd.DataFrame:
    """Make the weekly sales. A week is labelled by its last day.

    The last store opens late and the one before it closes. Rows with no units carry the plan. `events`
    multiply the demand of the weeks that hold their dates. With `cover`, a shelf holds that multiple of its
    series' mean demand, and `stockout` marks the weeks that emptied it.
    """
    rng, stores, products = shop.rng("store sales"), shop.stores, shop.products.nlargest(PRODUCTS, "appeal")
    weeks = WEEKS + PLANNED_WEEKS
    shape = (len(stores), PRODUCTS, weeks)
    dates = pd.date_range(end=LAST_DAY + pd.Timedelta(weeks=PLANNED_WEEKS), periods=weeks, freq="7D")
    town, towns = pd.factorize(stores["town"])
    others = (town[:, None] == town) & ~np.eye(len(stores), dtype=bool)

    promotion = rng.random(shape) < 0.15
    markdown = rng.choice([0, 0.1, 0.2, 0.3], shape[1:], p=[0.8, 0.1, 0.06, 0.04])
    rivalry = np.tensordot(others / others.sum(axis=1, keepdims=True), promotion, 1)
    fashion = rng.normal(0, 0.08, (len(towns), *shape[1:]))  # what a town has taken to, fading slowly
    for week in range(1, weeks):
        fashion[..., week] += 0.85 * fashion[..., week - 1]
    peak = rng.uniform(0, 2 * np.pi, (PRODUCTS, 1))
    season = 0.25 * np.cos(2 * np.pi * dates.day_of_year.to_numpy() / 365.25 - peak)
    size = np.outer(stores["floor_area"], products["appeal"] / products["appeal"].mean()) / 8
    demand = size[..., None] * np.exp(season + fashion[town]) * (1 - markdown) ** PRICE_ELASTICITY
    demand *= PROMOTION_LIFT**promotion * (1 - SPILLOVER * rivalry)
    for day, lift in (events or {}).items():
        demand[..., (dates - pd.Timestamp(day)).days // 7 == 0] *= lift

    units = rng.poisson(demand).astype(float)
    units[..., WEEKS:] = np.nan
    price = np.broadcast_to((products["price"].to_numpy()[:, None] * (1 - markdown)).round(2), shape)
    trading = np.ones(shape, bool)
    trading[-1, :, : WEEKS - 15] = trading[-2, :, WEEKS - 45 :] = False
    index = pd.MultiIndex.from_product(
        [stores["store_id"], products["product_id"], dates], names=["store_id", "product_id", "date"]
    )
    rows = pd.DataFrame(
        {"units": units.ravel(), "price": price.ravel(), "promotion": promotion.ravel().astype(int)}, index
    )
    if cover:
        shelf = np.broadcast_to(np.ceil(cover * demand.mean(axis=2, keepdims=True)), shape).ravel()
        rows = rows.assign(
            units=np.minimum(rows["units"], shelf), stockout=(rows["units"] >= shelf).astype(int)
        )
    return rows[trading.ravel()].reset_index()


def merchant_tables(shop: Shop) -> dict[str, pd.DataFrame]:
    """Make the tables of the sample's merchant graph.

    Each store sells mostly its speciality, and customers mostly use their home store.
    """
    return {
        "stores": _stores(shop),
        "products": _products(shop),
        "customers": shop.customers[["customer_id", "credit_score"]],
        "orders": _orders(shop),
    }


def speciality(store_numbers: np.ndarray) -> np.ndarray:
    return np.array(list(CATEGORIES))[store_numbers % len(CATEGORIES)]


def _stores(shop: Shop) -> pd.DataFrame:
    """Name the stores. Every third store is independent, and the others alternate between the chains."""
    rng = shop.rng("store names")
    names = [
        f"{rng.choice(CHAINS[number % 3], p=(0.7, 0.15, 0.15))} #{number} / {town}"
        if number % 3 < len(CHAINS)
        else "".join(rng.choice(_SYLLABLES, 4)).title() + " Outfitters"
        for number, town in enumerate(shop.stores["town"])
    ]
    tags = rng.choice(
        ["free parking", "late opening; Free Parking", "alterations", "late opening"], len(names)
    )
    return shop.stores.assign(name=names, tags=tags)


def _products(shop: Shop) -> pd.DataFrame:
    products = shop.products[["product_id", "category", "brand", "price"]]
    shouted = shop.rng("brand spellings").random(len(products)) < 0.1
    return products.assign(brand=products["brand"].mask(shouted, products["brand"].str.upper()))


def _orders(shop: Shop) -> pd.DataFrame:
    rng, count = shop.rng("store purchases"), 6 * len(shop.customers)
    customers = shop.customers.iloc[rng.integers(len(shop.customers), size=count)]
    home = pd.Index(shop.stores["store_id"]).get_indexer(customers["home_store_id"])
    store = np.where(rng.random(count) < 0.85, home, rng.integers(len(shop.stores), size=count))
    category = np.where(rng.random(count) < 0.7, speciality(store), rng.choice(list(CATEGORIES), count))
    products = np.empty(count, object)
    for name, rows in shop.products.groupby("category"):
        products[category == name] = rng.choice(rows["product_id"], (category == name).sum())
    minutes = rng.integers(-365, 0, count) * 24 * 60 + rng.integers(8 * 60, 21 * 60, count)
    return pd.DataFrame(
        {
            "customer_id": customers["customer_id"].to_numpy(),
            "store_id": shop.stores["store_id"].to_numpy()[store],
            "product_id": products,
            "ordered_at": LAST_DAY + pd.to_timedelta(minutes, "min"),
            "place": rng.choice(["in store", "pickup"], count, p=(0.8, 0.2)),
        }
    )
