"""What every kind of model must do, whatever its maths."""

import json
import os
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import tillwise
from tests.services import free_ports
from tests.support import as_options, cli, quick, status
from tillwise import workspace
from tillwise.data.read import read_frame
from tillwise.data.sample.shop import Shop
from tillwise.errors import InputError
from tillwise.models.contract import Callbacks
from tillwise.models.kinds import dataset_class, kinds, spec_of, trainer_class
from tillwise.models.stored import StoredModel, difference, load_example, read_manifest
from tillwise.orchestration.deploy.api import answers, direct_session
from tillwise.orchestration.deploy.processes import Processes
from tillwise.pipeline.config.options import MonitorOptions, training_groups
from tillwise.pipeline.training.baselines import baselines_section
from tillwise.pipeline.training.bundle import Record
from tillwise.report.blocks import Grid
from tillwise.tracking.request_rows import nest

SCALE = 0.2
WITH_OUTCOME = [kind for kind in kinds() if spec_of(kind).outcome]


@dataclass
class Fitted:
    kind: str
    home: Path
    bundle: Path
    estimator: tillwise.Estimator  # fitted apart from the bundle
    in_memory: StoredModel  # what the estimator's trainer made, never loaded from files
    registered: str

    @property
    def tasks(self):
        return self.in_memory.spec.tasks

    def example(self, task):
        return load_example(self.bundle / "model", task)[0]

    def awkward(self, task):
        """The example, with ids that training never saw and with blanks wherever they are allowed."""
        tables = {name: rows.copy() for name, rows in self.example(task).items()}
        first = self.in_memory.reading(task, task.tables[0].name)["table"]
        rows = tables[first.name]
        for column in [column for column in first.columns if column.name in rows]:
            if column.kind == "id" and rows[column.name].notna().any():
                known = rows[column.name].dropna().iloc[-1]
                for frame in [frame for frame in tables.values() if column.name in frame]:
                    frame[column.name] = frame[column.name].replace(known, "never seen")
            if column.blanks:
                rows[column.name] = rows[column.name].mask(np.arange(len(rows)) == 1)
        return tables


def on_one_worker(kinds):
    return [pytest.param(kind, marks=pytest.mark.xdist_group(kind)) for kind in kinds]


@pytest.fixture(scope="module")
def fit_once(tmp_path_factory):
    """Fits a kind twice in all: by the command, and by its estimator."""

    @cache
    def fit(kind):
        folder = tmp_path_factory.mktemp(kind)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TILLWISE_HOME", str(folder / "home"))
            cli("fit", kind, *as_options(quick(kind) | {"sample_scale": SCALE}), "--out", folder / "bundle")
            registered = cli("register", folder / "bundle")
        estimator, model = fit_estimator(kind)
        in_memory = StoredModel(read_manifest(folder / "bundle" / "model"), model)
        return Fitted(kind, folder / "home", folder / "bundle", estimator, in_memory, registered)

    return fit


@pytest.fixture(scope="module", params=on_one_worker(kinds()))
def fitted(request, fit_once):
    return fit_once(request.param)


def fit_estimator(kind):
    """Give a fitted clone of the kind's estimator, and its model as the trainer made it."""
    estimator = clone(getattr(tillwise, kind.title().replace("_", ""))(**quick(kind)))
    random_state = torch.get_rng_state()
    with mock.patch.object(StoredModel, "save", autospec=True, side_effect=StoredModel.save) as save:
        estimator.fit(**dataset_class(kind).sample(Shop(scale=SCALE)))
    assert torch.get_rng_state().equal(random_state)
    return estimator, save.call_args.args[0].model


def sample_tables(kind):
    sample = dataset_class(kind).sample(Shop(scale=SCALE))
    return {t.name: read_frame(sample[t.name], "", t).frame for t in spec_of(kind).tables if t.name in sample}


def test_it_passes_the_gate_on_the_sample_shop(fitted):
    assert "Version 1 is the champion." in fitted.registered
    assert "Synthetic data" in (fitted.bundle / "report.html").read_text()


def test_baselines_share_the_objectives(fitted):
    scores = json.loads((fitted.bundle / "metrics.json").read_text())
    for objective in spec_of(fitted.kind).objectives:
        assert all(objective.metric in scores[name] for name in objective.simple_baselines)
        assert (
            objective.lead(
                scores["model"][objective.metric], scores[objective.trivial_baseline][objective.metric]
            )
            > 0
        )
    assert all(re.fullmatch(r"[a-z0-9_]+", name) for metrics in scores.values() for name in metrics)
    assert len(pd.read_parquet(fitted.bundle / "predictions.parquet"))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", WITH_OUTCOME)
def test_a_shuffled_outcome_earns_no_lead(kind, seed, tmp_path):
    spec, tables = spec_of(kind), sample_tables(kind)
    first = spec.tables[0].name
    rows = tables[first] = tables[first].drop(columns="returned_at", errors="ignore")  # the outcome again
    known = rows[spec.outcome].notna()
    rows.loc[known, spec.outcome] = np.random.default_rng(seed).permutation(rows.loc[known, spec.outcome])
    for name, frame in tables.items():
        frame.to_parquet(tmp_path / f"{name}.parquet")
    inputs = [word for name in tables for word in ("--input", f"{name}={tmp_path / name}.parquet")]
    printed = cli("run", kind, *inputs, "--trials", 0, *as_options(quick(kind)))
    assert "This version failed the gate." in printed
    assert "beats every baseline" not in printed
    assert status(kind)["champion"] is None


@pytest.mark.parametrize("kind", on_one_worker(WITH_OUTCOME))
def test_the_test_predicts_what_scoring_would_from_the_same_past(kind, fit_once):
    fitted, settings = fit_once(kind), spec_of(kind).settings(**quick(kind))
    trainer = trainer_class(kind)(dataset_class(kind).from_tables(sample_tables(kind), settings))
    held_out = StoredModel(fitted.in_memory.manifest, trainer.fit(settings, Callbacks()))
    predictions = pd.read_parquet(fitted.bundle / "predictions.parquet")
    rescore = import_module(f"tests.models.{kind}.contract").rescore
    tested, scored = rescore(sample_tables(kind), held_out, predictions)
    assert len(tested) >= 5
    assert difference(scored, tested, 1e-5) is None


def test_nothing_is_pickled(fitted):
    endings = {path.suffix for path in fitted.bundle.rglob("*") if path.is_file()}
    assert endings <= {".json", ".parquet", ".npz", ".html", ".xlsx"}


def test_the_same_seed_and_a_round_trip_change_no_answer(fitted):
    stored = StoredModel.load(fitted.bundle / "model")
    for task in fitted.tasks:
        tables = fitted.awkward(task)
        answer = stored.score(tables)
        assert len(answer)
        assert {column.name for column in task.outputs if not column.optional} <= set(answer)
        assert difference(answer, fitted.in_memory.score(tables), 1e-9) is None


def test_its_estimator_learns_what_the_command_does(fitted, tmp_path):
    kind, estimator, random_state = fitted.kind, fitted.estimator, torch.get_rng_state()
    estimator.save(tmp_path / "saved")
    ours, commands = tillwise.load(tmp_path / "saved"), tillwise.load(fitted.bundle)
    assert type(ours) is type(commands) is type(estimator)
    for task in fitted.tasks:
        tables = fitted.awkward(task)
        assert difference(ours.predict(**tables), expected := commands.predict(**tables), 1e-9) is None
        sent = pickle.loads(pickle.dumps(ours))  # as joblib sends it to a worker
        assert difference(sent.predict(**tables), expected, 1e-9) is None
    assert torch.get_rng_state().equal(random_state)
    cli("register", tmp_path / "saved")
    evaluated = json.loads((fitted.bundle / "metrics.json").read_text())["model"]
    assert status(kind)["details"]["1"]["metrics"].items() <= evaluated.items()


def test_chunks_change_no_answer(fitted):
    for task in fitted.tasks:
        tables = fitted.awkward(task)
        rows = len(tables[task.tables[0].name])
        whole, cut = (fitted.in_memory.score(tables, chunk_rows=size) for size in (rows, max(1, rows // 3)))
        assert difference(cut, whole, 1e-4) is None


def test_a_column_that_it_learned_from_may_be_blank_but_not_absent(fitted):
    for task in fitted.tasks:
        tables, first = fitted.example(task), task.tables[0].name
        for name in fitted.in_memory.model.needed_columns(first)[:1]:
            assert len(fitted.in_memory.score(tables | {first: tables[first].assign(**{name: None})}))
            with pytest.raises(InputError, match=f"Did you mean 'my {name}'"):
                fitted.in_memory.score(tables | {first: tables[first].rename(columns={name: f"my {name}"})})


def test_no_rows_give_no_rows(fitted):
    for task in fitted.tasks:
        tables, first = fitted.example(task), task.tables[0].name
        answer = fitted.in_memory.score(tables | {first: tables[first][:0]})
        assert answer.empty
        assert {column.name for column in task.outputs if not column.optional} <= set(answer)


def test_a_fresh_process_serves_the_same_answers_over_http(fitted, tmp_path, monkeypatch):
    (port,) = free_ports(1)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{fitted.home}/mlflow/mlflow.db")
    monkeypatch.setenv("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "false")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    serve = (
        f"mlflow models serve -m models:/{fitted.kind}@champion --env-manager local -h 127.0.0.1 -p {port}"
    )
    url = f"http://127.0.0.1:{port}"
    with Processes(tmp_path) as processes:
        processes.start("serve", serve.split(), os.environ)
        processes.wait_until(lambda: answers(f"{url}/ping"), "the model server", 240)

        def post(body):
            return direct_session().post(f"{url}/invocations", json=body, timeout=120)

        for task in fitted.tasks:
            tables = fitted.awkward(task)
            response = post({"dataframe_records": nest(task, tables), "params": {"task": task.name}})
            assert response.ok, response.text
            served = pd.DataFrame(json.loads(response.text, parse_constant=pytest.fail)["predictions"])
            expected = fitted.in_memory.score(tables)
            outputs = [column.name for column in task.outputs if column.name in expected]
            served = served[outputs].astype(expected.dtypes[outputs])
            assert difference(served, expected[outputs], 1e-5) is None

        card = (workspace.shipped("models") / fitted.kind / "README.md").read_text()
        documented = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", card, re.DOTALL)]
        requests = [body for body in documented if "dataframe_records" in body]
        assert requests
        for body in requests:
            response = post(body)
            assert response.ok and response.json()["predictions"], response.text
        refused = post(requests[0] | {"params": {"task": "nonsense"}})
        assert refused.status_code == 400 and "There is no task" in refused.text


@pytest.mark.parametrize("kind", kinds())
def test_settings_are_documented_and_their_defaults_are_searched(kind):
    spec = spec_of(kind)
    assert issubclass(spec.settings, spec.data_settings)
    names = [name for group in (*training_groups(spec), MonitorOptions) for name in group.model_fields]
    assert len(names) == len(set(names))
    card = (workspace.shipped("models") / kind / "README.md").read_text()
    assert {name for name in spec.settings.model_fields if f"`{name}`" not in card} <= {"seed"}
    defaults = spec.settings()
    for name, search in defaults.search_space().items():
        assert name not in spec.data_settings.model_fields
        assert search.holds(getattr(defaults, name))


@pytest.mark.parametrize("kind", kinds())
def test_it_has_the_common_files(kind):
    package = Path(tillwise.__file__).parent / "models" / kind
    common = {"spec", "settings", "dataset", "trainer", "model", "evaluation", "report"}
    assert common <= {path.stem for path in package.iterdir()}


def test_specs_import_nothing_heavy():
    code = (
        "from tillwise.models.kinds import *; import sys; [spec_of(k) for k in kinds()]; print(*sys.modules)"
    )
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert not {"numpy", "pandas", "torch"} & set(imported.split())


def test_the_report_leads_with_a_few_measures_in_plain_words(fitted):
    record, spec = Record.load(fitted.bundle), spec_of(fitted.kind)
    assert set(record.baselines) <= set(spec.baselines)
    grids = [block for block in baselines_section(record).blocks if isinstance(block, Grid)]
    for objective, grid in zip(spec.objectives, [grid for grid in grids if not grid.folded], strict=True):
        assert grid.header[1:] == [measure.words for measure in objective.measures]
        assert 3 <= len(objective.measures) <= 4 and "_" not in "".join(grid.header)
        assert not {spec.baselines[name] for name in record.ablations} & {row[0] for row in grid.rows}
    assert set(record.metrics) <= {row[0] for row in grids[-1].rows}
