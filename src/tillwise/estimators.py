"""The Python API: an estimator for each kind of model, which runs the CLI's steps on frames and paths."""

import copy
import html
import logging
import os
import re
import shutil
import tempfile
import textwrap
import types
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import Parameter, Signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from tillwise.data.frames import Remarks
from tillwise.data.options import ReadOptions
from tillwise.data.schema import Columns
from tillwise.data.sources import Source, scheme
from tillwise.data.write import write_bytes
from tillwise.errors import InputError
from tillwise.files import Files, write_files
from tillwise.models.contract import Metrics
from tillwise.models.kinds import spec_of
from tillwise.models.own_headers import with_own_headers
from tillwise.models.scoring import Scorer
from tillwise.models.stored import MANIFEST, StoredModel, choose_task, frames_of, load_remarks, read_manifest
from tillwise.pipeline import runner
from tillwise.pipeline.config.options import training_groups
from tillwise.pipeline.config.request import Overrides, TrainRequest
from tillwise.pipeline.training.bundle import Record, draft_bundle, load_job, opening, read_bundle
from tillwise.pipeline.training.report import SYNTHETIC
from tillwise.progress import ProgressLines
from tillwise.settings import check_settings, pick

if TYPE_CHECKING:
    from tillwise.tracking.registry import Version

log = logging.getLogger("tillwise")
Folder = str | os.PathLike[str]
Rows: TypeAlias = pd.DataFrame | str | os.PathLike[str]
Champion: TypeAlias = "Estimator | Folder | None"
_COLUMNS = TypeAdapter(Columns, config={"coerce_numbers_to_str": True})
_REGISTERED = re.compile(r"(?P<model>\w[\w-]*)@(?P<version>\w+)", re.ASCII)


class Estimator:
    """The base of the estimators. For a plugin's kind, write `class Mine(Estimator, kind="mine")`."""

    kind: ClassVar[str]
    _defaults: ClassVar[dict[str, Any]]
    _classes: ClassVar[dict[str, type["Estimator"]]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """Derive the keywords and their help from the kind's settings."""
        if kind is None:
            return
        spec, keyword = spec_of(kind), partial(Parameter, kind=Parameter.KEYWORD_ONLY)
        fields = {name: info for group in training_groups(spec) for name, info in group.model_fields.items()}
        cls.kind, cls._defaults = kind, {name: info.default for name, info in fields.items()}
        cls._classes.setdefault(kind, cls)
        params = [keyword(name, default=f.default, annotation=f.annotation) for name, f in fields.items()]
        params.append(keyword("columns", default=None, annotation=Columns | None))
        cls.__signature__ = Signature(params)  # type: ignore[attr-defined]
        tables = [f"{table.name}{' (optional)' * table.optional}: {table.help}" for table in spec.tables]
        settings = [f"{name}={info.default!r}: {info.description}" for name, info in fields.items()]
        cls.__doc__ = cls.__doc__ or spec.question
        cls.__doc__ += _listing("Tables", tables) + _listing("Settings", settings)

    def __init__(self, *, columns: Columns | None = None, **settings: Any) -> None:
        self.columns = columns
        self._files: Files = {}  # its bundle, once fitted
        self._stored: StoredModel | None = None
        self._version: Version | None = None  # in the registry, if it was loaded from there
        self.notes: list[str] = []  # how the tables of `fit` were used
        self.set_params(**copy.deepcopy(self._defaults) | settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give every setting, and `columns`, as scikit-learn's `clone` expects."""
        return {name: getattr(self, name) for name in (*self._defaults, "columns")}

    def set_params(self, **settings: Any) -> Self:
        """Change settings for the next `fit` or `evaluate`. Those that need no retrain hold at once."""
        merged = {name: getattr(self, name, None) for name in self._defaults} | settings
        merged.pop("columns", None)
        check_settings(merged, training_groups(spec_of(self.kind)))
        vars(self).update(settings)
        return self

    def fit(
        self, *, columns: Columns | None = None, champion: Champion = None, **tables: Rows | None
    ) -> Self:
        """Learn from all rows of the tables, each a DataFrame, a path or any other source.

        `columns` maps our names to your headers, as in `{"sales": {"units": "Qty"}}`. With no table at all,
        it learns from the made-up sample shop. `champion` is a fitted estimator, or what `load` takes, to
        follow as a run follows the registered champion.
        """
        with tempfile.TemporaryDirectory() as folder:
            self._train(self._request(tables, columns), champion, Path(folder), evaluated=False)
            return self._hold(Path(folder))

    def evaluate(
        self, *, columns: Columns | None = None, champion: Champion = None, **tables: Rows | None
    ) -> "Result":
        """Test these settings on held-out rows, beside the baselines. It takes what `fit` takes.

        The estimator is left as it is. The result's `model` has been refitted on all rows.
        """
        with tempfile.TemporaryDirectory() as folder:
            self._train(self._request(tables, columns), champion, bundle := Path(folder), evaluated=True)
            record = Record.load(bundle)
            return Result(
                record.headline,
                record.metrics,
                record.baselines,
                pd.read_parquet(bundle / "predictions.parquet"),
                Report((bundle / "report.html").read_text(encoding="utf-8")),
                type(self)(**self.get_params())._hold(bundle),
            )

    def predict(self, *, columns: Columns | None = None, **tables: Any) -> pd.DataFrame:
        """Score the tables, whose names choose the task. Headers are mapped as they were in training.

        Settings that need no retrain, such as `service_level` or `date_order`, may be given too. An answer
        with a row for each row of a DataFrame keeps its index.
        """
        stored = self._fitted()
        names = [*stored.spec.scoring_settings.model_fields, *ReadOptions.model_fields]
        settings = {name: tables.pop(name, getattr(self, name)) for name in names}
        overrides, stored = self._overrides(tables, columns, settings), stored.with_settings(settings)
        overrides.check_names(table for task in stored.spec.tasks for table in task.tables)
        task = choose_task(stored.spec, overrides.inputs)
        options = pick(ReadOptions, overrides.settings)
        readings = stored.read(task, overrides.inputs, overrides.columns, options)
        for remark in (remark for each in readings.values() for remark in each.remarks):
            log.info("%s", remark)
        notes = self._version.caveats(task.name) if self._version else []
        answer = Scorer(stored.model, task).score(frames_of(readings), ProgressLines(log.info), notes)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        answer = with_own_headers(answer, task, readings[task.tables[0].name].columns)
        rows = overrides.inputs.get(task.tables[0].name)
        if not isinstance(rows, pd.DataFrame) or not task.row_for_row:
            return answer
        indexed = [name for name in rows.index.names if name not in rows]  # would otherwise stand twice
        return answer.drop(columns=indexed, errors="ignore").set_axis(rows.index)

    def save(self, folder: Folder) -> None:
        """Write a bundle, for `tillwise.load` and `tillwise register`. It holds the training rows."""
        self._fitted()  # or else say so
        if scheme(os.fspath(folder)):
            raise InputError("save writes to a local folder. Give its path, not a URL.")
        with draft_bundle(Path(folder).expanduser()) as draft:
            write_files(self._files, draft)

    def __getstate__(self) -> dict[str, Any]:
        """Send a worker the bundle's files, and not what was built from them."""
        return vars(self) | {"_stored": None}

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in self.get_params().items() if repr(v) != repr(self._defaults.get(k)))
        return f"{type(self).__name__}({', '.join(shown)})"

    def _changed(self) -> dict[str, Any]:
        """Check the settings, and give those that differ from their defaults, as JSON values."""
        changed: dict[str, Any] = {}
        for group in training_groups(spec_of(self.kind)):
            usual, ours = (each.model_dump(mode="json") for each in (group(), pick(group, self.get_params())))
            changed |= {name: value for name, value in ours.items() if value != usual[name]}
        return changed

    def _overrides(
        self, tables: Mapping[str, Any], columns: Columns | None, settings: dict[str, Any]
    ) -> Overrides:
        if misplaced := [name for name in tables if name in self._defaults]:
            raise InputError(f"Give a setting to the estimator: {type(self).__name__}({misplaced[0]}=...).")
        inputs = {name: _source(name, table) for name, table in tables.items() if table is not None}
        if tables and not inputs:
            raise InputError(f"{' and '.join(tables)} is None. Give a DataFrame, a path or another source.")
        return Overrides(inputs, _checked(columns), settings).over(Overrides(settings=self._changed()))

    def _request(self, tables: Mapping[str, Any], columns: Columns | None) -> TrainRequest:
        overrides = self._overrides(tables, columns, {}).over(Overrides(columns=_checked(self.columns)))
        overrides.check_tables(spec_of(self.kind).tables)
        return TrainRequest(self.kind, self.kind, overrides, trials=0)

    def _train(self, request: TrainRequest, champion: Champion, out: Path, evaluated: bool) -> None:
        earlier = load(champion) if isinstance(champion, str | os.PathLike) else champion
        if earlier is not None and not (isinstance(earlier, Estimator) and earlier.kind == self.kind):
            raise InputError(f"champion is a {type(earlier).__name__}. Give a fitted {type(self).__name__}.")
        runner.fit(
            request, out, ProgressLines(log.info), evaluated, earlier._fitted().model if earlier else None
        )

    def _hold(self, bundle: Path) -> Self:
        """Take the bundle into memory, so that the estimator outlives its folder."""
        self._files, self._stored = read_bundle(bundle), StoredModel.load(bundle / "model")
        self._version = None
        self.notes = [SYNTHETIC] * self._stored.manifest.synthetic
        if (bundle / "features").exists():
            for name, table in load_job(bundle).tables.items():
                self.notes += Remarks(table.notes, {name: table.left_out}).sentences()
            self.notes += load_remarks(bundle / "features").sentences()
        self.notes += self._stored.model.training_notes
        return self

    def _fitted(self) -> StoredModel:
        if not self._files:
            raise InputError(f"This {type(self).__name__} has learned nothing yet. Call fit first.")
        self._stored = self._stored or StoredModel.from_files(self._files, "model")
        return self._stored


def _listing(title: str, entries: list[str]) -> str:
    wrapped = "\n".join(textwrap.fill(entry, 96, subsequent_indent="    ") for entry in entries)
    return f"\n\n{title}:\n{textwrap.indent(wrapped, '    ')}"


def _source(name: str, table: Any) -> Source:
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise InputError(f"{name} is a {type(table).__name__}. Give a pandas DataFrame, a path or a source.")
    return table if isinstance(table, pd.DataFrame) else os.fspath(table)


def _checked(columns: Columns | None) -> Columns:
    try:
        return _COLUMNS.validate_python(columns or {})
    except ValidationError:
        raise InputError('Give columns by table, as in columns={"sales": {"units": "Qty"}}.') from None


class ReturnRisk(Estimator, kind="return_risk"):
    """Predicts which order lines will come back, and which products each customer will return."""


class ListingSales(Estimator, kind="listing_sales"):
    """Predicts how much a listing will sell. To learn row by row, see `OnlineRBF`."""


class ProductSegments(Estimator, kind="product_segments"):
    """Groups products that behave alike, and says what sets each group apart."""


class StoreForecast(Estimator, kind="store_forecast"):
    """Forecasts how much each store will sell of each product."""


class SlatePolicy(Estimator, kind="slate_policy"):
    """Chooses the slate of products that earns most over a consumer's whole visit."""


class EntityTagger(Estimator, kind="entity_tagger"):
    """Finds the brands, products and other entities that a text names. It needs the extra `tagger`."""


class Report(str):
    """A report's HTML, which a notebook shows as a page."""

    def save(self, file: Folder) -> None:
        write_bytes(self.encode(), os.fspath(file))

    def __repr__(self) -> str:
        return f"<Report of {len(self):,} characters of HTML>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width: 100%; height: 50em; border: 0; background: white"
        page = self.replace("<head>", '<head><base href="about:srcdoc">', 1)  # or its links open the notebook
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


@dataclass(frozen=True, eq=False)
class Result:
    """What `evaluate` found on the test rows."""

    headline: str
    metrics: Metrics
    baselines: dict[str, Metrics]  # by name, on the same rows
    predictions: pd.DataFrame = field(repr=False)
    report: Report = field(repr=False)
    model: Estimator  # refitted on all rows

    def save(self, folder: Folder) -> None:
        """Write the bundle that `tillwise fit` would, for `tillwise.load` and `tillwise register`."""
        self.model.save(folder)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def load(place: Folder) -> Estimator:
    """Open a saved folder, or a registered version by alias or number, as in `store_forecast@champion`."""
    folder = Path(place).expanduser()
    if (folder / "model" / MANIFEST).exists():
        return _open(folder)
    if not (named := _REGISTERED.fullmatch(os.fspath(place))):
        raise InputError(f"{place} is no saved model. Give a folder that `save` wrote, or MODEL@champion.")
    from tillwise.tracking.registry import Registry  # only this needs MLflow

    registry = Registry(named["model"])
    version = registry.find(named["version"])
    if version.synthetic:
        warnings.warn(f"{place} learned from the made-up sample shop, and not from your data.", stacklevel=2)
    with registry.files(version.number) as files, tempfile.TemporaryDirectory() as bundle:
        shutil.copytree(files, Path(bundle, "model"))
        estimator = _open(Path(bundle))
    estimator._version = version
    return estimator


def _open(bundle: Path) -> Estimator:
    with opening(bundle):
        manifest = read_manifest(bundle / "model")
        kind = Estimator._classes.get(manifest.kind) or types.new_class(
            manifest.kind.title().replace("_", ""), (Estimator,), {"kind": manifest.kind}
        )
        given = load_job(bundle).given if (bundle / "features").exists() else {}
        return kind(**given | manifest.settings)._hold(bundle)
