"""The tables, tasks and objectives of return_risk."""

from dataclasses import replace

from tillwise.data.ledger.schema import ORDERS, RETURNS
from tillwise.data.schema import Column, Table
from tillwise.models.return_risk.settings import Costs, DataSettings, ReturnSettings
from tillwise.models.spec import Measure, Objective, Spec, Task

_CUSTOMER_ID = Column("customer_id", "id")
_PRODUCT_ID = Column("product_id", "id")
_RANK = Column("rank", "number", "1 comes first")
_SCORE = Column("score", "number", "The walk's score; comparable within one list")
_COLD = Column("cold", "flag", "The customer has no known orders, so the list comes from the priors")

CUSTOMERS = Table(
    "customers",
    "A row for each customer, with attributes such as a credit score.",
    (_CUSTOMER_ID,),
    optional=True,
    attributes=True,
    unique=("customer_id",),
)
PRODUCTS = Table(
    "products",
    "A row for each product, with attributes such as category, who pays shipping, and warranty.",
    (_PRODUCT_ID,),
    optional=True,
    attributes=True,
    unique=("product_id",),
)

REASONS = ("reason_1", "reason_2", "reason_3")
_TO_SCORE = replace(
    ORDERS,
    help="The order lines to score. Outcomes are used only to measure live accuracy.",
    columns=tuple(
        replace(c, optional=True, blanks=True) if c.name == "ordered_at" else c for c in ORDERS.columns
    ),
)
HISTORY = replace(
    ORDERS,
    name="history",
    help="Order lines with their outcomes, shaped like orders, which bring the records up to date.",
    optional=True,
    like="orders",
)
_DECISIONS = (
    Column(
        "order_return_probability",
        "number",
        "That anything in the order comes back",
        optional=True,
        blanks=True,
    ),
    Column(
        "expected_saving", "number", "From acting on the order, given the costs", optional=True, blanks=True
    ),
    Column("act", "flag", "Whether the expected saving is above 0", optional=True),
)
_TO_LIST = Table("customers", "The customers who need a list.", (_CUSTOMER_ID,), attributes=True)
_TO_MATCH = replace(_TO_LIST, name="similar_to", help="The customers whose look-alikes are wanted.")

LISTS = Objective(
    "ndcg_at_15",
    "higher",
    "popularity",
    simple_baselines=("buy_again", "item_cf", "user_cf", "svd", "nmf"),
    only_for=("lists", "similar_customers"),
    measures=(
        Measure("ndcg_at_15", "ranking of a customer's list"),
        Measure("precision_at_15", "listed products that came back", ".1%"),
        Measure("recall_at_15", "returned products that were listed", ".1%"),
    ),
)
LINES = Objective(
    "log_loss_to_date",
    "lower",
    "overall_rate",
    simple_baselines=("customer_rate", "product_rate"),
    measures=(
        Measure("log_loss_to_date", "error of a line's probability"),
        Measure("roc_auc", "returned lines ranked above kept ones", ".1%"),
        Measure("calibration_error_to_date", "gap between predicted and real rates", ".1%"),
    ),
)

SPEC = Spec(
    title="Return risk",
    question="Which products will this customer return? Will this order line come back?",
    tables=(ORDERS, CUSTOMERS, PRODUCTS, RETURNS),
    data_settings=DataSettings,
    settings=ReturnSettings,
    objectives=(LISTS, LINES),
    baselines={
        "popularity": "the most returned products",
        "buy_again": "the customer's recent purchases",
        "item_cf": "similar products",
        "user_cf": "similar customers",
        "svd": "factors by SVD",
        "nmf": "factors by NMF",
        "overall_rate": "the shop's return rate",
        "customer_rate": "the customer's return rate",
        "product_rate": "the product's return rate",
        "without_the_walk": "the model without the random walk",
    },
    tasks=(
        Task(
            "lists",
            (_TO_LIST, HISTORY, RETURNS),
            (_CUSTOMER_ID, _PRODUCT_ID, _RANK, _SCORE, _COLD),
            key=("customer_id",),
        ),
        Task(
            "lines",
            (_TO_SCORE, CUSTOMERS, PRODUCTS, HISTORY, RETURNS),
            (
                Column("return_probability", "number", "Blank on a return, postage or a fee", blanks=True),
                *(Column(name, "text", "A main reason, in plain words", blanks=True) for name in REASONS),
                *_DECISIONS,
            ),
            key=("customer_id", "order_id"),
            row_for_row=True,
        ),
        Task(
            "similar_customers",
            (_TO_MATCH, HISTORY, RETURNS),
            (_CUSTOMER_ID, Column("similar_customer_id", "id"), _RANK, _SCORE, _COLD),
            key=("customer_id",),
        ),
    ),
    trials=12,
    scoring_settings=Costs,
    outcome="returned",
    format_version=2,
)
