"""Commands that train and score: init, check, run, fit, register and score."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tillwise.cli.options import FOLDER, check_writable, override_options
from tillwise.errors import InputError

if TYPE_CHECKING:
    from tillwise.pipeline.config.request import Overrides
    from tillwise.pipeline.promotion.register import Registered
    from tillwise.pipeline.training.bundle import Record


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
def init(folder: Path) -> None:
    """Make editable copies of the model folders."""
    import shlex

    from tillwise.pipeline.config.folders import copy_models

    check_writable(folder)
    copied = copy_models(folder)
    click.echo(f"Copied {', '.join(copied)}." if copied else "Every model folder is already there.")
    click.echo(f"To use them: export TILLWISE_MODELS={shlex.quote(str(folder.resolve()))}")


@click.command()
@click.argument("model")
@override_options
def check(model: str, overrides: "Overrides") -> None:
    """List every problem in the inputs, without training."""
    from tillwise.cli.display import print_grid, progress_display
    from tillwise.pipeline import runner
    from tillwise.pipeline.config.request import train_request
    from tillwise.pipeline.training.report import data_section
    from tillwise.report.blocks import Grid

    request = train_request(model, overrides)
    if not request.overrides.inputs:
        raise InputError(f"Give a table to check, as in --input {request.spec.tables[0].name}=FILE.")
    with progress_display() as progress:
        job, remarks = runner.check(request, progress)
    for block in data_section(job.tables, remarks).blocks:
        if isinstance(block, Grid):
            print_grid(block)
        else:
            click.echo(block)
    click.echo("No problems found.")


@click.command()
@click.argument("model")
@override_options
@click.option("--trials", type=int, help="How many settings to try; 0 skips the sweep.")
@click.option("--out", type=FOLDER, help="A folder for report.html and the other results.")
def run(model: str, overrides: "Overrides", trials: int | None, out: Path | None) -> None:
    """Sweep, train, evaluate and register. Needs no server. The MODEL shop trains three from one export."""
    from tillwise.pipeline.config.request import train_request
    from tillwise.pipeline.config.shop import SHOP, has_shop

    if model == SHOP and has_shop():
        _run_shop(overrides, trials, out)
        return
    request = train_request(model, overrides, trials)
    check_writable(out)
    from tillwise.cli.display import progress_display
    from tillwise.pipeline import runner

    with progress_display() as progress:
        registered = runner.run(request, out, progress)
    _print_registered(registered, out)


def _run_shop(overrides: "Overrides", trials: int | None, out: Path | None) -> None:
    from tillwise.pipeline.config.shop import shop_requests

    requests = shop_requests(overrides, trials)
    check_writable(out)
    from tillwise.cli.display import progress_display
    from tillwise.pipeline import shop
    from tillwise.pipeline.runs import this_process

    with progress_display() as progress, this_process() as owner:
        outcomes = [shop.train(request, owner, progress, out) for request in requests]
    page = shop.publish(outcomes, out)
    for each in outcomes:
        promote = [f"Promote it with: tillwise promote {each.model} {each.version}"] * each.awaits_approval
        click.echo("\n".join([each.title, *each.lines, *promote, ""]))
    click.echo(f"All three: {out / 'report.html' if out else page.report_location}")


@click.command()
@click.argument("model")
@override_options
@click.option("--trials", type=int, default=0, hidden=True)
@click.option("--out", type=FOLDER, required=True, metavar="BUNDLE", help="The folder to write.")
def fit(model: str, overrides: "Overrides", trials: int, out: Path) -> None:
    """Train and evaluate with no Airflow, MLflow or Optuna, as on a GPU host."""
    from tillwise.cli.display import progress_display
    from tillwise.pipeline import runner
    from tillwise.pipeline.config.request import train_request
    from tillwise.pipeline.training.bundle import Record

    if trials:
        raise InputError("`fit` has no sweep. Use `tillwise run`, or give its best settings with --set.")
    request = train_request(model, overrides, trials=0)
    check_writable(out)
    with progress_display() as progress:
        runner.fit(request, out, progress)
    lines = [f"Report: {out / 'report.html'}", f"Register it with: tillwise register {out}"]
    _print_record(Record.load(out), lines, out)


@click.command()
@click.argument("bundle", type=FOLDER)
@click.option("--model", metavar="MODEL", help="Register it under this model, in place of its own name.")
def register(bundle: Path, model: str | None) -> None:
    """Gate, log and register what `fit` or Python's `save` wrote, as if it were trained here."""
    from tillwise.cli.display import progress_display
    from tillwise.pipeline import runner

    with progress_display() as progress:
        registered = runner.register_bundle(bundle, progress, model)
    _print_registered(registered, None)


def _print_registered(registered: "Registered", out: Path | None) -> None:
    lines, verdict = [registered.standing], registered.record.verdict
    if registered.awaits_approval and verdict:
        lines.append(verdict.advice)
        lines.append(
            f"Promote it with: tillwise promote {registered.record.job.model} {registered.version.number}"
        )
    lines.append(f"Report: {out / 'report.html' if out else registered.run.report_location}")
    _print_record(registered.record, lines, out)


def _print_record(record: "Record", lines: list[str], out: Path | None) -> None:
    from tillwise.cli.display import print_grid
    from tillwise.pipeline.training.baselines import comparisons, standings
    from tillwise.pipeline.training.report import alerts
    from tillwise.pipeline.training.workbook import workbook_notes

    click.echo("\n".join([*alerts(record), record.headline, "", *lines, *workbook_notes(out), ""]))
    click.echo("\n".join(standings(record)))
    for grid in comparisons(record):
        click.echo()
        print_grid(grid)


@click.command()
@click.argument("model")
@override_options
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
    model: str, overrides: "Overrides", version: int | None, out: str | None, engine: str, master: str | None
) -> None:
    """Score tables with the champion. The tables given choose the task."""
    from tillwise.pipeline.config.request import score_request

    if master and engine != "spark":
        raise InputError("--master names a Spark cluster. Add --engine spark.")
    request = score_request(model, overrides, out, version)
    if not request.out:
        raise InputError("Say where the scores go, as in --out scores.csv.")
    from tillwise.cli.display import progress_display
    from tillwise.pipeline.runs import this_process
    from tillwise.pipeline.scoring.score import score_tables

    with progress_display() as progress, this_process() as owner:
        if engine == "spark":
            from tillwise.pipeline.scoring.spark.driver import score_on_spark

            scored = score_on_spark(request, owner, progress, master or "local[*]")
        else:
            scored = score_tables(request, owner, progress)
    click.echo("\n".join(scored.lines()))


COMMANDS = (init, check, run, fit, register, score)
