"""What slate_policy takes, tunes and returns."""

from dataclasses import replace

from tillwise.data.schema import Column, Table
from tillwise.models.slate_policy.settings import SlateSettings, WorldSettings
from tillwise.models.spec import Measure, Objective, Spec, Task

_SESSION = Column("session_id", "id", "One visit.")
_PRODUCT = Column("product_id", "id", "The product.")
_TOPIC = Column("topic", "id", "The product's category.", optional=True, blanks=True)
_PRICE = Column("price", "number", "The price of one unit.", optional=True, blanks=True, low=0)
_QUALITY = Column("quality", "number", "From 0 to 1.", optional=True, blanks=True, low=0, high=1)
_EVENT = Column("event", "text", "Such as impression, click or add_to_cart.")
_PATIENCE = Column("patience", "number", "About how many slates are left.", optional=True, blanks=True, low=0)
_OWNER = Column(
    "session_id", "id", "Empty serves the sessions that have no rows.", optional=True, blanks=True
)
_EVENT_COLUMNS = (
    _SESSION,
    _PRODUCT,
    _EVENT,
    _PRICE,
    _TOPIC,
    Column(
        "slate_id",
        "id",
        "Groups a session's impressions that were shown together.",
        optional=True,
        blanks=True,
    ),
    Column("position", "number", "An impression's place in its slate.", optional=True, blanks=True),
    Column("occurred_at", "date", "Without it, the rows are taken in order.", optional=True, blanks=True),
    Column(
        "propensity",
        "number",
        "The chance that the shop showed this product at this position.",
        optional=True,
        blanks=True,
        low=0,
        high=1,
    ),
)
_SLATES = (_SESSION, Column("position", "number", "1 is the top of the slate."), _PRODUCT)

CATALOG = Table(
    "catalog",
    "The products that the shop sells.",
    (_PRODUCT, replace(_TOPIC, optional=False), _PRICE, _QUALITY),
    optional=True,
    unique=("product_id",),
)
EVENTS = Table("events", "A click log, to which the consumers are fitted.", _EVENT_COLUMNS, optional=True)
EVENTS_SO_FAR = Table("events", "What each visit has done so far.", _EVENT_COLUMNS)
SESSIONS = Table(
    "sessions",
    "A row for each visit, with a column interest_TOPIC for each topic.",
    (_SESSION, _PATIENCE),
    attributes=True,
    unique=("session_id",),
)
CANDIDATES = Table(
    "candidates", "The products that may be shown.", (_PRODUCT, _TOPIC, _PRICE, _QUALITY, _OWNER)
)

POLICIES = {
    "model": "the learned policy",
    "random": "random slates",
    "shop_order": "the shop's own order",
    "click_rate": "the click-rate ranking",
    "most_interesting": "the most interesting products",
    "myopic": "the best immediate reward",
}
_SIMULATED = (
    Measure("episode_return", "reward a visit"),
    Measure("profit", "profit a visit"),
    Measure("satisfaction", "satisfaction a visit"),
    Measure("click_rate", "products shown that were clicked", ".1%"),
)
_REPLAYED = (
    Measure("hit_rate", "clicks that it ranked near the top", ".1%"),
    Measure("replayed_value", "value of the replayed clicks"),
    Measure("log_loss", "error of a click's probability"),
)

SPEC = Spec(
    title="Slate policy",
    question="Which slate earns most, and for which kind of consumer?",
    tables=(CATALOG, EVENTS),
    data_settings=WorldSettings,
    settings=SlateSettings,
    # `myopic` is told the reward rule, so it is no simple baseline.
    objectives=(
        Objective(
            "episode_return", "higher", "random", simple_baselines=("most_interesting",), measures=_SIMULATED
        ),
    ),
    baselines=POLICIES,
    tasks=(
        Task("sessions", (SESSIONS, CANDIDATES), _SLATES, key=("session_id",)),
        Task("events", (EVENTS_SO_FAR, CANDIDATES), _SLATES, key=("session_id",)),
    ),
    trials=3,
    # Replay favours whatever the shop put on top, so the click-rate ranking has a check of its own.
    objectives_with={"events": (Objective("hit_rate", "higher", "random", measures=_REPLAYED),)},
    format_version=2,  # adds the datasets and models of `fitted`, and leaves the others as they were
    has_study=True,
)
