"""What `listing_sales` takes, tunes and returns."""

from dataclasses import replace

from tillwise.data.schema import Column, Table
from tillwise.models.listing_sales.settings import DataSettings, ListingSettings
from tillwise.models.spec import Measure, Objective, Spec, Task

_SALES = Column("sales", "number", "Units sold.", blanks=True, low=0)
_ID = Column("listing_id", "id", "Names the listing. It is not learned from.", optional=True, blanks=True)
_TIME = Column("observed_at", "date", "Orders the stream. Without it, the rows' order does.", optional=True)
KEYS = (_ID.name, _TIME.name)
NOT_ATTRIBUTES = (*KEYS, _SALES.name)
MEASURES = (
    Measure("rmsle", "error on a log scale"),
    Measure("mae", "average miss, in units"),
    Measure("error_rate", "average miss, as a share of sales", ".0%"),
)

SPEC = Spec(
    title="Listing sales",
    question="How much will this listing sell?",
    tables=(
        Table(
            "listings",
            "A row for each listing as it was observed, with its sales and any attributes.",
            (_SALES, _ID, _TIME),
            attributes=True,
        ),
    ),
    data_settings=DataSettings,
    settings=ListingSettings,
    objectives=(
        Objective(
            "rmsle",
            "lower",
            "running_mean",
            simple_baselines=("online_linear", "nearest_neighbours"),
            measures=MEASURES,
        ),
    ),
    baselines={
        "running_mean": "the mean so far",
        "online_linear": "a linear regression",
        "nearest_neighbours": "the most similar listings",
        "never_updated": "the model, never updated",
    },
    tasks=(
        Task(
            "sales",
            (
                Table(
                    "listings",
                    "The listings to predict, with the attributes that the model was trained on.",
                    (replace(_SALES, optional=True), _ID, replace(_TIME, blanks=True)),
                    attributes=True,
                ),
            ),
            (
                Column("prediction", "number", "Units: about as likely to be beaten as missed."),
                Column("lower", "number", "The low end of the range."),
                Column("upper", "number", "The high end of the range."),
                Column("expected_sales", "number", "Units on average: the figure to add up over listings."),
            ),
            row_for_row=True,
        ),
    ),
    trials=20,
    outcome=_SALES.name,
    format_version=2,
)
