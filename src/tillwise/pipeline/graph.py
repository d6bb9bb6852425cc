"""Building the merchant graph, as the command and the DAG both do: extract, then build and publish."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from tillwise.data.options import ReadOptions
from tillwise.data.sample.merchants import merchant_tables
from tillwise.data.sample.shop import Shop
from tillwise.data.sources import absolute
from tillwise.data.storage import locate, reaching
from tillwise.data.write import check_destination, write_bytes, write_table
from tillwise.errors import InputError
from tillwise.knowledge import findings
from tillwise.knowledge.build import build_graph
from tillwise.knowledge.files import TRIPLES_FILE, workspace_folder, write_triples
from tillwise.knowledge.inputs import TABLES, GraphSettings
from tillwise.knowledge.query import Graph
from tillwise.pipeline.extract import Extracted, extract_sample, extract_tables, load_tables
from tillwise.pipeline.locks import exclusive
from tillwise.pipeline.options import check_settings, pick
from tillwise.pipeline.request import Given
from tillwise.pipeline.store import Store
from tillwise.pipeline.summary import SYNTHETIC, data_section
from tillwise.progress import Progress
from tillwise.provenance import digest
from tillwise.report.page import render

REPORT_FILE, MERGES_FILE = "report.html", "merges.csv"


class GraphJob(BaseModel):
    tables: dict[str, Extracted]
    settings: GraphSettings
    synthetic: bool
    out: str

    def save(self) -> str:
        """Returns the store's entry, from which any worker can load the job."""
        text = self.model_dump_json()
        entry = f"jobs/graph-{digest(text)}"
        Store().make(entry, lambda folder: (folder / "job.json").write_bytes(text.encode()))
        return entry

    @classmethod
    def load(cls, entry: str) -> Self:
        with Store().open(entry) as folder:
            return cls.model_validate_json((folder / "job.json").read_bytes())


def extract_graph(given: Given, out: str | None, progress: Progress) -> GraphJob:
    """With no table given, the sample shop is used."""
    given = given.over(Given())
    check_settings(given.settings, (GraphSettings, ReadOptions))
    given.check_tables(TABLES)
    synthetic = not given.inputs
    out = absolute(out, Path.cwd()).rstrip("/") if out else str(workspace_folder(synthetic))
    check_destination(f"{out}/{TRIPLES_FILE}")
    if not _exists(f"{out}/{TRIPLES_FILE}") and _exists(f"{out}/{REPORT_FILE}"):
        raise InputError(
            f"{out} holds another report, which would be lost. Choose a new folder for the graph."
        )
    if synthetic and _exists(f"{out}/{TRIPLES_FILE}") and not _is_synthetic(out):
        raise InputError(
            f"{out} holds a graph of your data. Give its tables, or a new folder for the sample's."
        )
    if synthetic:
        tables = extract_sample(merchant_tables(Shop()), TABLES, Store())
    else:
        tables = extract_tables(given, TABLES, Store(), progress)
    return GraphJob(tables=tables, settings=pick(GraphSettings, given.settings), synthetic=synthetic, out=out)


def publish_graph(job: GraphJob, progress: Progress) -> list[str]:
    """Builds the graph and writes its three files. Returns what to tell the user."""
    progress("Building the graph", 0, 1)
    built = build_graph(load_tables(job.tables, Store()), job.settings)
    progress("Writing the report", 0, 1)
    graph = Graph(built.triples)
    headline, alerts = findings.headline(graph, built.merges), [SYNTHETIC] * job.synthetic
    page = render(
        "Merchant graph",
        f"Near means within {job.settings.radius_km:g} km · as of {job.settings.as_of or 'the last row'}",
        headline,
        alerts,
        [data_section(job.tables, built.left_out, built.notes), *findings.sections(graph, built.merges)],
    )
    with exclusive("graph"):  # so that the files of two builds are not mixed
        write_triples(built.triples, job.out)
        write_table(built.merges, f"{job.out}/{MERGES_FILE}")
        write_bytes(page.encode(), f"{job.out}/{REPORT_FILE}")
    return [*alerts, headline, f"Triples: {job.out}/{TRIPLES_FILE}", f"Report: {job.out}/{REPORT_FILE}"]


def _exists(location: str) -> bool:
    files, path = locate(location)
    with reaching(location):
        return files.exists(path)


def _is_synthetic(out: str) -> bool:
    files, path = locate(f"{out}/{REPORT_FILE}")
    return files.exists(path) and SYNTHETIC.encode() in files.cat_file(path)
