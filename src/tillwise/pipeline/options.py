"""The settings that every model shares, and the check of all that a user sets."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from pydantic import ValidationError

from tillwise.errors import InputError, suggest
from tillwise.settings import Options, setting

MAX_TRIALS = 10_000


class RunOptions(Options):
    promotion: Literal["approve", "auto", "never"] = setting(
        "approve", "How a version that passes the gate replaces the champion."
    )
    gate_tolerance: float = setting(
        0.02, "The share by which a version may trail the champion's settings on the same split.", ge=0
    )
    gate_max_drop: float = setting(
        0.3, "The share by which a test score may be worse than the champion's recorded one.", ge=0
    )
    sample_scale: float = setting(
        1.0, "The size of the sample shop, used when no table is given.", gt=0, le=200
    )


class WatchOptions(Options):
    drift_shift: float = setting(
        0.25, "A column has drifted when its population stability index is above this.", gt=0
    )
    drift_share: float = setting(
        0.3, "A column has drifted when its share of unknown ids or blanks rises by more than this.", gt=0
    )
    drift_retrain: bool = setting(False, "Whether drift in the scoring DAG triggers the training DAG.")


G = TypeVar("G", bound=Options)


def pick(group: type[G], given: Mapping[str, Any]) -> G:
    """The group's own keys from `given`, checked."""
    try:
        return group(**{key: value for key, value in given.items() if key in group.model_fields})
    except ValidationError as error:
        raise InputError(explain(error, "Setting")) from None


def check_settings(given: Mapping[str, Any], groups: Sequence[type[Options]]) -> None:
    known = [name for group in groups for name in group.model_fields]
    problems = [
        f"There is no setting '{key}'. {suggest(str(key), known)}" for key in given if key not in known
    ]
    for group in groups:
        try:
            pick(group, given)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))


def explain(error: ValidationError, subject: str) -> str:
    lines = []
    for problem in error.errors():
        cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
        place = ".".join(map(str, problem["loc"]))
        lines.append(f"{subject} {place}: {cause}." if place else f"{cause}.")
    return "\n".join(lines)
