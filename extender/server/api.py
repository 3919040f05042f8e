"""The reports as a JSON API.

The handlers are coroutines so that they run on the event loop thread, which owns the cluster state. Each
route's `name` determines its published OpenAPI operation id.
"""

import asyncio
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from extender.controller.service import Service
from extender.files.rank_request import RankRequest
from extender.model.quantities import MIB
from extender.reports import schema
from extender.reports.decisions import build_decisions_report, build_explanation
from extender.reports.groups import DEFAULT_LIMIT, build_groups_report
from extender.reports.nodes import build_load_report, build_nodes_report
from extender.reports.rank import build_rank_report
from extender.reports.topology import build_distance_report, build_topology_report
from extender.server.openapi import SchemaRegistry
from extender.server.webhooks import read_body
from extender.util.errors import InputError, quote_value

MAX_POD_BYTES = 4 * MIB

Limit = Annotated[int, Query(ge=1, le=DEFAULT_LIMIT)]


def add_report_routes(app: FastAPI, service: Service) -> None:
    cache, scheduler, schemas = service.cache, service.scheduler, SchemaRegistry(app)

    async def require_ready() -> None:
        if not service.is_ready:
            raise HTTPException(503, "Stowage is not ready: the cluster cache has not synced; retry shortly")

    app.exception_handler(InputError)(_handle_input_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    router = APIRouter(prefix="/api", dependencies=[Depends(require_ready)])

    @router.post(
        "/rank",
        name="rank",
        responses=schemas.describe_responses(schema.RankReport),
        openapi_extra={"requestBody": {"required": True, **schemas.describe_content(RankRequest)}},
    )
    async def rank_nodes(request: Request, size: Annotated[int | None, Query(ge=0)] = None) -> Response:
        """Rank the nodes for the Pod in the body, as a dry run. `size` is its owner's desired pod count."""
        if (body := await read_body(request.scope, request.receive, MAX_POD_BYTES)) is None:
            raise HTTPException(413, f"the request body exceeds {MAX_POD_BYTES // MIB} MiB")
        try:
            pod = msgspec.json.decode(body, type=RankRequest)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"request body: expected a Pod in JSON: {error}") from None
        return await _encode_report(await build_rank_report(scheduler, pod, size, service.clock()))

    @router.get("/explain", name="explain", responses=schemas.describe_responses(schema.Explanation))
    async def explain_pod(
        pod: str,
        namespace: str = "default",
        node: str | None = None,
        uid: str | None = None,
        bound: str | None = None,
    ) -> Response:
        """Return the recorded decision for a pod, and its result for `node`.

        A caller that has fetched the Pod may pass its `uid`, and its spec.nodeName as `bound`.
        """
        report = build_explanation(
            scheduler,
            service.clock(),
            namespace,
            pod,
            node_name=node,
            uid=uid,
            bound_node=bound,
            is_observing=service.observer is not None,
        )
        if report is None:
            raise HTTPException(
                404, f"no pod {quote_value(pod)} in namespace {quote_value(namespace)}; check -n"
            )
        report.notes += _build_replica_notes(service)
        return await _encode_report(report)

    @router.get("/decisions", name="decisions", responses=schemas.describe_responses(schema.DecisionsReport))
    async def list_decisions(search: str = "", limit: Limit = 50) -> Response:
        """List the latest decisions. `search` matches a pod name, its node name, or the keyword `waiting`."""
        return await _encode_report(build_decisions_report(scheduler, service.clock(), search, limit))

    @router.get("/nodes", name="nodes", responses=schemas.describe_responses(schema.NodesReport))
    async def list_nodes(
        locations: Annotated[str | None, Query(alias="places")] = None,
        selector: str | None = None,
        state: schema.NodeState | None = None,
    ) -> Response:
        """List each node's capacity, requests and load."""
        report = await build_nodes_report(cache, service.clock(), locations, selector, state)
        report.notes += _build_replica_notes(service)
        return await _encode_report(report)

    @router.get("/load", name="load", responses=schemas.describe_responses(schema.LoadReport))
    async def get_load() -> Response:
        """Return every node's load in percent, in a compact form for polling."""
        waiting_count = len(scheduler.queue.get_waiting())
        notes = _build_replica_notes(service)
        return await _encode_report(build_load_report(cache, service.clock(), waiting_count, notes))

    @router.get("/groups", name="groups", responses=schemas.describe_responses(schema.GroupsReport))
    async def list_groups(
        namespace: str | None = None, search: str = "", limit: Limit = DEFAULT_LIMIT
    ) -> Response:
        """List the groups in `namespace`, or in all namespaces, with totals per namespace."""
        report = await build_groups_report(scheduler, service.clock(), namespace, search, limit)
        return await _encode_report(report)

    @router.get("/topology", name="topology", responses=schemas.describe_responses(schema.TopologyReport))
    async def get_topology() -> Response:
        """Return the topology tree."""
        return await _encode_report(build_topology_report(cache.nodes.topology.tree))

    @router.get("/distances", name="distances", responses=schemas.describe_responses(schema.DistanceReport))
    async def get_distances(source: str, target: str | None = None, level: str | None = None) -> Response:
        """Return the distance from the location `source` to `target`, or to every domain of `level`."""
        return await _encode_report(build_distance_report(cache.nodes.topology, source, target, level))

    app.include_router(router)


def _build_replica_notes(service: Service) -> list[str]:
    """Return a note if this replica makes no scheduling decisions."""
    if observer := service.observer:
        return [
            f"Observe mode: Stowage schedules no pods. Of {observer.binding_count} binding(s) since it "
            f"started, {observer.avoidable_count} were to an overloaded node while a less loaded node had "
            "capacity."
        ]
    if service.leadership.is_leading:
        return []
    return ["This replica is a standby. The leader makes the scheduling decisions."]


async def _handle_input_error(_: Request, error: InputError) -> Response:
    return JSONResponse({"detail": str(error)}, 400)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    detail = "; ".join(f"{failure['loc'][-1]}: {failure['msg']}" for failure in error.errors())
    return JSONResponse({"detail": detail}, 400)


async def _encode_report(report: msgspec.Struct) -> Response:
    # Yield first, so a webhook call that arrived while the report was built does not also wait for encoding.
    await asyncio.sleep(0)
    return Response(msgspec.json.encode(report), media_type="application/json")
