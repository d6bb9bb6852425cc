"""Reads and checks a draft's files as its run would. It loads whole tables and models."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tillwise.data.matching import match_columns
from tillwise.data.options import ReadOptions
from tillwise.data.parsing.cells import as_text
from tillwise.data.read import fetch_cells
from tillwise.data.schema import Table
from tillwise.data.sources import is_database
from tillwise.errors import InputError
from tillwise.models.stored import choose_task
from tillwise.pipeline import runner
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.folders import load_config
from tillwise.pipeline.config.options import scoring_groups, training_groups
from tillwise.pipeline.config.request import (
    Overrides,
    TrainRequest,
    parse_value,
    score_request,
    train_request,
)
from tillwise.pipeline.config.shop import MODELS, SHOP, has_shop, shop_requests
from tillwise.pipeline.review import Match, Preview, Review
from tillwise.pipeline.training.extract import extract_tables
from tillwise.pipeline.uploads import Draft
from tillwise.settings import Options, pick

FIRST_ROWS, LONGEST_CELL = 5, 80


def review(draft: Draft) -> Review:
    found = Review()
    try:
        (_review_training if draft.action == "train" else _review_scoring)(draft, found)
    except InputError as error:
        found.problems += str(error).splitlines()
    found.problems = list(dict.fromkeys(found.problems))
    return found


def _review_training(draft: Draft, found: Review) -> None:
    shop = draft.model == SHOP and has_shop()
    configs = [load_config(model) for model in (MODELS if shop else [draft.model])]
    for name, source in draft.sources.items():
        table = _widest([table for config in configs for table in config.spec.tables if table.name == name])
        chosen = configs[0].columns.get(name, {}) | draft.columns.get(name, {})
        _preview(found, source, table, chosen, {}, configs[0].settings | _settings(draft))
    overrides, trials = _overrides(draft, "trials", found)
    requests = shop_requests(overrides, trials) if shop else [train_request(draft.model, overrides, trials)]
    failures = {}
    for request in requests:
        found.values |= _typed(draft, request.overrides.settings, training_groups(request.spec))
        try:
            found.notes += [f"{request.spec.title}: " * shop + note for note in _check(request)]
        except InputError as error:
            failures[request.spec.title] = str(error)
    if len(failures) == len(requests):
        raise InputError("\n".join(failures.values()))
    found.warnings += [f"{title} will not be trained. {why}" for title, why in failures.items()]


def _check(request: TrainRequest) -> list[str]:
    """Run `check`. A table that config.yaml takes from a database is left for the run to fetch."""
    overrides = request.overrides
    if remote := [name for name, source in overrides.addresses.items() if is_database(source)]:
        files = {name: source for name, source in overrides.inputs.items() if name not in remote}
        with tempfile.TemporaryDirectory() as scratch:
            store = ArtifactStore(scratch)
            tables = extract_tables(replace(overrides, inputs=files), request.spec.tables, store, _silent)
        later, notes = {}, [f"{name} comes from a database, and is checked in the run." for name in remote]
    else:
        job, remarks = runner.check(request, _silent)
        tables, later, notes = job.tables, remarks.left_out, remarks.notes
    counts = []
    for name, table in tables.items():
        dropped = later.get(name, {})
        counts.append(f"{name}: {table.rows - sum(dropped.values()):,} of {table.rows_read:,} rows are used.")
        counts += [f"{name}: left out {n:,}: {why}." for why, n in (table.left_out | dropped).items() if n]
    return [*counts, *(note for table in tables.values() for note in table.notes), *notes]


def _review_scoring(draft: Draft, found: Review) -> None:
    from tillwise.pipeline.scoring.score import Scoring  # training's review needs no MLflow

    overrides, version = _overrides(draft, "version", found)
    # The settings are checked second, so that a mistake in one does not hide the columns.
    plain = score_request(draft.model, replace(overrides, settings={}), None, version)
    task, given = choose_task(plain.spec, draft.sources), plain.overrides
    with Scoring.open(plain) as scoring:
        for name, source in draft.sources.items():
            how = scoring.model.reading(task, name)
            chosen = given.columns.get(name, {})
            _preview(
                found, source, how["table"], chosen, how["remembered"], given.settings | overrides.settings
            )
        request = score_request(draft.model, overrides, None, version)
        found.values |= _typed(draft, request.overrides.settings, scoring_groups(request.spec))
        scoring.model.with_settings(request.overrides.settings)
        readings, notes = replace(scoring, request=request).read(task, draft.sources)
        found.warnings += scoring.version.caveats(task.name)
        found.notes += [f"{name}: {len(each.frame):,} rows are read." for name, each in readings.items()]
        found.notes += [f"Version {scoring.version.number} will score them.", *notes]


def _preview(
    found: Review,
    source: str,
    table: Table,
    chosen: Mapping[str, str],
    remembered: Mapping[str, str],
    settings: Mapping[str, Any],
) -> None:
    """Add a table's first rows and matches. If it cannot be read, the check that follows says why."""
    with suppress(InputError):
        _, raw = fetch_cells(source, table, chosen, remembered, pick(ReadOptions, settings))
        filled = [len(cells) - cells.null_count for cells in raw.columns]
        matching = match_columns(raw.headers, source, table, chosen, remembered, filled)
        # A header that was given and is not in the file is shown too, so that it can be taken back.
        headers = {**chosen} | {name: matching.header(name) for name in matching.positions}
        matches = [
            Match(name=c.name, help=c.help, optional=c.optional, header=headers.get(c.name) or None)
            for c in table.columns
            if not (c.attribute and c.optional)
        ]
        columns = [as_text(cells[:FIRST_ROWS]).to_pylist() for cells in raw.columns]
        rows = [list(map(_shorten, row)) for row in zip(*columns, strict=True)]
        found.previews.append(
            Preview(table=table.name, rows=len(raw), headers=raw.headers, first_rows=rows, matches=matches)
        )


def _shorten(cell: str | None) -> str:
    return (cell or "").removesuffix(".000000")[:LONGEST_CELL]  # as Arrow ends a time in whole seconds


def _widest(tables: Sequence[Table]) -> Table:
    """Join the columns that several models read from one table. The first to declare one describes it."""
    first = {column.name: column for table in reversed(tables) for column in table.columns}
    names = dict.fromkeys(column.name for table in tables for column in table.columns)
    return replace(tables[0], columns=tuple(first[name] for name in names))


def _settings(draft: Draft) -> dict[str, Any]:
    return {key: parse_value(key, text) for key, text in draft.settings.items()}


def _overrides(draft: Draft, count: str, found: Review) -> tuple[Overrides, int | None]:
    """Give the draft's overrides, and apart from them `count`: a whole number that is no model's setting."""
    settings = _settings(draft)
    if settings.pop(count, None) is not None:
        if not (text := draft.settings[count]).isdecimal() or len(text) > 9:
            raise InputError(f"Setting {count}: give a whole number.")
        found.values[count] = int(text)
    return Overrides(draft.sources, draft.columns, settings), found.values.get(count)


def _typed(draft: Draft, settings: Mapping[str, Any], groups: Iterable[type[Options]]) -> dict[str, Any]:
    values = {k: v for group in groups for k, v in pick(group, settings).model_dump(mode="json").items()}
    return {
        key: text if values[key] is None else values[key]
        for key, text in draft.settings.items()
        if key in values
    }


def _silent(label: str, done: int, total: int) -> None:
    """Nobody watches a review's progress."""
