"""The trigger form, derived from tables and settings, and the way back from a run's conf.

Every field starts empty. A value that the user gives is never swept, so a default must not look like one.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from airflow.sdk import Connection, Context, Param
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from tillwise.data.schema import Table
from tillwise.data.sources import connection_id, has_password, redact
from tillwise.errors import InputError, suggest
from tillwise.pipeline.config.options import MAX_TRIALS
from tillwise.pipeline.config.request import Overrides, parse_overrides, parse_value
from tillwise.report.markdown import literal
from tillwise.settings import Options, Search, is_list

INPUT = "input_"
DATA_SECTION = "Run Parameters"  # the only section that Airflow shows open
_LIMITS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}


def field(title: str, help_text: str, kinds: Sequence[str], section: str, **schema: Any) -> Param:
    return Param(
        None, type=["null", *kinds], title=title, description_md=literal(help_text), section=section, **schema
    )


def switch(title: str, help_text: str, section: str) -> Param:
    """Make a list of true and false, because Airflow's own switch cannot be left empty."""
    return field(title, help_text, ["string", "boolean"], section, examples=["true", "false"])


def trials_field(empty: str) -> Param:
    help_text = f"How many settings to try, from 0 to {MAX_TRIALS:,}; 0 skips the sweep. {empty}"
    return field("trials", help_text, ["integer"], DATA_SECTION, minimum=0)


def data_fields(tables: Iterable[Table], configured: Mapping[str, str]) -> dict[str, Param]:
    fields = {}
    for table in tables:
        columns = ", ".join(column.name + "?" * column.optional for column in table.columns)
        help_text = f"{table.help} Columns: {columns}{', and any others' * table.attributes}."
        if table.name in configured:
            help_text += f" Empty means {redact(configured[table.name])}."
        title = f"{table.name} (optional)" if table.optional else table.name
        fields[INPUT + table.name] = field(title, help_text, ["string"], DATA_SECTION)
    help_text = "Where your headers differ, one to a line: TABLE.NAME=YOUR HEADER."
    return fields | {
        "columns": field("columns", help_text, ["array"], DATA_SECTION, items={"type": "string"})
    }


def setting_fields(
    group: type[Options], section: str, configured: Mapping[str, Any], trained: bool = False
) -> dict[str, Param]:
    """Make a field for each setting. With `trained`, an empty one keeps the value that the version has."""
    fields = group.model_fields.items()
    return {name: _setting(name, info, section, configured, trained) for name, info in fields}


def _setting(name: str, info: FieldInfo, section: str, configured: Mapping[str, Any], trained: bool) -> Param:
    schema = TypeAdapter(info.rebuild_annotation()).json_schema()
    (first, *others) = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    description = info.description or ""
    if empty := _empty_means(name, info, configured, trained):
        description = re.sub(r" Empty means .*?\.(?= |$)", "", description)  # its own would contradict that
    entry = "One to a line, or with commas between." * is_list(info)
    help_text = " ".join([description, entry, _range(first.get("items", first)), empty])
    # Limits are left to the setting's own check, whose message is better than the form's.
    if not others and first.get("type") == "boolean":
        return switch(name, help_text, section)
    if not others and "enum" in first:
        choices = {"enum": [*first["enum"], None], "values_display": {"null": "(empty)"}}
        return field(name, help_text, [first["type"]], section, **choices)
    if not others and first.get("type") in ("integer", "number"):
        return field(name, help_text, [first["type"]], section)
    lines = {"format": "multiline"} if is_list(info) else {}
    return field(name, help_text, ["string", "number", "array", "object"], section, **lines)


def _empty_means(name: str, info: FieldInfo, configured: Mapping[str, Any], trained: bool) -> str:
    if name in configured:
        return f"Empty means {configured[name]}, from config.yaml."
    if trained:
        return "Empty means as in training."
    for search in (mark for mark in info.metadata if isinstance(mark, Search)):
        span = ", ".join(map(str, search.choices)) or f"{search.low} to {search.high}"
        return f"Empty means swept over {span}, starting from {info.default}."
    return "" if info.default in (None, (), [], {}) else f"Empty means {info.default}."


def _range(schema: Mapping[str, Any]) -> str:
    limits = [f"{words} {schema[key]:,.12g}" for key, words in _LIMITS.items() if key in schema]
    return f"{' and '.join(limits).capitalize()}." if limits else ""


def read_form(context: Context, own_keys: Iterable[str] = ()) -> tuple[Overrides, dict[str, Any]]:
    """Return what the user gave, and apart from it the values of `own_keys`."""
    known = list(context["dag"].params)
    conf = context["dag_run"].conf or {}
    # Airflow accepts any key, so a mistyped one would silently run with the default.
    if unknown := [key for key in conf if key not in known]:
        raise InputError("\n".join(f"There is no key '{key}'. {suggest(key, known)}" for key in unknown))
    values = {key: value for key, value in conf.items() if value not in (None, "")}
    own = {key: values.pop(key, None) for key in own_keys}
    inputs = {
        key.removeprefix(INPUT): values.pop(key).strip() for key in list(values) if key.startswith(INPUT)
    }
    columns = parse_overrides(
        columns=[line for line in map(str, values.pop("columns", [])) if line.strip()]
    ).columns
    settings = {key: parse_value(key, v) if isinstance(v, str) else v for key, v in values.items()}
    return Overrides(inputs, columns, settings), own


def open_connections(sources: Iterable[str]) -> None:
    """Hand Airflow's connections to the reader, and keep passwords out of the task's log."""
    for source in sources:
        if has_password(source):
            mask_secret(source)
        if name := connection_id(source):
            try:
                os.environ[f"AIRFLOW_CONN_{name.upper()}"] = Connection.get(name).get_uri()
            except AirflowNotFoundException:
                raise InputError(
                    f"Airflow has no connection '{name}'. Add it under Admin, Connections."
                ) from None
