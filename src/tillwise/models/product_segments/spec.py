"""What the model takes, tunes and returns."""

from dataclasses import replace

from tillwise.data.ledger.schema import orders_in_place_of
from tillwise.data.schema import Column, Table
from tillwise.models.product_segments.settings import SWEPT_K, DataSettings, SegmentSettings
from tillwise.models.spec import Measure, Objective, Spec, Task

PRODUCTS = Table(
    "products",
    "A row for each product, with any numeric metrics, such as conversion rate, visitors and order value.",
    (Column("product_id", "id"),),
    attributes=True,
    unique=("product_id",),
)
ORDERS = orders_in_place_of("products")
OUTPUTS = (
    Column("segment", "number", "The segment's number. Empty for a product that is left out.", blanks=True),
    Column("segment_description", "text", "What sets the segment apart.", blanks=True),
    Column(
        "previous_segment",
        "number",
        "Its segment under the champion that this version followed. Empty for a product that was new.",
        optional=True,  # a version in the first format has none
        blanks=True,
    ),
    Column("left_out_reason", "text", "Why the product has no segment.", blanks=True),
    Column("imputed_metrics", "number", "How many of its metrics were blank, and so were estimated."),
)
MEASURES = (
    Measure("silhouette", "separation of the segments", ".3f"),
    Measure("silhouette_unweighted", "separation with equal weights", ".3f"),
    Measure("stability", "agreement between seeds", ".3f"),
)

SPEC = Spec(
    title="Product segments",
    question="Which products behave alike, and what sets each group apart?",
    tables=(PRODUCTS, ORDERS),
    data_settings=DataSettings,
    settings=SegmentSettings,
    # The simple baseline is k-means, which `checks` compares on the sum of squares that both minimise.
    objectives=(
        Objective("silhouette", "higher", "random_partition", compared_at=("k",), measures=MEASURES),
    ),
    baselines={
        "kmeans": "k-means with our weights",
        "kmeans_raw": "k-means on raw values",
        "pso_paper_weights": "a swarm with the paper's weights",
        "pso_random_inertia": "an unweighted swarm, random inertia",
        "pso_falling_inertia": "an unweighted swarm, falling inertia",
        "random_partition": "a random split",
    },
    tasks=(Task("segment", (replace(PRODUCTS, unique=()), ORDERS), OUTPUTS, row_for_row=True),),
    trials=len(SWEPT_K),
    format_version=2,
)
