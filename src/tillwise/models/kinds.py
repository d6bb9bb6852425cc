"""Finds the kinds of model: each package here with a `spec.SPEC` and a `recipe.RECIPE`."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tillwise.errors import InputError, suggest
from tillwise.models.spec import Spec

if TYPE_CHECKING:
    from tillwise.models.contract import Recipe


def kinds() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/spec.py"))


def spec_of(kind: str) -> Spec:
    if kind not in kinds():
        raise InputError(f"There is no kind of model called '{kind}'. {suggest(kind, kinds())}")
    return import_module(f"tillwise.models.{kind}.spec").SPEC


def recipe_of(kind: str) -> "Recipe[Any, Any, Any]":
    extra = spec_of(kind).extra
    try:
        return import_module(f"tillwise.models.{kind}.recipe").RECIPE
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise InputError(
            f"{kind} needs {error.name}. Install it from the Tillwise checkout: pip install '.[{extra}]'"
        ) from error
