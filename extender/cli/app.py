"""The `stowage` command."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from extender import __version__
from extender.cli.explain import explain_pod
from extender.cli.groups import list_groups
from extender.cli.nodes import list_nodes
from extender.cli.option_groups import expand_option_groups
from extender.cli.rank import rank_nodes
from extender.cli.serve import run_extender
from extender.cli.simulate import run_simulation
from extender.cli.topology import show_topology
from extender.cli.ui import open_ui
from extender.util.errors import StowageError

_COMMANDS: frozendict[str, Callable[..., None]] = frozendict(
    serve=run_extender,
    rank=rank_nodes,
    explain=explain_pod,
    nodes=list_nodes,
    groups=list_groups,
    topology=show_topology,
    ui=open_ui,
    simulate=run_simulation,
)

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for name, command in _COMMANDS.items():
    app.command(name)(expand_option_groups(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"stowage {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Schedule Kubernetes pods by measured load and locality."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="stowage")
    except StowageError as error:
        sys.exit(f"stowage: {error}")
