"""What a user can set."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from tillwise.data.ledger.schema import LedgerSettings
from tillwise.settings import Search, setting

SWEPT_K = tuple(range(2, 11))
PREFERRED_K = range(3, 9)  # the others serve a table with too few products, or a champion with more segments


class DataSettings(LedgerSettings):
    """Which products and metrics take part, and how far apart two products are."""

    metrics: list[str] | None = setting(None, "The columns to group by. Empty means every numeric column.")
    weighting: Literal["entropy", "equal"] = setting("entropy", "How much each metric counts.")
    flag_limit: float | None = setting(
        2.0,
        "A yes-or-no column, or one that seldom varies, counts for at most this many standard deviations of "
        "another metric. Empty gives the paper's entropy weights.",
        gt=0,
    )
    log_above_skew: float | None = setting(
        2.0, "Metrics more skewed than this are put on a log scale. Write null to put none on one.", ge=0
    )
    leave_out_zero: str | None = setting(
        None, "Leave out products with a zero in this column, such as the conversion rate."
    )
    outlier_limit: float | None = setting(
        None, "Leave out products this many standard deviations from the mean of a metric, such as 4.", ge=2
    )


class SegmentSettings(DataSettings):
    k: Annotated[int, Search(choices=SWEPT_K)] = setting(
        3, "The number of segments. Unless it is set, the sweep seeks the most that are stable.", ge=2, le=50
    )
    carry_on: bool = setting(True, "Keep the champion's segments unless the data has really changed.")
    min_stability: float = setting(
        0.8, "The sweep prefers a k whose every segment recurs this well in resamples.", ge=0, le=1
    )
    min_segment_share: float = setting(
        0.03, "The sweep avoids a k whose smallest segment has less than this share.", ge=0, le=0.5
    )
    particles: int = setting(100, "The size of the swarm.", ge=1, le=1000)
    iterations: int = setting(100, "The most moves that the swarm makes.", ge=1, le=5000)
    patience: int = setting(20, "Stop after this many moves without gain. 0 never stops early.", ge=0)
    c1: float = setting(2.0, "The pull towards a particle's own best centres.", ge=0, le=4)
    c2: float = setting(2.0, "The pull towards the swarm's best centres.", ge=0, le=4)
    inertia: Literal["random", "falling"] = setting(
        "random", "Draw each particle's inertia afresh, or let it fall from highest to lowest."
    )
    inertia_min: float = setting(0.3, "The lowest inertia, before noise.", ge=0, le=1)
    inertia_max: float = setting(0.8, "The highest inertia, before noise.", ge=0, le=1)
    inertia_noise: float = setting(0.5, "The standard deviation added to random inertia.", ge=0, le=2)
    baseline_seeds: int = setting(20, "How many times the report runs each method.", ge=2, le=50)

    @model_validator(mode="after")
    def _inertia_in_order(self) -> Self:
        if self.inertia_min > self.inertia_max:
            raise ValueError("inertia_min must not be above inertia_max")
        return self
