"""Scores a large Parquet table on Spark, with the answers that local scoring gives.

The driver holds the model, the task's further tables, the partial aggregates and a sample to monitor.
The executors read, score and write everything else, unless the model combines the answers, as for totals.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from tillwise.data.frames import Remarks
from tillwise.data.schema import standing_in
from tillwise.errors import InputError
from tillwise.files import Files, read_files
from tillwise.models.own_headers import with_own_headers
from tillwise.models.scoring import CHUNK_ROWS, Scorer, with_aggregates
from tillwise.models.spec import Task
from tillwise.models.stored import StoredModel, choose_task, frames_of
from tillwise.pipeline.config.request import ScoreRequest
from tillwise.pipeline.scoring.score import Scored, Scoring, stamp
from tillwise.pipeline.scoring.spark import output
from tillwise.pipeline.scoring.spark.output import Part
from tillwise.pipeline.scoring.spark.pieces import Layout, lay_out
from tillwise.pipeline.scoring.spark.reading import PieceReader
from tillwise.pipeline.scoring.spark.session import spark_context
from tillwise.progress import Progress
from tillwise.tracking.permissions import refusal_explained

if TYPE_CHECKING:
    from pyspark import RDD, Broadcast, SparkContext

MONITORED_ROWS = 250_000
Numbered = Iterator[tuple[int, pd.DataFrame]]


@dataclass(frozen=True)
class _Chunks:
    """The large table, typed, with at most one frame in each partition."""

    frames: "RDD[pd.DataFrame]"
    layout: Layout
    shuffled: bool
    unique: list[str]
    notes: list[str]
    headers: dict[str, str]  # our name -> the user's


@dataclass
class _Shipped:
    """A model that travels as its stored files, and is loaded once in each Python process."""

    files: Files
    task: Task
    settings: dict[str, Any]

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(StoredModel.from_files(self.files).with_settings(self.settings).model, self.task)


def score_on_spark(
    request: ScoreRequest, owner: str, progress: Progress, master: str, chunk_rows: int = CHUNK_ROWS
) -> Scored:
    sources, out = request.overrides.addresses, request.out
    if not (sources and out):
        raise InputError("Spark needs a table and a place, as in --input TABLE=big.parquet --out x.parquet.")
    task = choose_task(request.spec, sources)
    output.check_folder(out, sources.values())
    if ledger := standing_in(task.tables, sources):
        raise InputError(
            f"Spark scores {ledger.in_place_of}, not {ledger.name}. Give that, or leave out --engine."
        )
    large = sources.pop(task.tables[0].name)
    with Scoring.open(request) as scoring:
        with refusal_explained(f"{request.model}_score"):  # first, so that no cluster works in vain
            run = scoring.open_run(task, owner, engine="spark")
        readings, notes = scoring.read(task, sources)
        others = frames_of(readings)
        with output.draft_of(out) as draft:
            progress("Starting Spark", 0, 1)
            with spark_context(master) as spark:
                progress("Reading", 0, 1)
                chunks = _read(spark, scoring, task, large, chunk_rows)
                settings = dict(scoring.model.scoring_settings)
                model = spark.broadcast(_Shipped(read_files(scoring.folder), task, settings))
                aggregates, sample = _first_pass(chunks, model, spark.broadcast(others), large)
                progress("Scoring", 0, 1)
                shared = with_aggregates(others, aggregates)
                notes += scoring.model.model.notes(task.name, shared)
                answers = _score(chunks, task, model, spark.broadcast(shared))
                if combine := scoring.model.model.combiner(task.name, shared):
                    stacked, remarks = pd.concat(answers.collect(), ignore_index=True), Remarks()
                    answers = spark.parallelize([combine(stacked, remarks)], 1)
                    notes += remarks.sentences()
                parts = _write(spark, answers, scoring.version.number, draft, task, chunks.headers)
            whole = chunks.layout.rows <= MONITORED_ROWS
            answer = _collect(parts) if whole and request.spec.outcome else None
            output.publish_parts(parts, draft, out)

        progress("Comparing with the training data", 0, 1)
        findings = scoring.monitor(run, task, {task.tables[0].name: sample, **others}, answer)
    if not whole:
        notes.append(f"Drift is measured on a sample of {len(sample):,} rows, and live accuracy is left out.")
    return scoring.close_run(run, sum(part.rows for part in parts), out, [*chunks.notes, *notes], findings)


def _read(spark: "SparkContext", scoring: Scoring, task: Task, source: str, chunk_rows: int) -> _Chunks:
    table, layout = task.tables[0], lay_out(source, chunk_rows, spark.defaultParallelism)
    pieces = spark.parallelize(layout.pieces, len(layout.pieces))
    reader, reading = PieceReader(
        source=source,
        columns=scoring.request.overrides.columns.get(table.name, {}),
        options=scoring.read_options,
        **scoring.model.reading(task, table.name),
    ).settled(layout, lambda ask: pieces.map(ask).collect())
    frames = pieces.flatMap(reader.read)
    present = {column.name for column in reader.table.columns if not column.optional} | reader.kinds.keys()
    unique = list(table.unique) if present >= set(table.unique) else []
    if key := [name for name in task.key if name in present] or unique:
        buckets = math.ceil(layout.rows / layout.piece_rows)
        frames = _regroup(frames, partial(by_key, key=key, buckets=buckets), buckets)
    elif task.key:
        frames = _regroup(frames, lambda rows: [(0, rows)], 1)
    return _Chunks(frames, layout, bool(key or task.key), unique, reading.remarks, reading.columns)


def _regroup(frames: "RDD[pd.DataFrame]", split: Callable[..., Any], buckets: int) -> "RDD[pd.DataFrame]":
    """Shuffle whole frames into buckets, so that no row is ever handled by itself."""
    return frames.flatMap(split).partitionBy(buckets, int).mapPartitions(joined)


def _first_pass(
    chunks: _Chunks, model: "Broadcast[_Shipped]", others: "Broadcast[Any]", source: str
) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    """Collect the model's partial aggregates, and a sample of the rows to monitor."""
    share, unique = min(1.0, MONITORED_ROWS / chunks.layout.rows), chunks.unique

    def look(rows: pd.DataFrame) -> tuple[list[pd.DataFrame], pd.DataFrame]:
        if unique:
            check_unique(rows, unique, source)
        scorer = model.value.scorer
        sampled = rows.sample(frac=share, random_state=rows.index[0] % 2**32)
        return scorer.aggregate(scorer.cut(rows), others.value), sampled

    looks = chunks.frames.map(look).collect()
    sample = pd.concat([sample for _, sample in looks]).sort_index().reset_index(drop=True)
    return [aggregate for found, _ in looks for aggregate in found], sample


def _score(
    chunks: _Chunks, task: Task, model: "Broadcast[_Shipped]", others: "Broadcast[Any]"
) -> "RDD[pd.DataFrame]":
    def predict(rows: pd.DataFrame) -> pd.DataFrame:
        scorer = model.value.scorer
        return scorer.predict(scorer.cut(rows), others.value)

    answers = chunks.frames.map(predict)
    if task.row_for_row and chunks.shuffled:
        back = partial(by_position, bucket_rows=chunks.layout.piece_rows)
        return _regroup(answers, back, answers.getNumPartitions())
    return answers


def _write(
    spark: "SparkContext",
    answers: "RDD[pd.DataFrame]",
    version: int,
    draft: str,
    task: Task,
    headers: dict[str, str],
) -> list[Part]:
    whole = answers.map(lambda rows: with_own_headers(stamp(rows, version), task, headers, case_blind=True))
    written = whole.mapPartitionsWithIndex(
        lambda number, frames: [output.write_part(draft, number, rows) for rows in frames]
    ).collect()
    parts = [part for part in written if part.rows] or written[:1]
    schema = output.common_schema(parts)
    if odd := [part for part in parts if not part.schema.equals(schema, check_metadata=True)]:
        spark.parallelize(odd, len(odd)).map(partial(output.retype, schema=schema)).collect()
    return parts


def _collect(parts: list[Part]) -> pd.DataFrame:
    return pa.concat_tables([part.read() for part in parts]).to_pandas()


def by_key(rows: pd.DataFrame, key: list[str], buckets: int) -> Numbered:
    """Split by pandas' hash of the key, which unlike Python's is the same in every process."""
    return _split(rows, pd.util.hash_pandas_object(rows[key], index=False) % buckets)


def by_position(rows: pd.DataFrame, bucket_rows: int) -> Numbered:
    return _split(rows, rows.index // bucket_rows)


def _split(rows: pd.DataFrame, bucket: pd.Series | pd.Index) -> Numbered:
    return ((int(number), part) for number, part in rows.groupby(bucket.to_numpy()))


def joined(parts: Iterable[tuple[int, pd.DataFrame]]) -> list[pd.DataFrame]:
    """Join one bucket's rows, if it has any, in the table's order."""
    frames = [rows for _, rows in parts]
    return [pd.concat(frames).sort_index()] if frames else []


def check_unique(rows: pd.DataFrame, columns: list[str], source: str) -> None:
    """Refuse repeats that lay in different pieces, where the reader could not see them."""
    ids = rows[columns].dropna()
    if (repeated := ids.duplicated()).any():
        shared = ", ".join(f"{name} '{value}'" for name, value in ids[repeated].iloc[0].items())
        raise InputError(
            f"{source}, row {repeated.idxmax() + 1}: {shared} is already in an earlier row. "
            "Keep one row for each, or add them up."
        )
