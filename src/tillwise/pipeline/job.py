"""One training run as its steps see it. A step needs only the job's URI, on whichever worker it runs."""

from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from tillwise.models.contract import Callbacks, Dataset, Model, Trainer
from tillwise.models.kinds import spec_of, trainer_class
from tillwise.models.spec import Spec
from tillwise.models.stored import StoredModel, load_dataset
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.options import RunOptions
from tillwise.pipeline.config.request import TrainRequest
from tillwise.pipeline.training.extract import Extracted
from tillwise.progress import Progress
from tillwise.provenance import code_version, digest
from tillwise.settings import Settings, pick

if TYPE_CHECKING:
    from tillwise.tracking.runs import Run


class Job(BaseModel):
    model: str
    kind: str
    given: dict[str, Any]  # the settings that the user set, which are never swept
    trials: int
    tables: dict[str, Extracted]
    synthetic: bool
    code_version: str
    store_uri: str
    run_id: str | None = None  # in MLflow; `fit` has none
    champion: int | None = None  # as the run started, so that every step sees the same one
    parent: int | None = None  # the version that a resumed run starts from: see `Lineage.tip`
    inherited: dict[str, Any] = {}  # the champion's settings, in a run that resumes from it
    alerts: list[str] = []
    evidence: str | None = None  # the table of `Spec.objectives_with` by which it is judged
    _unregistered_champion: Model | None = None  # never stored

    @classmethod
    def of(cls, request: TrainRequest, tables: dict[str, Extracted], store: ArtifactStore) -> Self:
        return cls(
            model=request.model,
            kind=request.kind,
            given=request.overrides.settings,
            trials=request.trials,
            tables=tables,
            synthetic=not request.overrides.inputs,
            code_version=code_version(),
            store_uri=store.uri,
            evidence=next((name for name in request.spec.objectives_with if name in tables), None),
        )

    @classmethod
    def load(cls, uri: str) -> Self:
        root, _, run_id = uri.rpartition("/jobs/")
        with ArtifactStore(root).open(f"jobs/{run_id}/job") as folder:
            job = cls.model_validate_json((folder / "job.json").read_bytes())
        return job.model_copy(update={"store_uri": root})  # the workspace may have moved

    def save(self) -> None:
        text = self.model_dump_json()
        self.store.make(self.entry("job"), lambda folder: (folder / "job.json").write_bytes(text.encode()))

    @property
    def uri(self) -> str:
        return f"{self.store_uri}/jobs/{self.run_id}"

    def entry(self, step: str) -> str:
        return f"jobs/{self.run_id or 'untracked'}/{step}"

    @property
    def starts_from(self) -> int | None:
        """The version that `Callbacks.champion` gives, which is the champion unless the run resumes."""
        return self.parent or self.champion

    @property
    def store(self) -> ArtifactStore:
        return ArtifactStore(self.store_uri)

    @property
    def spec(self) -> Spec:
        """The kind's spec, with the objectives of this run."""
        spec = spec_of(self.kind)
        return replace(spec, objectives=spec.objectives_with[self.evidence]) if self.evidence else spec

    @cached_property
    def dataset(self) -> Dataset:
        with self.store.open(self.features_entry) as folder:
            return load_dataset(self.kind, folder)

    @cached_property
    def trainer(self) -> Trainer[Any, Any, Any]:
        return trainer_class(self.kind)(self.dataset)

    @property
    def options(self) -> RunOptions:
        return pick(RunOptions, self.given)

    def settings(self, tuned: dict[str, Any] | None = None) -> Settings:
        return pick(self.spec.settings, self.inherited | (tuned or {}) | self.given)

    def portable(self, stored: dict[str, Any]) -> Settings:
        """Check stored settings for use here. Those from a GPU host may be registered on any machine."""
        return pick(
            self.spec.settings, stored | ({"device": "auto"} if stored.get("device") == "cuda" else {})
        )

    @property
    def data_settings(self) -> Settings:
        return pick(self.spec.data_settings, self.given)

    @property
    def fingerprint(self) -> str:
        return digest({name: table.fingerprint for name, table in self.tables.items()})

    @property
    def features_entry(self) -> str:
        key = digest(self.kind, self.fingerprint, self.data_settings.model_dump(), self.code_version)
        return f"features/{key}"

    @property
    def key(self) -> str:
        """A digest that is the same for two runs that would do the same work."""
        return digest(self.model, self.features_entry, self.given, self.trials, self.synthetic)

    @cached_property
    def run(self) -> "Run":
        from tillwise.tracking.runs import Run

        assert self.run_id
        return Run.get(self.run_id)

    def following(self, champion: Model | None) -> Self:
        """Give an untracked job a champion, for the steps of this process."""
        job = self.model_copy()
        job._unregistered_champion = champion
        return job

    def callbacks(self, progress: Progress) -> Callbacks:
        @cache
        def champion() -> Model | None:
            if self.starts_from is None:
                return self._unregistered_champion
            from tillwise.tracking.registry import Registry

            with Registry(self.model).files(self.starts_from) as folder:
                return StoredModel.load(folder).model

        return Callbacks(progress=progress, champion=champion)
