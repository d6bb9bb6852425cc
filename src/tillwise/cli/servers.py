"""Commands that run the servers and keep them safe: up, demo, backup and restore."""

import contextlib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import click

from tillwise import workspace
from tillwise.cli.options import check_writable
from tillwise.errors import ServerError

if TYPE_CHECKING:
    from tillwise.orchestration.deploy.servers import Stack


def _port_options(command: Callable[..., None]) -> Callable[..., None]:
    for server, port in reversed(workspace.DEFAULT_PORTS.items()):
        command = click.option(
            f"--{server}-port",
            type=click.IntRange(1, 65535),
            default=port,
            envvar=f"TILLWISE_{server.upper()}_PORT",
            show_default=True,
            show_envvar=True,
        )(command)
    return command


@click.command()
@_port_options
def up(airflow_port: int, mlflow_port: int) -> None:
    """Run Airflow and MLflow until Ctrl-C."""
    _serve(airflow_port, mlflow_port, _stay)


@click.command()
@_port_options
@click.option("--exit", "leave", is_flag=True, help="Stop the servers once the DAGs have run.")
def demo(airflow_port: int, mlflow_port: int, leave: bool) -> None:
    """Run the servers, and every training DAG on the sample shop."""

    def show(stack: "Stack") -> None:
        from tillwise.cli.display import progress_display
        from tillwise.orchestration.deploy.demo import train_samples

        with progress_display() as progress:
            outcomes = train_samples(stack, progress)
        for model, (succeeded, link) in outcomes.items():
            click.echo(f"{model}: {'report at' if succeeded else 'FAILED, see'} {link}")
        click.echo(f"Registered models: {stack.mlflow_url}/#/models?workflowType=machine_learning")
        if not leave:
            _stay(stack)
        elif not all(succeeded for succeeded, _ in outcomes.values()):
            raise ServerError(f"A DAG failed. Its logs are in {workspace.home() / 'airflow' / 'logs'}.")

    _serve(airflow_port, mlflow_port, show)


def _serve(airflow_port: int, mlflow_port: int, then: Callable[["Stack"], None]) -> None:
    from tillwise.orchestration.deploy.servers import embedded_stack

    click.echo(f"Starting Airflow and MLflow on {workspace.home()}")
    with contextlib.suppress(KeyboardInterrupt), embedded_stack(airflow_port, mlflow_port) as stack:
        click.echo(
            f"Airflow  {stack.airflow.url}  user: {stack.airflow.user}  password: {stack.airflow.password}"
        )
        click.echo(f"MLflow   {stack.mlflow_url}/#/experiments?workflowType=machine_learning")
        then(stack)
    click.echo("Stopped.")


def _stay(stack: "Stack") -> None:
    click.echo("Press Ctrl-C to stop.")
    stack.processes.wait_until(lambda: False, "Ctrl-C", pause=2)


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
        f"tillwise.orchestration.deploy.backup.{'team' if workspace.tracking_server() else 'embedded'}"
    )


COMMANDS = (up, demo, backup, restore)
