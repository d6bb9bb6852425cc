"""A model's versions, aliases and history in the MLflow registry."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from tillwise import workspace
from tillwise.errors import DamagedError, InputError, suggest
from tillwise.models.contract import Metrics
from tillwise.models.stored import check_readable
from tillwise.provenance import digest
from tillwise.tracking.database import client
from tillwise.tracking.runs import Run, tag_values

CHAMPION, CHALLENGER = "champion", "challenger"
_HISTORY, _METRIC, _TASK = "history.", "metric.", "gate.failed."
_FILES = "model/data/model"  # among a run's artifacts


@dataclass(frozen=True)
class Event:
    action: str  # promote, override, rollback, move, reject or stale
    version: int
    who: str
    when: str
    why: str


@dataclass(frozen=True)
class Version:
    number: int
    run_id: str
    created: float  # seconds since the epoch
    synthetic: bool
    passed: bool
    reasons: str
    judged_against: int | None
    metrics: Metrics  # the objectives, on its test rows
    held: str  # why it may not replace the champion unattended, if so
    failed_tasks: dict[str, str]  # those that failed the gate by themselves, with the reasons
    listing: str  # a digest of its files' names and sizes; empty for a version of the first release

    @classmethod
    def of(cls, version: ModelVersion) -> Self:
        tags = version.tags
        return cls(
            number=int(version.version),
            run_id=version.run_id or "",
            created=version.creation_timestamp / 1000,
            synthetic=tags.get("synthetic") == "true",
            passed=tags.get("gate") == "passed",
            reasons=tags.get("gate.reasons", ""),
            judged_against=json.loads(tags.get("gate.champion", "null")),
            metrics={name: float(value) for name, value in _under(_METRIC, tags).items()},
            held=tags.get("gate.held", ""),
            failed_tasks=_under(_TASK, tags),
            listing=tags.get("files", ""),
        )

    def caveats(self, task: str) -> list[str]:
        """Say that it failed the gate for `task`, if it did."""
        if not self.passed:
            return [f"Version {self.number} failed the gate. {self.reasons}"]
        if task in self.failed_tasks:
            return [f"Version {self.number} failed the gate for {task}. {self.failed_tasks[task]}"]
        return []


def _under(prefix: str, tags: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): text for key, text in tags.items() if key.startswith(prefix)}


@dataclass(frozen=True)
class Registry:
    model: str

    def _registered(self) -> RegisteredModel | None:
        try:
            return client().get_registered_model(self.model)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def _search(self, *terms: str) -> list[Version]:
        found = client().search_model_versions(" AND ".join([f"name = '{self.model}'", *terms]))
        return sorted(map(Version.of, found), key=lambda version: version.number)

    def versions(self) -> list[Version]:
        return self._search()

    def version_of_run(self, run_id: str) -> Version | None:
        return next(iter(self._search(f"run_id = '{run_id}'")), None)

    def version(self, number: int) -> Version:
        versions = {version.number: version for version in self.versions()}
        if number not in versions:
            known = f"Its versions are {', '.join(map(str, versions))}." if versions else "Train it first."
            raise InputError(f"{self.model} has no version {number}. {known}")
        return versions[number]

    def find(self, name: str) -> Version:
        """Find a version by its alias or its number."""
        if name.isdecimal():
            return self.version(int(name))
        if version := self.aliased(name):
            return version
        if self._registered() is None:
            known = [model.name for model in client().search_registered_models()]
            raise InputError(f"No model called '{self.model}' is registered. {suggest(self.model, known)}")
        raise InputError(f"{self.model} has no {name}. {suggest(name, [*self.aliases(), 'a number'])}")

    def aliases(self) -> dict[str, int]:
        registered = self._registered()
        return {alias: int(number) for alias, number in registered.aliases.items()} if registered else {}

    def aliased(self, alias: str) -> Version | None:
        number = self.aliases().get(alias)
        return None if number is None else Version.of(client().get_model_version(self.model, str(number)))

    def champion(self) -> Version | None:
        return self.aliased(CHAMPION)

    def champion_number(self) -> int | None:
        return self.aliases().get(CHAMPION)

    def set_alias(self, alias: str, number: int) -> None:
        client().set_registered_model_alias(self.model, alias, str(number))

    def drop_alias(self, alias: str, number: int) -> None:
        if self.aliases().get(alias) == number:
            client().delete_registered_model_alias(self.model, alias)

    def create_version(
        self,
        run: Run,
        synthetic: bool,
        passed: bool,
        reasons: str,
        judged_against: int | None,
        metrics: Metrics,
        held: str = "",
        failed_tasks: Mapping[str, str] | None = None,
    ) -> Version:
        if self._registered() is None:
            client().create_registered_model(self.model)
        tags: dict[str, Any] = {
            "synthetic": synthetic,
            "gate": "passed" if passed else "failed",
            "gate.reasons": reasons,
            "gate.champion": judged_against,
            "files": digest(sorted(run.listing(_FILES).items())),
        }
        tags |= {_METRIC + name: value for name, value in metrics.items()}
        tags |= {_TASK + task: why for task, why in (failed_tasks or {}).items()}
        tags |= {"gate.held": held} if held else {}
        source = f"{run.artifact_uri}/model"
        return Version.of(client().create_model_version(self.model, source, run.id, tag_values(tags)))

    def events(self) -> list[Event]:
        return [Event(**json.loads(text)) for _, text in sorted(self._history().items())]

    def _history(self) -> dict[int, str]:
        tags = registered.tags if (registered := self._registered()) else {}
        return {int(place): text for place, text in _under(_HISTORY, tags).items() if place.isdecimal()}

    def write_events(self, events: list[Event]) -> None:
        """Append those not yet recorded. Each is also shown on the version that it concerns."""
        if self._registered() is None:  # the model was deleted in MLflow, and its history with it
            return
        recorded, numbers = self._history(), {version.number for version in self.versions()}
        for place, event in enumerate(events[len(recorded) :], max(recorded, default=0) + 1):
            text = json.dumps(asdict(event) | {"why": event.why[:1000]}, ensure_ascii=False)
            client().set_registered_model_tag(self.model, f"{_HISTORY}{place:05d}", text)
            if event.version in numbers:
                summary = f"{event.when} by {event.who}: {event.why[:1000]}"
                client().set_model_version_tag(self.model, str(event.version), event.action, summary)

    @contextmanager
    def files(self, number: int) -> Iterator[Path]:
        """Give the version's stored model as a local folder, to be read only."""
        version = self.version(number)
        with self._naming_damage(number):
            _check_listing(version)
            with Run.get(version.run_id).open(_FILES) as folder:
                yield folder

    def damage(self, version: Version, download: bool = True) -> str:
        """Say what is wrong with a version's files, if anything. A server's may be judged by size alone."""
        if workspace.tracking_server() and not download:
            return self.listed_damage(version)
        try:
            with self.files(version.number) as folder:
                check_readable(folder)
        except DamagedError as error:
            return str(error)
        return ""

    def listed_damage(self, version: Version) -> str:
        """Say what the names and sizes of a version's files show to be wrong. No file is opened."""
        try:
            with self._naming_damage(version.number):
                _check_listing(version)
        except DamagedError as error:
            return str(error)
        return ""

    @contextmanager
    def _naming_damage(self, number: int) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            raise DamagedError(
                f"Version {number} of {self.model} is damaged ({error}). "
                "Roll back, train again, or restore a backup."
            ) from None


def _check_listing(version: Version) -> None:
    sizes = Run.get(version.run_id).listing(_FILES)
    if not sizes or version.listing not in ("", digest(sorted(sizes.items()))):
        raise DamagedError("files are missing, or have changed size")
