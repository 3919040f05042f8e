"""`stowage ui`"""

from typing import Annotated
lazy import asyncio

from typer import Option

from extender.cli.options import ConnectionOptions
lazy from extender.cli.reverse_proxy import run_reverse_proxy


def open_ui(
    *,
    port: Annotated[int, Option(min=0, max=65535, help="The local port. Default: any free port.")] = 0,
    open_browser: Annotated[
        bool, Option("--browser/--no-browser", help="Open the URL in a browser, besides printing it.")
    ] = True,
    options: ConnectionOptions,
) -> None:
    """Open the extender's web UI."""
    asyncio.run(run_reverse_proxy(options, port, open_browser=open_browser))
