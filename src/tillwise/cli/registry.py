"""Commands that look at and change what is registered: status, promote, rollback and clean."""

import json
from datetime import UTC, datetime
from typing import Any

import click

_why = click.option("--why", default="", help="A reason, for the history.")


@click.command()
@click.argument("model", required=False)
@click.option("--json", "as_json", is_flag=True, help="Everything, for a program to read.")
def status(model: str | None, as_json: bool) -> None:
    """Show champions and challengers, or one model's versions and history."""
    from tillwise.pipeline.config.folders import load_config, model_names
    from tillwise.pipeline.maintenance import status as read_status

    if model:
        load_config(model)
    models = read_status([model] if model else model_names())
    if as_json:
        click.echo(json.dumps(models, indent=2))
        return
    rows = []
    for name, state in models.items():
        aliases = {state[alias]: alias for alias in ("challenger", "champion") if state[alias]}
        shown = state["versions"] if model else sorted(aliases) or state["versions"][-1:]
        aliases = {n: alias + " (DAMAGED)" * (str(n) in state["damaged"]) for n, alias in aliases.items()}
        rows += [[name, str(n), aliases.get(n, ""), *_describe(state["details"][str(n)])] for n in shown]
        rows += [] if shown else [[name, "none", *[""] * 5]]
    _print(["model", "version", "alias", "gate", "data", "age", "test metrics"], rows)
    for state in models.values():
        for why in state["damaged"].values():
            click.echo(why)
    if model and (events := models[model]["history"]):
        click.echo()
        header = ["when", "action", "version", "who", "why"]
        _print(header, [[str(event[key]) for key in header] for event in events])


def _describe(details: dict[str, Any]) -> list[str]:
    age = datetime.now(UTC) - datetime.fromisoformat(details["created"])
    minutes = int(age.total_seconds() // 60)
    return [
        _gate(details),
        "synthetic" if details["synthetic"] else "real",
        f"{age.days} d" if age.days > 1 else f"{minutes // 60} h" if minutes >= 120 else f"{minutes} min",
        ", ".join(f"{name} {value:.4g}" for name, value in details["metrics"].items()),
    ]


def _gate(details: dict[str, Any]) -> str:
    if details["gate"] == "failed":
        return "failed"
    but = [f"not for {', '.join(details['failed_tasks'])}"] * bool(details["failed_tasks"])
    return "; ".join(["passed", *but, *["held"] * bool(details["held"])])


def _print(header: list[str], rows: list[list[str]]) -> None:
    from tillwise.cli.display import print_grid
    from tillwise.report.blocks import Grid

    print_grid(Grid("", header, rows, [False] * len(header)))


@click.command()
@click.argument("model")
@click.argument("version", type=int)
@_why
def promote(model: str, version: int, why: str) -> None:
    """Make a version the champion, even one that failed the gate."""
    from tillwise.pipeline.config.folders import load_config
    from tillwise.pipeline.promotion import aliases

    load_config(model)
    click.echo(aliases.promote(model, version, why))


@click.command()
@click.argument("model")
@_why
def rollback(model: str, why: str) -> None:
    """Restore the previous champion. Repeat it to go further back."""
    from tillwise.pipeline.config.folders import load_config
    from tillwise.pipeline.promotion import aliases

    load_config(model)
    click.echo(aliases.rollback(model, why))


@click.command()
@click.option(
    "--days", type=click.FloatRange(min=0), default=7, show_default=True, help="Keep what is newer."
)
def clean(days: float) -> None:
    """Free old intermediates. Versions and reports are never touched."""
    from tillwise.pipeline.maintenance import clean as clean_store

    count, size, starting = clean_store(days)
    click.echo(f"Removed {count:,} intermediates, which held {size / 1e6:,.1f} MB.")
    if starting:
        click.echo(
            "A run is starting and may need any table or features, so those are all kept. Try again soon."
        )


COMMANDS = (status, promote, rollback, clean)
