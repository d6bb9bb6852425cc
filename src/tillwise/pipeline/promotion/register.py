"""The register step: gate the bundle, log it, make it a version and give it its alias.

Each part can be repeated, so a retry after a kill still ends with exactly one version.
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tillwise.errors import ServerError
from tillwise.pipeline.job import Job
from tillwise.pipeline.locks import STORE, exclusive, shared
from tillwise.pipeline.promotion import aliases
from tillwise.pipeline.promotion.gate import judge, resumed_checks
from tillwise.pipeline.training.bundle import Record, copy_results, publish_results
from tillwise.pipeline.training.report import alerts, write_report
from tillwise.progress import Progress
from tillwise.report.blocks import Figure
from tillwise.report.markdown import literal
from tillwise.tracking.packaging import save_pyfunc
from tillwise.tracking.registry import Registry, Version
from tillwise.tracking.runs import DESCRIPTION, Run


@dataclass(frozen=True)
class Registered:
    record: Record
    run: Run
    version: Version
    standing: str  # what became of it, as a sentence
    awaits_approval: bool


def register(job: Job, progress: Progress, out: Path | None = None) -> Registered:
    registry = Registry(job.model)
    version = registry.version_of_run(job.run.id)
    while version is None:
        version = _try_to_register(job, registry, progress)
    with job.store.open(_judged(job, version.judged_against)) as judged:
        record = Record.load(judged)
    # A step that is cleared long after it finished must not overrule what people have done since.
    repeated = "version" in job.run.tags and job.options.promotion == "auto"
    standing, awaits = aliases.admit(
        job.model, version.number, "approve" if repeated else job.options.promotion
    )
    job.run.tag({"version": version.number, "gate": "passed" if version.passed else "failed"})
    job.run.tag({DESCRIPTION: "\n\n".join(map(literal, [*alerts(record), record.headline]))})
    job.run.rename(f"version {version.number}{', failed the gate' * (not version.passed)}")
    with shared(STORE):  # once the run is closed, nothing else keeps `clean` from its results
        job.run.close("FINISHED")
        if out:  # last, so that a full disk there costs nothing else
            _copy_out(job, version, out, standing)
    return Registered(record, job.run, version, standing, awaits)


def _copy_out(job: Job, version: Version, out: Path, standing: str) -> None:
    with job.store.open(_judged(job, version.judged_against)) as judged:
        try:
            publish_results(judged, out)
        except OSError as error:
            raise ServerError(
                f"{standing} Its results are in MLflow, but could not be copied to {out} ({error.strerror})."
            ) from None


def _try_to_register(job: Job, registry: Registry, progress: Progress) -> Version | None:
    """Gate and register, or give None if the champion changed meanwhile: the gate is too slow to lock."""
    champion = registry.champion()
    against = champion.number if champion else None
    with job.store.open(job.entry("bundle")) as bundle:

        def write(folder: Path) -> None:
            record = Record.load(bundle)
            record.job.model = job.model  # a bundle may be registered under another name
            record = judge(job, record, bundle / "model", champion, progress)
            copy_results(bundle, folder)
            record.save(folder)
            write_report(record, folder)

        job.store.make(_judged(job, against), write)
        progress("Registering", 0, 1)
        with job.store.open(_judged(job, against)) as judged:
            record = Record.load(judged)
            _log(job, record, judged, bundle / "model")
    with exclusive(job.model):
        if record.verdict and any(
            each not in record.verdict.checks for each in resumed_checks(job, champion)
        ):
            job.store.remove(_judged(job, against))  # another resumed run has overtaken it
            return None
        progress("Creating the version", 0, 1)  # the last point at which a run can be stopped
        return _create_version(registry, job, record) if registry.champion_number() == against else None


def judged_record(job: Job, version: int) -> Record:
    with job.store.open(_judged(job, Registry(job.model).version(version).judged_against)) as judged:
        return Record.load(judged)


def _judged(job: Job, champion: int | None) -> str:
    return job.entry(f"judged-against-{champion}")


def _log(job: Job, record: Record, judged: Path, model: Path) -> None:
    run = job.run
    run.log(record.training.settings, record.metrics, record.training.curve)
    run.tag({"device": record.training.device})
    for name, metrics in record.baselines.items():
        run.add_child(name, {"role": "baseline", "split": "test"}, {}, metrics)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        copy_results(judged, folder)
        sections = {"figures": record.sections, "sweep": [record.sweep] if record.sweep else []}
        for name, shelf in sections.items():
            _write_figures(
                [b for section in shelf for b in section.blocks if isinstance(b, Figure)], folder / name
            )
        save_pyfunc(model, folder / "model")
        run.log_folder(folder)


def _write_figures(figures: list[Figure], folder: Path) -> None:
    for number, figure in enumerate(figures, 1):
        folder.mkdir(exist_ok=True)
        slug = re.sub(r"[^a-z0-9]+", "-", figure.title.lower()).strip("-")[:60]
        (folder / f"{number:02d}-{slug}.svg").write_text(figure.svg, encoding="utf-8")


def _create_version(registry: Registry, job: Job, record: Record) -> Version:
    assert record.verdict
    return registry.create_version(
        job.run,
        synthetic=job.synthetic,
        passed=record.verdict.passed,
        reasons=" ".join(record.verdict.reasons),
        judged_against=record.verdict.champion,
        metrics={
            o.metric: record.metrics[o.metric] for o in job.spec.objectives if o.metric in record.metrics
        },
        held=" ".join(record.verdict.holds),
        failed_tasks=record.verdict.failed_tasks,
    )
