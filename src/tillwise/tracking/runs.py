"""MLflow runs. Everything here can be repeated, because any step may be retried."""

import json
import tempfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import url2pathname

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from tillwise import workspace
from tillwise.errors import reading_stored
from tillwise.models.contract import Metrics
from tillwise.report.markdown import literal
from tillwise.tracking.database import artifact_location, client

PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
_LONGEST_TAG = 5000
_ALL = 50_000  # the most runs that MLflow lists at once
_MLFLOW_TYPES = {"number": "double", "flag": "double", "date": "datetime"}
Steps = Sequence[tuple[int, Metrics]]


@dataclass(frozen=True)
class Run:
    id: str
    experiment_id: str
    status: str
    artifact_uri: str
    tags: Mapping[str, str]

    @classmethod
    def of(cls, run: MlflowRun) -> Self:
        info = run.info
        return cls(info.run_id, info.experiment_id, info.status, info.artifact_uri, run.data.tags)

    @classmethod
    def get(cls, run_id: str) -> Self:
        return cls.of(client().get_run(run_id))

    @classmethod
    def create(cls, experiment: str, tags: Mapping[str, Any]) -> Self:
        # MLflow's table shows only the start of a name, and two runs may start in one second.
        name = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {uuid.uuid4().hex[:4]}"
        return cls.of(client().create_run(_experiment_id(experiment), tags=tag_values(tags), run_name=name))

    @property
    def url(self) -> str:
        return self._url("")

    @property
    def report_url(self) -> str:
        return self._url("/artifacts/report.html")

    @property
    def report_location(self) -> str:
        """The report's address: a file where there is one, since the UI may not be running."""
        return (
            f"{self.artifact_uri}/report.html" if self.artifact_uri.startswith("file:") else self.report_url
        )

    def _url(self, page: str) -> str:
        # Without the workflow type, the UI opens in a mode that hides the registry.
        path = f"experiments/{self.experiment_id}/runs/{self.id}{page}"
        return f"{workspace.mlflow_url()}/#/{path}?workflowType=machine_learning"

    def tag(self, tags: Mapping[str, Any]) -> None:
        client().log_batch(self.id, tags=[RunTag(*item) for item in tag_values(tags).items()])

    def rename(self, name: str) -> None:
        client().update_run(self.id, name=name)

    def log(self, params: Mapping[str, Any], metrics: Metrics, curve: Steps = ()) -> None:
        """Log parameters, metrics and a curve.

        A curve named like a final metric gets a prefix, or MLflow would show its last step instead.
        """
        now = int(time.time() * 1000)
        points = [Metric(name, value, now, 0) for name, value in metrics.items()]
        for step, values in curve:
            points += [Metric(f"curve_{n}" if n in metrics else n, v, now, step) for n, v in values.items()]
        client().log_batch(self.id, points, [Param(*item) for item in tag_values(params).items()])

    def log_dataset(self, table: str, digest: str, source: str, kinds: Mapping[str, str], rows: int) -> None:
        columns = [
            {"name": n, "type": _MLFLOW_TYPES.get(k, "string"), "required": True} for n, k in kinds.items()
        ]
        dataset = Dataset(
            table,
            digest,
            "local",
            json.dumps({"uri": source[:_LONGEST_TAG]}),
            json.dumps({"mlflow_colspec": columns}),
            json.dumps({"num_rows": rows}),
        )
        client().log_inputs(self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "input")])])

    def datasets(self) -> dict[str, tuple[str, int]]:
        """Give the source and the rows of each table that was logged."""
        return _datasets(client().get_run(self.id))

    def listing(self, folder: str) -> dict[str, int]:
        """Give the size of each artifact beneath `folder`."""
        # Not the client's `list_artifacts`, which looks the run up three times for each folder.
        repository = get_artifact_repository(self.artifact_uri, client().tracking_uri)
        sizes, folders = {}, [folder]
        while folders:
            for each in repository.list_artifacts(folders.pop()):
                if each.is_dir:
                    folders.append(each.path)
                else:
                    sizes[each.path] = each.file_size or 0
        return sizes

    def read_json(self, artifact: str) -> Any:
        with self.open(artifact) as path, reading_stored():
            return json.loads(path.read_bytes())

    @contextmanager
    def open(self, artifact: str) -> Iterator[Path]:
        """Give an artifact as a local file or folder, to be read only."""
        if not workspace.tracking_server():
            yield Path(url2pathname(urlsplit(self.artifact_uri).path), artifact)
            return
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(client().download_artifacts(self.id, artifact, scratch))

    def log_folder(self, folder: Path) -> None:
        client().log_artifacts(self.id, str(folder))

    def add_child(
        self,
        name: str,
        tags: Mapping[str, Any],
        params: Mapping[str, Any],
        metrics: Metrics,
        curve: Steps = (),
        span: tuple[float, float] | None = None,
    ) -> None:
        """Add a finished nested run. It replaces any earlier one of that name."""
        for earlier in _search([self.experiment_id], {PARENT: self.id, "mlflow.runName": name}):
            earlier.discard()
        start, end = (int(1000 * moment) for moment in span or (time.time(), time.time()))
        tags = tag_values({**tags, PARENT: self.id})
        child = Run.of(client().create_run(self.experiment_id, start, tags, name))
        child.log(params, metrics, curve)
        client().set_terminated(child.id, end_time=end)

    def children(self) -> list["Run"]:
        return _search([self.experiment_id], {PARENT: self.id})

    def discard(self) -> None:
        client().set_terminated(self.id, "KILLED")
        client().delete_run(self.id)

    def reopen(self, tags: Mapping[str, Any]) -> None:
        self.tag(tags)
        self._explain("")
        client().update_run(self.id, status="RUNNING")

    def close(self, status: str, error: str = "") -> None:
        self._explain(error)
        for child in _search([self.experiment_id], {PARENT: self.id}, running=True):
            child.discard()
        client().set_terminated(self.id, status)

    def _explain(self, error: str) -> None:
        """Replace the run's error. Unless the run has a description, the error is shown there too."""
        tags = dict(Run.get(self.id).tags)
        if earlier := tags.get("error"):
            client().delete_tag(self.id, "error")
            if tags.get(DESCRIPTION) == _description(earlier):
                client().delete_tag(self.id, DESCRIPTION)
                del tags[DESCRIPTION]
        if error:
            self.tag({"error": error, DESCRIPTION: tags.get(DESCRIPTION) or _description(error)})


def _description(error: str) -> str:
    return f"**This run failed.** {literal(error[:800])}"  # cut so that it fits a tag, entities and all


def find_runs(
    experiment: str | None, tags: Mapping[str, str], running: bool = False, most: int = _ALL
) -> list[Run]:
    """Find runs by their tags, newest first, in one experiment or in all."""
    found = [client().get_experiment_by_name(experiment)] if experiment else client().search_experiments()
    ids = [each.experiment_id for each in found if each]
    return _search(ids, tags, running, most) if ids else []


def training_sources() -> dict[str, list[str]]:
    """Give the sources of every version that learned from users' data, under words that name it."""
    names = {each.experiment_id: each.name for each in client().search_experiments()}
    wanted = "tags.role = 'model' AND tags.synthetic = 'false'"
    runs = client().search_runs(list(names), wanted, max_results=_ALL) if names else []
    return {
        f"version {run.data.tags['version']} of {names[run.info.experiment_id]}": [
            source for source, _ in _datasets(run).values()
        ]
        for run in runs
        if "version" in run.data.tags
    }


def _datasets(run: MlflowRun) -> dict[str, tuple[str, int]]:
    logged: list[Any] = [each.dataset for each in run.inputs.dataset_inputs] if run.inputs else []
    return {d.name: (json.loads(d.source)["uri"], json.loads(d.profile)["num_rows"]) for d in logged}


def _search(
    experiment_ids: list[str], tags: Mapping[str, str], running: bool = False, most: int = _ALL
) -> list[Run]:
    """Tag values must be ours, not users' text: MLflow's filters have no escapes."""
    terms = [f"tags.`{key}` = '{value}'" for key, value in tags.items()]
    terms += ["attributes.status = 'RUNNING'"] if running else []
    runs = client().search_runs(experiment_ids, " AND ".join(terms), max_results=most)
    return [Run.of(run) for run in runs]


def _experiment_id(name: str) -> str:
    if not (experiment := client().get_experiment_by_name(name)):
        try:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client().create_experiment(name, artifact_location(name), tags)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            experiment = client().get_experiment_by_name(name)
    assert experiment
    if experiment.lifecycle_stage == "deleted":  # MLflow never frees a deleted experiment's name
        client().restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def tag_values(values: Mapping[str, Any]) -> dict[str, str]:
    return {
        key: (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:_LONGEST_TAG]
        for key, value in values.items()
    }
