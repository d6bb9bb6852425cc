"""Finds the kinds of model: packages here with `spec.SPEC`, `recipe.RECIPE` and `predictor.PREDICTOR`."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tillwise.errors import InputError, suggest
from tillwise.models.spec import Spec

if TYPE_CHECKING:
    from tillwise.models.contract import Predictor, Recipe


def kinds() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/spec.py"))


def spec_of(kind: str) -> Spec:
    if kind not in kinds():
        raise InputError(f"There is no kind of model called '{kind}'. {suggest(kind, kinds())}")
    return import_module(f"tillwise.models.{kind}.spec").SPEC


def recipe_of(kind: str) -> "Recipe[Any, Any, Any]":
    return _module(kind, "recipe").RECIPE


def predictor_of(kind: str) -> type["Predictor"]:
    """Apart from the recipe, so that scoring does not wait for what only training and reports import."""
    return _module(kind, "predictor").PREDICTOR


def _module(kind: str, name: str) -> ModuleType:
    extra = spec_of(kind).extra
    try:
        return import_module(f"tillwise.models.{kind}.{name}")
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise InputError(
            f"{kind} needs {error.name}. Install it from the Tillwise checkout: pip install '.[{extra}]'"
        ) from error
