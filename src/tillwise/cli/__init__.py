"""The `tillwise` command. Each command imports what it needs as it runs, so that `--help` is instant."""

import signal
from typing import Any

import click

from tillwise.cli import graph, jobs, registry, servers
from tillwise.errors import InputError, ServerError
from tillwise.faults import explain
from tillwise.provenance import __version__
from tillwise.startup import tune_process


class _Refusal(click.ClickException):
    exit_code = 2


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _Refusal(str(error)) from None
        except ServerError as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            if line := explain(error):
                raise click.ClickException(line) from None
            if isinstance(error, EOFError):  # which click would take for Ctrl-D, and hide
                raise RuntimeError("A file ended early.") from error
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__)
def tillwise() -> None:
    """Train, compare, register and score retail models on your own tables."""


for _module in (servers, jobs, registry):
    for _command in _module.COMMANDS:
        tillwise.add_command(_command)
tillwise.add_command(graph.graph)


def main() -> None:
    tune_process()
    # A polite kill, or a closed terminal, tidies up as Ctrl-C does.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup is respected
            signal.signal(number, signal.default_int_handler)
    tillwise(prog_name="tillwise")
