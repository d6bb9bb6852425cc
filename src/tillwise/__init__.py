"""Retail models, trained, compared and registered on Airflow, Optuna and MLflow.

>>> model = tillwise.StoreForecast(horizon=4).fit(sales=sales, stores=stores)
>>> model.predict(sales=latest)
"""

# ruff: noqa: F403, F405
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tillwise.estimators import *

__all__ = [
    "EntityTagger",
    "Estimator",
    "InputError",
    "ListingSales",
    "ProductSegments",
    "Result",
    "ReturnRisk",
    "SlatePolicy",
    "StoreForecast",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import the estimators when first asked for, since the CLI and DAG parsing must not wait for pandas."""
    if name not in __all__:
        raise AttributeError(f"module 'tillwise' has no attribute '{name}'")
    return getattr(import_module("tillwise.estimators"), name)


def __dir__() -> list[str]:
    return __all__
