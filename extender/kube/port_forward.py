"""A connection to a replica's loopback port, through the API server's port-forward subresource."""

import asyncio
import re
import socket
import threading
from concurrent.futures import Future
from typing import Any

import websocket
from kubernetes.stream.ws_client import PortForward, get_websocket_url, websocket_proxycare

from extender.kube.client import Client
from extender.kube.discovery import ExtenderUnreachableError, Replica

EXTENDER_PORT = 8888
_HANDSHAKE_TIMEOUT = 15
_PROTOCOL_HEADER = ("Sec-WebSocket-Protocol", "v5.channel.k8s.io,v4.channel.k8s.io")


async def open_tunnel(client: Client, replica: Replica) -> socket.socket:
    """Return a socket that is connected to EXTENDER_PORT of `replica`. Closing it closes the tunnel."""
    path = f"/api/v1/namespaces/{replica.namespace}/pods/{replica.pod_name}/portforward"
    headers = [*await client.get_auth_headers(), _PROTOCOL_HEADER]
    configuration = client.credentials.configuration
    url = get_websocket_url(configuration.host.rstrip("/") + path, [("ports", EXTENDER_PORT)])
    # Not the library's portforward_call, which discards the impersonation headers.
    options: dict[str, Any] = {
        "header": [f"{name}: {value}" for name, value in headers],
        "sslopt": {"context": client.tls_context, "server_hostname": configuration.tls_server_name},
        "redirect_limit": 0,
    }
    if configuration.proxy:
        options = websocket_proxycare(options, configuration, url, None)
    handshake: Future[Any] = Future()

    def perform_handshake() -> None:
        handshake.set_running_or_notify_cancel()
        try:
            handshake.set_result(PortForward(websocket.create_connection(url, **options), [EXTENDER_PORT]))
        except (websocket.WebSocketException, OSError, ValueError) as error:
            handshake.set_exception(_build_error(replica, str(error), getattr(error, "status_code", 0)))

    # A daemon thread, because the library has no timeout and an executor's thread would block process exit.
    threading.Thread(target=perform_handshake, daemon=True).start()
    try:
        port_forward = await asyncio.wait_for(asyncio.wrap_future(handshake), _HANDSHAKE_TIMEOUT)
    except TimeoutError:
        raise _build_error(replica, "timed out") from None
    tunnel: socket.socket = port_forward.socket(EXTENDER_PORT)
    return tunnel


def _build_error(replica: Replica, reason: str, status: int = 0) -> ExtenderUnreachableError:
    target = f"{replica.namespace}/{replica.pod_name}"
    # A 403 can also mean that the base user may not impersonate, which the API server's message explains.
    if status == 403 and "cannot impersonate" not in reason:
        return ExtenderUnreachableError(
            f"you may not port-forward to {target}; ask for `get` and `create` on pods/portforward "
            f"in namespace {replica.namespace}"
        )
    # The library concatenates the status line, the headers and the body in `reason`.
    match = re.search(r'"message":"(.*?)","', reason)
    message = match[1] if match else reason.partition(" -+-+- ")[0]
    return ExtenderUnreachableError(f"can't port-forward to {target}: {message}")
