"""A request to train three models from one export, shared out among them."""

from tillwise.data.schema import Table
from tillwise.errors import InputError
from tillwise.pipeline.config.folders import load_config, model_names
from tillwise.pipeline.config.options import training_groups
from tillwise.pipeline.config.request import Overrides, TrainRequest, train_request
from tillwise.settings import check_settings

SHOP, MODELS = "shop", ("return_risk", "store_forecast", "product_segments")
QUESTION = "What will come back, what will sell, and which products behave alike?"


def has_shop() -> bool:
    """Tell whether the three are here, and no model folder has taken the name."""
    names = model_names()
    return SHOP not in names and set(MODELS) <= set(names)


def tables_of(model: str) -> list[Table]:
    """List the tables that a model takes beside the order lines."""
    tables = load_config(model).spec.tables
    return [table for table in tables if all(other.in_place_of != table.name for other in tables)]


def shop_requests(overrides: Overrides, trials: int | None) -> list[TrainRequest]:
    """Give each model the tables and the settings that it knows."""
    if overrides.inputs and "orders" not in overrides.inputs:
        raise InputError("Give the order lines too, as in --input orders=FILE.")
    groups = {model: training_groups(load_config(model).spec) for model in MODELS}
    overrides.check_names(table for model in MODELS for table in tables_of(model))
    check_settings(
        overrides.settings, list(dict.fromkeys(group for each in groups.values() for group in each))
    )
    requests = []
    for model in MODELS:
        tables = {table.name for table in tables_of(model)}
        known = {name for group in groups[model] for name in group.model_fields}
        own = Overrides(
            {name: source for name, source in overrides.inputs.items() if name in tables},
            {name: headers for name, headers in overrides.columns.items() if name in tables},
            {name: value for name, value in overrides.settings.items() if name in known},
        )
        requests.append(train_request(model, own, trials))
    return requests
