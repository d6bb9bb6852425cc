"""The settings that every model shares, and which groups of settings each job takes."""

from typing import Literal

from tillwise.data.options import ReadOptions
from tillwise.models.spec import Spec
from tillwise.settings import Options, setting

MAX_TRIALS = 10_000


class RunOptions(Options):
    promotion: Literal["approve", "auto", "never"] = setting(
        "approve", "How a version that passes the gate replaces the champion."
    )
    gate_tolerance: float = setting(
        0.02, "The share by which a version may trail a simple baseline, or the champion's settings.", ge=0
    )
    gate_max_drop: float = setting(
        0.3, "The share by which a test score may be worse than the champion's recorded one.", ge=0
    )
    sample_scale: float = setting(
        1.0, "The size of the sample shop, used when no table is given.", gt=0, le=200
    )


class MonitorOptions(Options):
    drift_shift: float = setting(
        0.25, "A column has drifted when its population stability index is above this.", gt=0
    )
    drift_share: float = setting(
        0.3, "A column has drifted when its share of unknown ids or blanks rises by more than this.", gt=0
    )
    drift_retrain: bool = setting(False, "Whether drift in the scoring DAG triggers the training DAG.")


def training_groups(spec: Spec) -> tuple[type[Options], ...]:
    return (spec.settings, RunOptions, ReadOptions)


def scoring_groups(spec: Spec) -> tuple[type[Options], ...]:
    return (spec.scoring_settings, MonitorOptions, ReadOptions)
