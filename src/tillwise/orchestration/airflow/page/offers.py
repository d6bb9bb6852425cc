"""What the page offers to start, with the tables and the settings of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow.sdk import Param
from fastapi import HTTPException

from tillwise.data.ledger.schema import LedgerSettings
from tillwise.data.options import ReadOptions
from tillwise.data.schema import Table
from tillwise.orchestration.airflow import form
from tillwise.pipeline.config.folders import Config, load_config, model_names
from tillwise.pipeline.config.options import RunOptions
from tillwise.pipeline.config.shop import MODELS, QUESTION, SHOP, has_shop, tables_of
from tillwise.pipeline.uploads import Action
from tillwise.settings import Options

SHOP_TITLE = "Your whole shop"
# Any other setting of free text might name a folder on the server, as `encoder` does, so it is not offered.
_SAFE_TEXT = {"country", "encoding", "leave_out_zero", "method", "sheet", "stockout_column"}


@dataclass(frozen=True)
class Setting:
    name: str
    help: str  # Markdown
    choices: list[str]

    @classmethod
    def of(cls, name: str, param: Param) -> "Setting":
        choices = param.schema.get("enum") or param.schema.get("examples") or []
        return cls(name, param.schema["description_md"], [str(each) for each in choices if each is not None])


@dataclass(frozen=True)
class Offer:
    model: str
    action: Action
    title: str
    question: str
    main_tables: list[Table]
    further_tables: list[Table]
    sections: dict[str, list[Setting]]
    ways: list[str]  # the sets of main tables that will do, if there is more than one such table

    @property
    def dag_id(self) -> str:
        return f"{self.model}_{self.action}"

    @property
    def tables(self) -> list[Table]:
        return self.main_tables + self.further_tables

    @property
    def setting_names(self) -> list[str]:
        return [setting.name for section in self.sections.values() for setting in section]


def title_of(model: str, config: Config) -> str:
    return config.spec.title + f" ({model})" * (model != config.kind)


def offer(model: str, action: str) -> Offer:
    if (model, action) == (SHOP, "train") and has_shop():
        return _shop()
    if model not in model_names() or action not in ("train", "score"):
        raise HTTPException(404, "There is no such model.")
    return (_training if action == "train" else _scoring)(model, load_config(model))


def _training(model: str, config: Config) -> Offer:
    spec = config.spec
    sections = {
        "Settings for training": _run_settings(config.settings) + _settings(spec.settings, config.settings),
        "Reading the file": _settings(ReadOptions, config.settings),
    }
    main, further = _split(spec.tables)
    ways = _ways([spec.tables]) if main[1:] else []
    return Offer(model, "train", title_of(model, config), spec.question, main, further, sections, ways)


def _scoring(model: str, config: Config) -> Offer:
    spec = config.spec
    version = Setting("version", "Empty means the champion.", [])
    sections = {
        "Settings for scoring": [*_settings(spec.scoring_settings, config.settings, trained=True), version],
        "Reading the file": _settings(ReadOptions, config.settings),
    }
    main, further = _split([table for task in spec.tasks for table in task.tables])
    ways = _ways([task.tables for task in spec.tasks]) if main[1:] else []
    return Offer(model, "score", title_of(model, config), spec.question, main, further, sections, ways)


def _shop() -> Offer:
    tables = {table.name: table for model in reversed(MODELS) for table in tables_of(model)}
    sections = {"Settings for training": _run_settings({}) + _settings(LedgerSettings, {})}
    for model in MODELS:
        config, shown = load_config(model), {each.name for part in sections.values() for each in part}
        own = [each for each in _settings(config.spec.settings, config.settings) if each.name not in shown]
        sections[config.spec.title] = own
    sections["Reading the file"] = _settings(ReadOptions, {})
    return Offer(
        SHOP, "train", SHOP_TITLE, QUESTION, [tables.pop("orders")], list(tables.values()), sections, []
    )


def _split(tables: Sequence[Table]) -> tuple[list[Table], list[Table]]:
    """Part the tables that a job can rest on from those that only add to it."""
    main = {table.name: table for table in tables if not table.optional or table.in_place_of}
    further = {table.name: table for table in tables if table.name not in main}
    return list(main.values()), list(further.values())


def _ways(jobs: Sequence[Sequence[Table]]) -> list[str]:
    ways = []
    for tables in jobs:
        needed = [table.name for table in tables if not table.optional]
        stand_ins = [table for table in tables if table.in_place_of]
        ways += [needed, *([t.name if name == t.in_place_of else name for name in needed] for t in stand_ins)]
    return [" with ".join(way) for way in ways]


def _run_settings(configured: Mapping[str, Any]) -> list[Setting]:
    trials = Setting(
        "trials", "How many settings to try; 0 is quickest. Empty means the model's own number.", []
    )
    return [trials, *(each for each in _settings(RunOptions, configured) if each.name == "promotion")]


def _settings(group: type[Options], configured: Mapping[str, Any], trained: bool = False) -> list[Setting]:
    return [
        Setting.of(name, param)
        for name, param in form.setting_fields(group, "", configured, trained).items()
        if name in _SAFE_TEXT or group.model_fields[name].annotation not in (str, str | None)
    ]
