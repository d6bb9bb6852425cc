"""The graph commands: build and query."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from tillwise.cli.options import override_options
from tillwise.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from tillwise.pipeline.config.request import Overrides


@click.group()
def graph() -> None:
    """Build and query the merchant knowledge graph."""


@graph.command()
@override_options
@click.option("--out", metavar="DIR", help="A folder or S3 URL. The default is in the workspace.")
def build(overrides: "Overrides", out: str | None) -> None:
    """Turn stores, and any products, customers, sales, orders, mentions and aliases, into a graph."""
    from tillwise.cli.display import progress_display
    from tillwise.pipeline.graph import make_graph

    with progress_display() as progress:
        lines = make_graph(overrides, out, progress)
    click.echo("\n".join(lines))


@graph.command()
@click.argument("entity", required=False)
@click.option(
    "--graph", "location", metavar="DIR", help="What `build` wrote. The default is the workspace's."
)
@click.option("--relation", help="List only the neighbours by this relation, such as near.")
@click.option("--as-of", type=click.DateTime(["%Y-%m-%d"]), help="Use only what was known by this day.")
@click.option("--sql", help="A query over triples, edges, attributes and nodes, in place of ENTITY.")
@click.option(
    "--limit",
    default=20,
    type=click.IntRange(1),
    show_default=True,
    help="Neighbours shown for each relation.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the whole answer as JSON.")
@click.option(
    "--export", metavar="FILE", help="Write ENTITY's neighbourhood, or the whole graph, as .graphml or .pt."
)
def query(
    entity: str | None,
    location: str | None,
    relation: str | None,
    as_of: datetime | None,
    sql: str | None,
    limit: int,
    as_json: bool,
    export: str | None,
) -> None:
    """Show the facts and neighbours of ENTITY: an id or a name, such as 2106, store:2106 or Walgreens."""
    if bool(sql) == bool(entity or export):
        raise InputError("Give an ENTITY such as store:2106, or --export FILE, or --sql by itself.")
    if relation and (export or sql):
        raise InputError("--relation narrows the list of an ENTITY's neighbours, and not --export or --sql.")
    from tillwise.knowledge.export import write_export
    from tillwise.knowledge.query import Graph

    opened = Graph.open(location or _workspace_graph(), as_of and as_of.date())
    if export:
        write_export(opened.around(opened.find(entity)) if entity else opened, export)
        click.echo(f"Wrote {export}.")
    elif entity:
        node = opened.find(entity)
        facts, neighbours = opened.facts(node), opened.neighbours(node, relation)
        shown = neighbours if as_json else neighbours.groupby("predicate").head(limit)
        shown.insert(4, "name", opened.names(shown))
        _print(node._asdict(), {"facts": facts, "neighbours": shown}, as_json)
        if hidden := len(neighbours) - len(shown):
            click.echo(f"{hidden:,} more neighbours are not shown. Raise --limit, or use --json.")
    elif sql:
        _print({}, {"rows": opened.sql(sql)}, as_json)


def _workspace_graph() -> str:
    from tillwise.knowledge.triples import TRIPLES_FILE, workspace_folder

    real, sample = workspace_folder(synthetic=False), workspace_folder(synthetic=True)
    if (sample / TRIPLES_FILE).exists() and not (real / TRIPLES_FILE).exists():
        click.echo("This is the graph of the made-up sample shop.", err=True)
        return str(sample)
    return str(real)


def _print(about: dict[str, str], frames: dict[str, "pd.DataFrame"], as_json: bool) -> None:
    import json

    from tillwise.cli.display import print_grid
    from tillwise.report.blocks import Grid

    if as_json:
        rows = {
            name: json.loads(frame.to_json(orient="records", date_format="iso"))
            for name, frame in frames.items()
        }
        click.echo(json.dumps(about | rows, ensure_ascii=False, indent=2))
        return
    if about:
        click.echo(":".join(about.values()))
    for frame in frames.values():
        if len(frame) or not about:
            click.echo()
            # A fact is shown as it is: a postcode or a latitude must not be rounded.
            exact = {name: ".10g" for name in frame.select_dtypes("number") if name != "value"}
            lists = {name: "str" for name, dtype in frame.dtypes.items() if dtype == "object"}
            print_grid(Grid.of("", frame.astype(lists), formats=exact))
