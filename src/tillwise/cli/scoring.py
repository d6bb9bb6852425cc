"""The score command."""

from typing import TYPE_CHECKING

import click

from tillwise.cli.options import given_options
from tillwise.errors import InputError

if TYPE_CHECKING:
    from tillwise.pipeline.request import Given


@click.command()
@click.argument("model")
@given_options
@click.option("--version", type=int, help="The version to use in place of the champion.")
@click.option("--out", metavar="FILE", help="A .parquet, .csv or .xlsx file, or a SQL table.")
@click.option(
    "--engine",
    type=click.Choice(["local", "spark"]),
    default="local",
    help="spark scores a large Parquet table into a folder of Parquet files.",
)
@click.option("--master", metavar="URL", help="The Spark cluster.  [default: local[*]]")
def score(
    model: str, given: "Given", version: int | None, out: str | None, engine: str, master: str | None
) -> None:
    """Score tables with the champion. The tables given choose the task."""
    from tillwise.pipeline.request import score_request

    if master and engine != "spark":
        raise InputError("--master names a Spark cluster. Add --engine spark.")
    request = score_request(model, given, out, version)
    if not request.out:
        raise InputError("Say where the scores go, as in --out scores.csv.")
    from tillwise.cli.display import progress_display
    from tillwise.pipeline.runs import this_process
    from tillwise.pipeline.score import score_tables

    with progress_display() as progress, this_process() as owner:
        if engine == "spark":
            from tillwise.pipeline.spark.scoring import score_on_spark

            scored = score_on_spark(request, owner, progress, master or "local[*]")
        else:
            scored = score_tables(request, owner, progress)
    click.echo("\n".join(scored.lines()))


COMMANDS = (score,)
