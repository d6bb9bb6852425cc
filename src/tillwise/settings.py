"""Settings are declared once: YAML checks, `--set`, the Airflow form and the sweep all derive from them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from tillwise.errors import InputError, suggest


@dataclass(frozen=True)
class Search:
    """Marks a setting as swept: `Annotated[float, Search(0.1, 0.9)]`. It must contain the default."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: tuple[Any, ...] = ()
    # The metric that this setting is tuned on, where that is not the model's primary one.
    objective: str | None = None

    def holds(self, value: Any) -> bool:
        return value in self.choices if self.choices else value is not None and self.low <= value <= self.high


def setting(default: Any, description: str, **limits: Any) -> Any:
    """Declare a field with its help text and pydantic limits, such as `ge=0`."""
    return Field(default, description=description, **limits)


Device = Annotated[
    Literal["auto", "cpu", "cuda"], Field(description="Where to train. auto takes a GPU if there is one.")
]


class Options(BaseModel):
    """A flat group of keys that users can set."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _split_lists(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        typed = [name for name in cls.model_fields if isinstance(given.get(name), str)]
        return given | {name: _items(given[name]) for name in typed if is_list(cls.model_fields[name])}


def is_list(field: FieldInfo) -> bool:
    """Tell whether a setting takes a list, and nothing else but None."""
    kind = field.annotation
    kinds = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    return all(get_origin(each) is list for each in kinds if each is not NoneType)


def _items(text: str) -> list[str]:
    """Split a list that was typed one to a line, or else with commas. So a line may hold a comma."""
    parts = text.splitlines() if "\n" in text.strip() else re.split("[,\N{FULLWIDTH COMMA}]", text)
    return [item for part in parts if (item := part.strip())]


class Settings(Options):
    """The base of every model's settings."""

    seed: int = setting(0, "The same seed and data give the same result on a CPU.", ge=0, lt=2**31)

    @property
    def resumes(self) -> bool:
        """Whether the run carries on from the champion, and so takes over its model settings."""
        return False

    def search_space(self) -> dict[str, Search]:
        """Return the settings that a sweep may tune. Override to drop those that other settings make idle."""
        return {
            name: mark
            for name, field in type(self).model_fields.items()
            for mark in field.metadata
            if isinstance(mark, Search)
        }


G = TypeVar("G", bound=Options)


def pick(group: type[G], given: Mapping[str, Any]) -> G:
    """Check the keys of `given` that belong to the group, and return them as that group."""
    try:
        return group(**{key: value for key, value in given.items() if key in group.model_fields})
    except ValidationError as error:
        raise InputError(explain(error, "Setting")) from None


def check_settings(given: Mapping[str, Any], groups: Sequence[type[Options]]) -> None:
    """Raise one error that lists every unknown key and bad value."""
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
