"""Commands that keep a stack safe: backup and restore."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import click

from tillwise import workspace
from tillwise.cli.options import check_writable


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Save every version, run and score in one zip file. The servers may be running."""
    check_writable(file.parent)
    _stack().back_up(file)
    click.echo(
        f"Wrote {file} ({file.stat().st_size / 1e6:,.1f} MB). Keep it private: it holds data and secrets."
    )


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def restore(file: Path) -> None:
    """Restore a backup into an empty workspace, or a team's empty stack."""
    _stack().restore(file)
    click.echo(f"Restored {file}.")


def _stack() -> ModuleType:
    return import_module(
        f"tillwise.orchestration.backup.{'team' if workspace.tracking_server() else 'embedded'}"
    )


COMMANDS = (backup, restore)
