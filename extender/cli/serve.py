"""`stowage serve`"""

from contextlib import suppress
from socket import socket
from typing import Annotated

from typer import Option
lazy import uvloop

from extender.cli.options import ContextOption, KubeconfigOption, SettingsOption
from extender.util.errors import InputError, StowageError
lazy from extender.cli.demo import serve_demo
lazy from extender.controller.live_cluster import LiveCluster
lazy from extender.controller.service import Service
lazy from extender.files.settings_file import create_cache
lazy from extender.kube.client import Client
lazy from extender.scheduler.scheduler import Scheduler
lazy from extender.server.run import configure_logging, create_listener, serve

WEBHOOK_PORT = 8888
METRICS_PORT = 9888
_DEMO_NODE_COUNT = 36
_HOST_HELP = "The address to listen on. The port has no authentication."


def run_extender(
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    settings_path: SettingsOption = None,
    host: Annotated[str, Option(help=_HOST_HELP)] = "127.0.0.1",
    port: Annotated[
        int, Option(min=0, max=65535, help="The port of the webhooks, the JSON API and the web UI.")
    ] = WEBHOOK_PORT,
    metrics_host: Annotated[str, Option(help=_HOST_HELP)] = "127.0.0.1",
    metrics_port: Annotated[
        int, Option(min=0, max=65535, help="The port of /metrics, /livez and /readyz.")
    ] = METRICS_PORT,
    lease: Annotated[
        str | None,
        Option(metavar="NS/NAME", help="kube-scheduler's lease. Only its holder writes to the cluster."),
    ] = None,
    observe: Annotated[
        bool, Option("--observe", help="Only count bindings: reject no nodes and write nothing.")
    ] = False,
    demo: Annotated[
        bool, Option("--demo", help="Serve a built-in cluster in which pods are created continuously.")
    ] = False,
    demo_node_count: Annotated[
        int, Option("--demo-nodes", min=6, max=5000, help="The number of nodes in the built-in cluster.")
    ] = _DEMO_NODE_COUNT,
) -> None:
    """Run the extender."""
    if demo and (kubeconfig or context or lease or observe):
        raise InputError(
            "--demo uses a built-in cluster; remove --kubeconfig, --context, --lease and --observe"
        )
    if demo_node_count != _DEMO_NODE_COUNT and not demo:
        raise InputError("--demo-nodes sets the size of the built-in cluster; add --demo")

    def open_listener(address: str, requested_port: int, default_port: int, flag: str) -> socket:
        """In demo mode, fall back to an ephemeral port if the default port is in use."""
        if demo and requested_port == default_port:
            with suppress(StowageError):
                return create_listener(address, requested_port, flag)
            requested_port = 0
        return create_listener(address, requested_port, flag)

    def open_listeners() -> tuple[socket, socket]:
        return (
            open_listener(host, port, WEBHOOK_PORT, "--port"),
            open_listener(metrics_host, metrics_port, METRICS_PORT, "--metrics-port"),
        )

    async def serve_cluster() -> None:
        scheduler = Scheduler(create_cache(settings_path))
        async with Client(kubeconfig, context) as kube_client:
            backend = LiveCluster(kube_client, scheduler, lease, observe=observe)
            await serve(Service(scheduler, backend, observe=observe), *open_listeners())

    configure_logging()
    uvloop.run(serve_demo(settings_path, demo_node_count, *open_listeners()) if demo else serve_cluster())
