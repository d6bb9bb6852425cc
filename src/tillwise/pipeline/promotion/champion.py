"""Sets a new version beside the champion: their scores where those are comparable, and their data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from tillwise.data.state import State
from tillwise.errors import InputError
from tillwise.models.contract import Check, Metrics, Scores
from tillwise.models.noise import margin
from tillwise.models.spec import Objective
from tillwise.models.stored import StoredModel
from tillwise.pipeline.job import Job
from tillwise.pipeline.promotion.exports import Export, changes
from tillwise.pipeline.promotion.gaps import Gap
from tillwise.pipeline.training.baselines import CHAMPION_SETTINGS
from tillwise.pipeline.training.bundle import Record, Verdict
from tillwise.pipeline.training.trials import finite
from tillwise.progress import Progress
from tillwise.report.blocks import Grid
from tillwise.settings import pick
from tillwise.tracking.registry import Registry, Version
from tillwise.tracking.runs import Run

SETTINGS, RECORD = "champion's settings", "champion's record"  # the checks' names


@dataclass(frozen=True)
class Contestant:
    """What the gate knows of a version."""

    name: str
    stored: StoredModel
    scores: dict[str, Metrics]  # of "model" and its baselines, when it was tested
    exports: dict[str, Export]
    fingerprint: str  # of its data

    @classmethod
    def of_record(cls, record: Record, stored: StoredModel, folder: Path) -> Self:
        tables = {name: (table.source, table.rows) for name, table in record.job.tables.items()}
        return cls("this version", stored, record.scores, _exports(tables, folder), record.job.fingerprint)

    @classmethod
    def of_version(cls, model: str, version: Version) -> Self:
        run = Run.get(version.run_id)
        with Registry(model).files(version.number) as folder:
            stored, exports = StoredModel.load(folder), _exports(run.datasets(), folder)
        scores = run.read_json("metrics.json")
        return cls(f"version {version.number}", stored, scores, exports, run.tags["data_fingerprint"])

    def setting(self, name: str) -> object:
        return getattr(pick(self.stored.spec.settings, self.stored.settings), name)

    def columns(self) -> dict[str, list[str]]:
        """List the attributes that it learned from, by table."""
        return {table: self.stored.model.learned_columns(table) for table in self.exports}


def _exports(tables: dict[str, tuple[str, int]], folder: Path) -> dict[str, Export]:
    profile = State.load(folder / "profile")
    return {name: Export(name, source, rows, profile) for name, (source, rows) in tables.items()}


@dataclass(frozen=True)
class Contest:
    job: Job
    record: Record  # with the champion's settings among its baselines, if they could be fitted
    ours: Contestant
    champion: Contestant
    refusal: str = ""  # why they could not

    @classmethod
    def run(
        cls, job: Job, record: Record, ours: Contestant, champion: Contestant, progress: Progress
    ) -> Self:
        """Test the champion's settings on this split. Its weights may have seen the test rows."""
        used = record.training.settings
        keep = {*job.spec.data_settings.model_fields, "device"}
        theirs = champion.stored.settings | {k: v for k, v in used.items() if k in keep}
        try:
            if pick(job.spec.settings, theirs) == pick(job.spec.settings, used):
                scores = Scores(record.metrics, record.replicates.get("model", {}))
            else:
                settings, callbacks = job.portable(theirs), job.callbacks(progress)
                scores = job.trainer.test(settings, job.trainer.fit(settings, callbacks), callbacks)
        except InputError as error:
            return cls(job, record, ours, champion, f"its settings cannot be fitted to this data. {error}")
        added = {
            "baselines": record.baselines | {CHAMPION_SETTINGS: finite(scores.metrics)},
            "replicates": record.replicates | {CHAMPION_SETTINGS: scores.replicates},
        }
        return cls(job, record.model_copy(update=added), ours, champion)

    def added_to(self, verdict: Verdict) -> Verdict:
        """Give the verdict with this contest's checks, holds and advice."""
        job = self.job
        checks = [check for objective in job.spec.objectives for check in self._checks(objective)]
        holds = verdict.holds + ([] if job.synthetic else list(self._changes()))
        # A task that merely fails does not block the others, but one that gets worse needs a decision.
        holds += [check.reason for check in checks if check.passed is False and check.only_for]
        grids = [self._data(), self._scores()]
        verdict = Verdict(
            checks=verdict.checks + checks, champion=verdict.champion, holds=holds, beside_champion=grids
        )
        return verdict.model_copy(update={"advice": self._advice(verdict)})

    def _checks(self, objective: Objective) -> Iterator[Check]:
        options = self.job.options
        for name, gap, allowed in [
            (SETTINGS, self._on_this_split(objective), options.gate_tolerance),
            (RECORD, self._to_its_record(objective), options.gate_max_drop),
        ]:
            if isinstance(gap, Gap):
                yield gap.check(name, allowed)
            else:
                reason = f"Its {objective.metric} was not compared with the {name}: {gap}"
                yield Check(name, None, reason, objective.only_for)

    def _on_this_split(self, objective: Objective) -> Gap | str:
        """Measure the gap to the champion's settings, or say why there is none."""
        if why := self.refusal or self._differences(objective.compared_at):
            return why
        rival = f"{self.champion.name}'s settings on this split"
        return Gap.to_baseline(self.record, objective, CHAMPION_SETTINGS, rival) or "a score is missing."

    def _to_its_record(self, objective: Objective) -> Gap | str:
        """Measure the gap to the champion's own test, or say why there is none."""
        job, metric, now, then = self.job, objective.metric, self.ours.scores, self.champion.scores
        shaping = [name for name in job.spec.data_settings.model_fields if name != "seed"]
        if not job.data_settings.resumes and (why := self._differences((*objective.compared_at, *shaping))):
            return why
        used = self.ours.columns()
        if dropped := [
            c for t, cs in self.champion.columns().items() for c in cs if c not in used.get(t, [])
        ]:
            return f"{self.champion.name} also learned from {', '.join(dropped)}."
        if metric not in now["model"] or metric not in then["model"]:
            return "a score is missing."
        rival, expected = f"{self.champion.name} when it was tested", then["model"][metric]
        trivial = [scores.get(objective.trivial_baseline, {}).get(metric) for scores in (now, then)]
        # Errors grow with the season and the size of the shop, and the trivial baseline's show by how much.
        if objective.better == "lower" and trivial[0] and trivial[1] and trivial[0] > 1.05 * trivial[1]:
            rival, expected = f"{rival}, scaled to these harder rows", expected * trivial[0] / trivial[1]
        # The two tests are not paired, and each is taken to be as noisy as this one.
        noise = math.sqrt(2) * margin(self.record.replicates.get("model", {}).get(metric, []))
        return Gap(objective, rival, now["model"][metric], expected, noise)

    def _differences(self, settings: tuple[str, ...]) -> str:
        for name in settings:
            if (ours := self.ours.setting(name)) != (theirs := self.champion.setting(name)):
                return f"it has {name}={ours}, and {self.champion.name} has {name}={theirs}."
        return ""

    def _changes(self) -> Iterator[str]:
        resumes, learned = self.job.data_settings.resumes, self.champion.columns()
        # Order lines that stand in for a table are judged by what is made from them.
        tables = (table for table in self.job.spec.tables if not table.in_place_of)
        for table in (table for table in tables if table.name in self.champion.exports):
            if table.name not in self.ours.exports:
                yield f"The champion learned from the table {table.name}, which this run lacks."
                continue
            columns = [*(column.name for column in table.columns), *learned[table.name]]
            yield from changes(
                self.champion.exports[table.name], self.ours.exports[table.name], columns, resumes
            )

    def _advice(self, verdict: Verdict) -> str:
        objective = next(objective for objective in self.job.spec.objectives if not objective.only_for)
        gap, champion = self._on_this_split(objective), f"the champion, {self.champion.name}"
        if not isinstance(gap, Gap):
            found = f"cannot be compared with {champion} ({gap.rstrip('.')})"
            advice = "promote it if that change is what you want"
        elif gap.standing == "level":
            # With the same settings, the gap is that of the version to itself.
            how = f"{gap.size} apart on {objective.metric}" if gap.lead else "its settings score the same"
            found, advice = f"is level with {champion} ({how})", self._by_data()
        else:
            found = f"is {gap.standing} than {champion}, by {gap.size} on {objective.metric}"
            advice = (
                "promote it" if gap.standing == "better" else "keep the champion, unless its data is stale"
            )
        if verdict.holds or not verdict.passed:
            advice = "keep the champion" + " until you have checked its warning" * verdict.passed
        return f"This version {found}: {advice}."

    def _by_data(self) -> str:
        if self.ours.fingerprint == self.champion.fingerprint:
            return "either will do"
        theirs = self.champion.exports
        if any(
            export.is_later_than(theirs[name]) for name, export in self.ours.exports.items() if name in theirs
        ):
            return "promote it, since it has learned from later dates"
        return "promote it if its data is the fresher"

    def _data(self) -> Grid:
        rows = [
            (label, export.table, export.source, export.rows, export.dates)
            for label, side in [
                (self.ours.name, self.ours),
                (f"{self.champion.name} (champion)", self.champion),
            ]
            for export in side.exports.values()
        ]
        return Grid.of("Their data", pd.DataFrame(rows, columns=["", "table", "source", "rows", "dates"]))

    def _scores(self) -> Grid:
        sides = {
            self.ours.name: self.record.metrics,
            f"{self.champion.name}'s settings, on the same rows": self.record.baselines.get(
                CHAMPION_SETTINGS
            ),
            f"{self.champion.name}, when it was tested": self.champion.scores["model"],
        }
        objectives = self.job.spec.objectives
        rows = [[name, *(s.get(o.metric, math.nan) for o in objectives)] for name, s in sides.items() if s]
        header = ["", *(f"{o.shown[0].words} ({o.better} is better)" for o in objectives)]
        return Grid.of("Their scores", pd.DataFrame(rows, columns=header))
