"""What a user asks for: config.yaml, overridden by the command line, the Airflow form or Python."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from tillwise.data.schema import Columns, Table, with_made
from tillwise.data.sources import Source, absolute, has_password, redact
from tillwise.errors import InputError, suggest
from tillwise.models.kinds import spec_of
from tillwise.models.spec import Spec
from tillwise.pipeline.config.folders import Config, load_config
from tillwise.pipeline.config.options import MAX_TRIALS, MonitorOptions, scoring_groups, training_groups
from tillwise.settings import check_settings


@dataclass(frozen=True)
class Overrides:
    """Sources, columns and settings. Sources may hold passwords, so this is never stored or logged."""

    inputs: Mapping[str, Source] = field(default_factory=dict, repr=False)
    columns: Columns = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def addresses(self) -> dict[str, str]:
        """The sources that are not frames in memory."""
        return {table: source for table, source in self.inputs.items() if isinstance(source, str)}

    def over(self, base: "Overrides") -> "Overrides":
        """Lay these over `base`. Their relative paths start from the working folder."""
        inputs = {t: absolute(s, Path.cwd()) if isinstance(s, str) else s for t, s in self.inputs.items()}
        return Overrides(
            {**base.inputs, **inputs},
            {t: base.columns.get(t, {}) | self.columns.get(t, {}) for t in base.columns | self.columns},
            base.settings | self.settings,
        )

    def check_names(self, tables: Iterable[Table]) -> None:
        """Refuse a source or a mapping for a table that is not among `tables`."""
        known = {table.name: table for table in tables}
        for name in (*self.inputs, *self.columns):
            if name not in known:
                raise InputError(f"There is no table '{name}'. {suggest(name, known)}")

    def check_source(self) -> None:
        """Refuse columns that come with no table at all, or the sample shop would stand in for it."""
        if not self.inputs and (table := next((name for name, each in self.columns.items() if each), None)):
            raise InputError(
                f"Columns of {table} are named, but no table is given. "
                f"Give its source, as in --input {table}=FILE."
            )

    def check_tables(self, tables: Sequence[Table]) -> None:
        """Refuse unknown table names, and a set of tables that lacks a needed one."""
        self.check_names(tables)
        self.check_source()
        given = with_made(tables, self.inputs)
        missing = [table.name for table in tables if not table.optional and table.name not in given]
        if self.inputs and missing:
            raise InputError(
                f"Give a source for {' and '.join(missing)} too, as in --input {missing[0]}=FILE. "
                "The sample shop is used only when no table at all is given."
            )


@dataclass(frozen=True)
class Request:
    model: str
    kind: str
    overrides: Overrides

    @property
    def spec(self) -> Spec:
        return spec_of(self.kind)


@dataclass(frozen=True)
class TrainRequest(Request):
    trials: int


@dataclass(frozen=True)
class ScoreRequest(Request):
    out: str | None = field(repr=False)
    version: int | None
    unattended: bool = False  # as from a DAG, whose user cannot see what is at `out`


def train_request(
    model: str, overrides: Overrides, trials: int | None = None, sample: bool = False
) -> TrainRequest:
    """Merge and check a request to train. With `sample`, config.yaml gives only the kind."""
    config = load_config(model)
    if sample:
        config = Config(kind=config.kind)
    configured = {
        key: value for key, value in config.settings.items() if key not in MonitorOptions.model_fields
    }
    # A table and the one that may stand in for it replace each other.
    pairs = [{table.name, table.in_place_of} for table in config.spec.tables if table.in_place_of]
    replaced = {name for pair in pairs if pair & overrides.inputs.keys() for name in pair}
    inputs = {name: source for name, source in config.inputs.items() if name not in replaced}
    merged = overrides.over(_configured(inputs, config.columns, configured, overrides))
    check_settings(merged.settings, training_groups(config.spec))
    merged.check_tables(config.spec.tables)
    trials = next(count for count in (trials, config.trials, config.spec.trials) if count is not None)
    if not 0 <= trials <= MAX_TRIALS:
        raise InputError(f"The number of trials must be from 0 to {MAX_TRIALS:,}, not {trials:,}.")
    return TrainRequest(model, config.kind, merged, trials)


def score_request(model: str, overrides: Overrides, out: str | None, version: int | None) -> ScoreRequest:
    config = load_config(model)
    check_settings(overrides.settings, scoring_groups(config.spec))
    # The tables choose the task, so those given replace the configured ones rather than join them.
    inputs = {} if overrides.inputs else config.score.inputs
    merged = overrides.over(_configured(inputs, config.score.columns, config.settings, overrides))
    merged.check_names(table for task in config.spec.tasks for table in task.tables)
    merged.check_source()
    out = absolute(out, Path.cwd()) if out else config.score.out
    return ScoreRequest(model, config.kind, merged, out, version)


def _configured(
    inputs: dict[str, str], columns: Columns, settings: dict[str, Any], given: Overrides
) -> Overrides:
    """Give config.yaml's part of a request. Its columns wait for a table, and do not bar the sample shop."""
    return Overrides(inputs, columns if inputs or given.inputs else {}, settings)


def parse_overrides(
    inputs: Iterable[str] = (), columns: Iterable[str] = (), settings: Iterable[str] = ()
) -> Overrides:
    """Parse `TABLE=SOURCE`, `TABLE.NAME=THEIR_NAME` and `KEY=VALUE`."""
    mapping: Columns = {}
    for key, header in _pairs(columns, "TABLE.NAME=THEIR_NAME", blanks=True).items():
        table, dot, name = key.partition(".")
        if not dot:
            raise InputError(f"Write the column '{key}={header}' as TABLE.{key}={header}.")
        mapping.setdefault(table, {})[name] = header
    values = {key: parse_value(key, text) for key, text in _pairs(settings, "KEY=VALUE").items()}
    return Overrides(_pairs(inputs, "TABLE=SOURCE"), mapping, values)


def parse_value(key: str, text: str) -> Any:
    """Parse a list or mapping as YAML. Anything else stays text, for the setting's own type to read."""
    if text != "null" and not text.startswith(("[", "{")):
        return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        raise InputError(f"Setting {key}: write a list as [a, b] and a mapping as {{a: b}}.") from None


def _pairs(items: Iterable[str], form: str, blanks: bool = False) -> dict[str, str]:
    pairs = {}
    for item in items:
        key, equals, value = (part.strip() for part in item.partition("="))
        if not key or not (equals if blanks else value) or "://" in key or has_password(key):
            start, url, _ = item.partition("://")  # the rest may hold a password
            raise InputError(f"Write '{redact(start)}{url and '://…'}' as {form}.")
        if key in pairs:
            raise InputError(f"'{key}' is given twice. Give it once.")
        pairs[key] = value
    return pairs
