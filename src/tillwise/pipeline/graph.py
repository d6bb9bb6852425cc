"""Building the merchant graph, as the command and the DAG both do: extract, then build and publish."""

import time
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from tillwise.data.options import ReadOptions
from tillwise.data.sample.shop import Shop
from tillwise.data.sample.stores import merchant_tables
from tillwise.data.sources import absolute
from tillwise.data.storage import locate, reaching
from tillwise.data.write import check_destination, write_bytes, write_table
from tillwise.errors import InputError
from tillwise.knowledge import report
from tillwise.knowledge.build import build_graph
from tillwise.knowledge.query import Graph
from tillwise.knowledge.schema import TABLES, GraphSettings
from tillwise.knowledge.triples import TRIPLES_FILE, is_synthetic, workspace_folder, write_triples
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.request import Overrides
from tillwise.pipeline.locks import STORE, exclusive, shared
from tillwise.pipeline.overwrite import protect_inputs
from tillwise.pipeline.training.extract import Extracted, extract_sample, extract_tables, load_tables
from tillwise.pipeline.training.report import SYNTHETIC, data_section
from tillwise.progress import Progress
from tillwise.provenance import digest
from tillwise.report.page import render
from tillwise.settings import check_settings, pick

REPORT_FILE, MERGES_FILE = "report.html", "merges.csv"
LONGEST_WAIT = 86_400  # seconds between a DAG's two tasks; no run in MLflow shows that it is at work
_JOBS = "jobs/graph-"


class GraphJob(BaseModel):
    tables: dict[str, Extracted]
    settings: GraphSettings
    synthetic: bool
    out: str

    def save(self) -> str:
        """Store the job, and return the entry from which any worker can load the job."""
        text = self.model_dump_json()
        entry = _JOBS + digest(text)
        ArtifactStore().make(entry, lambda folder: (folder / "job.json").write_bytes(text.encode()))
        return entry

    @classmethod
    def load(cls, entry: str) -> Self:
        with ArtifactStore().open(entry) as folder:
            return cls.model_validate_json((folder / "job.json").read_bytes())


def make_graph(overrides: Overrides, out: str | None, progress: Progress) -> list[str]:
    """Take both steps in this process, during which `clean` leaves the tables alone."""
    with shared(STORE):
        return publish_graph(_extract(overrides, out, progress), progress)


def queue_graph(overrides: Overrides, out: str | None, progress: Progress) -> str:
    """Take the first step, and give the entry of the job that is left for another task."""
    with shared(STORE):
        return _extract(overrides, out, progress).save()


def queued_entries(store: ArtifactStore) -> set[str]:
    """Name the recent jobs, which may still be waiting for their second step, and their tables."""
    jobs = [name for name in store.names("jobs") if name.startswith(_JOBS) and store.is_whole(name)]
    recent = [name for name in jobs if store.last_used(name) > time.time() - LONGEST_WAIT]
    return {*recent, *(table.entry for name in recent for table in GraphJob.load(name).tables.values())}


def _extract(overrides: Overrides, out: str | None, progress: Progress) -> GraphJob:
    """Check the request and read its tables, or the sample shop's if it names none."""
    overrides = overrides.over(Overrides())
    check_settings(overrides.settings, (GraphSettings, ReadOptions))
    overrides.check_tables(TABLES)
    synthetic = not overrides.inputs
    out = absolute(out, Path.cwd()).rstrip("/") if out else str(workspace_folder(synthetic))
    check_destination(f"{out}/{TRIPLES_FILE}")
    written = [f"{out}/{name}" for name in (TRIPLES_FILE, MERGES_FILE, REPORT_FILE)]
    protect_inputs(written, overrides.addresses.values())
    if not _exists(f"{out}/{TRIPLES_FILE}") and _exists(f"{out}/{REPORT_FILE}"):
        raise InputError(
            f"{out} holds another report, which would be lost. Choose a new folder for the graph."
        )
    elsewhere = out != str(workspace_folder(synthetic=True))
    if synthetic and elsewhere and _exists(f"{out}/{TRIPLES_FILE}") and not is_synthetic(out):
        raise InputError(
            f"{out} holds a graph of your data. Give its tables, or a new folder for the sample's."
        )
    if synthetic:
        tables = extract_sample(merchant_tables(Shop()), TABLES, ArtifactStore())
    else:
        tables = extract_tables(overrides, TABLES, ArtifactStore(), progress)
    return GraphJob(
        tables=tables, settings=pick(GraphSettings, overrides.settings), synthetic=synthetic, out=out
    )


def publish_graph(job: GraphJob, progress: Progress) -> list[str]:
    """Build the graph and write its three files. Returns what to tell the user."""
    progress("Building the graph", 0, 1)
    built = build_graph(load_tables(job.tables, ArtifactStore()), job.settings)
    progress("Writing the report", 0, 1)
    graph = Graph(built.triples)
    headline, alerts = report.headline(graph, built.merges), [SYNTHETIC] * job.synthetic
    page = render(
        "Merchant graph",
        f"Near means within {job.settings.radius_km:g} km · as of {job.settings.as_of or 'the last row'}",
        headline,
        alerts,
        [data_section(job.tables, built.remarks), *report.sections(graph, built.merges)],
    )
    with exclusive("graph"):  # so that the files of two builds are not mixed
        write_triples(built.triples, job.out, job.synthetic)
        write_table(built.merges, f"{job.out}/{MERGES_FILE}")
        write_bytes(page.encode(), f"{job.out}/{REPORT_FILE}")
    return [*alerts, headline, f"Triples: {job.out}/{TRIPLES_FILE}", f"Report: {job.out}/{REPORT_FILE}"]


def _exists(location: str) -> bool:
    files, path = locate(location)
    with reaching(location):
        return files.exists(path)
