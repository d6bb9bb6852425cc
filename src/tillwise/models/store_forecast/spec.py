"""The tables, objective and task of the store forecaster."""

from tillwise.data.ledger.schema import orders_in_place_of
from tillwise.data.schema import Column, Table
from tillwise.knowledge.schema import TRIPLES
from tillwise.models.spec import Measure, Objective, Spec, Task
from tillwise.models.store_forecast.settings import DataSettings, ForecastSettings, ScoringSettings

SALES = Table(
    "sales",
    "Units sold by store, product and date. Further columns are planned, like price, or known afterwards.",
    (
        Column("store_id", "id", "Not needed for a single store.", optional=True),
        Column("product_id", "id", "Not needed for totals.", optional=True),
        Column("date", "date"),
        Column(
            "units",
            "number",
            "Empty in future rows, which carry the plan.",
            blanks=True,
            low=-1e12,
            high=1e12,
        ),
    ),
    attributes=True,
)
STORES = Table(
    "stores",
    "A row for each store, perhaps with its place. Further columns describe it.",
    (
        Column("store_id", "id"),
        Column("latitude", "number", "In degrees.", optional=True, blanks=True, low=-90, high=90),
        Column("longitude", "number", "In degrees.", optional=True, blanks=True, low=-180, high=180),
    ),
    optional=True,
    attributes=True,
    unique=("store_id",),
)
PRODUCTS = Table(
    "products",
    "A row for each product. Further columns, such as its category, describe it.",
    (Column("product_id", "id"),),
    optional=True,
    attributes=True,
    unique=("product_id",),
)
ORDERS = orders_in_place_of("sales")
SUPPLY = Table(
    "supply",
    "Limited stock to split among the stores.",
    (
        Column("product_id", "id", optional=True),
        Column("date", "date", "In a period being forecast."),
        Column("units", "number", "Rows of one product and period add up.", low=0, high=1e12),
    ),
    optional=True,
)
STOCK = Table(
    "stock",
    "What each store has of each product. The answer is then an order for each.",
    (
        Column("store_id", "id", optional=True),
        Column("product_id", "id", optional=True),
        Column("on_hand", "number", "Below zero, it is owed to customers.", low=-1e12, high=1e12),
        Column("on_order", "number", "Due within the cover.", optional=True, blanks=True, low=0, high=1e12),
        Column("cover", "number", "Lead time plus review period, in periods.", optional=True, blanks=True),
        Column("pack_size", "number", "Orders are rounded up to it.", optional=True, blanks=True, high=1e12),
    ),
    optional=True,
    synonyms=True,
)
SCENARIO = Table(
    "scenario",
    "Future rows of sales with other planned values, such as a lower price.",
    (
        Column("store_id", "id", "Empty for every store.", optional=True, blanks=True),
        Column("product_id", "id", "Empty for every product.", optional=True, blanks=True),
        Column("date", "date"),
        Column(
            "units", "number", "A row that has units is past, and is left out.", optional=True, blanks=True
        ),
    ),
    optional=True,
    attributes=True,
    like="sales",
    synonyms=True,
)
FORECAST = Task(
    "forecast",
    (SALES, ORDERS, STORES, PRODUCTS, SUPPLY, STOCK, SCENARIO),
    (
        Column("store_id", "id"),
        Column("product_id", "id"),
        Column("date", "date", "The period forecast."),
        Column("horizon", "number", "Periods ahead, from 1."),
        Column("forecast", "number", "Mean units."),
        Column("lower", "number", "Of the 80% interval."),
        Column("upper", "number", "Of the 80% interval. Any `quantiles` follow `status`, as q50 and so on."),
        Column("status", "text", "open, new (no sales yet) or closed (forecast at zero)."),
        Column("allocation", "number", "The store's share of the supply.", optional=True, blanks=True),
        Column("order_up_to", "number", "The stock that gives service_level.", optional=True, blanks=True),
        Column(
            "order_quantity", "number", "That less the stock there is, in packs.", optional=True, blanks=True
        ),
        Column("scenario_forecast", "number", "Mean units under the scenario.", optional=True, blanks=True),
        Column("change", "number", "That less forecast.", optional=True, blanks=True),
        Column("extrapolated", "flag", "The product never had such a value.", optional=True, blanks=True),
    ),
    key=("product_id",),
)

SIMPLE_BASELINES = ("moving_average", "seasonal_naive", "seasonal_average", "planned_average", "pooled_mean")
MEASURES = (
    Measure("rmse", "error that stresses large misses"),
    Measure("mae", "average miss, in units"),
    Measure("wape", "misses as a share of sales", ".1%"),
    Measure("bias", "total over or under", "+.1%"),
)

SPEC = Spec(
    title="Store forecast",
    question="How much will each store sell of each product?",
    tables=(SALES, ORDERS, STORES, PRODUCTS, TRIPLES),
    data_settings=DataSettings,
    settings=ForecastSettings,
    objectives=(Objective("rmse", "lower", "last_value", SIMPLE_BASELINES, measures=MEASURES),),
    baselines={
        "last_value": "the latest period",
        "moving_average": "a moving average",
        "seasonal_naive": "the same time last season",
        "seasonal_average": "the mean of past seasons",
        "planned_average": "the mean of periods with the same plan",
        "pooled_mean": "one mean for all series",
        "shallow_network": "the paper's shallow network",
        "gcn_lstm": "the network alone",
        "no_graph": "the network without neighbours",
        "regression": "the regression alone",
        "trees": "the trees alone",
        "seasonal": "the seasonal method alone",
    },
    tasks=(FORECAST,),
    trials=3,
    scoring_settings=ScoringSettings,
    outcome="units",
    format_version=2,
)
