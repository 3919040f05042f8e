"""Shell completion of names. A failure yields no completions, since a message would corrupt the prompt."""

from contextlib import suppress
from pathlib import Path
lazy import asyncio

import msgspec
from typer import Context

from extender.util.errors import StowageError
lazy from extender.kube.client import Client
lazy from extender.kube.kubeconfig import get_default_namespace, read_contexts

_TIMEOUT_SECONDS = 3


def complete_context(ctx: Context, incomplete: str) -> list[str]:
    with suppress(StowageError):
        return [name for name in read_contexts(_get_kubeconfig_path(ctx))[0] if name.startswith(incomplete)]
    return []


def complete_namespace(ctx: Context, incomplete: str) -> list[str]:
    return _list_object_names(ctx, "namespaces", incomplete)


def complete_node(ctx: Context, incomplete: str) -> list[str]:
    return _list_object_names(ctx, "nodes", incomplete)


def complete_pod(ctx: Context, incomplete: str) -> list[str]:
    return _list_object_names(ctx, "namespaces/{namespace}/pods", incomplete)


def _get_kubeconfig_path(ctx: Context) -> Path | None:
    return Path(path).expanduser() if (path := ctx.params.get("kubeconfig")) else None


def _list_object_names(ctx: Context, path_template: str, prefix: str) -> list[str]:
    """Return the names that start with `prefix`. After a timeout, return those received so far."""
    kubeconfig, context = _get_kubeconfig_path(ctx), ctx.params.get("context")
    names: list[str] = []

    async def fetch_names() -> None:
        namespace = ctx.params.get("namespace") or get_default_namespace(kubeconfig, context)
        # Created first, so that the lazy import does not count toward the timeout.
        client = Client(kubeconfig, context)
        async with asyncio.timeout(_TIMEOUT_SECONDS), client:
            async for page in client.list_pages(f"/api/v1/{path_template.format(namespace=namespace)}"):
                names.extend(msgspec.json.decode(item)["metadata"]["name"] for item in page.items or ())

    with suppress(StowageError, TimeoutError):
        asyncio.run(fetch_names())
    return [name for name in names if name.startswith(prefix)]
