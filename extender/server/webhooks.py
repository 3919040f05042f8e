"""The extender webhooks: /filter, /prioritize and /preempt."""

import logging
import time
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from starlette.types import Receive, Scope, Send

from extender.controller.service import Service
from extender.model.api_writes import REJECTION_PREFIX
from extender.model.quantities import MIB
from extender.scheduler.decision_log import DecisionRecord
from extender.scheduler.preemption import remove_multi_node_candidates
from extender.scheduler.scheduler import ScheduleResult
from extender.server import protocol
from extender.server.metrics import Metrics
from extender.util.errors import InputError

log = logging.getLogger("stowage")

MAX_BODY_BYTES = 128 * MIB  # about twice the size of 5,000 full Node objects
_NOT_READY_MESSAGE = REJECTION_PREFIX + "not ready: the cluster cache has not synced"
_BODY_TOO_LARGE_MESSAGE = f"the request exceeds {MAX_BODY_BYTES // MIB} MiB; set nodeCacheCapable: true"


class WebhookHandlers:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service = service
        self._scheduler = service.scheduler
        self._metrics = metrics
        self._last_filter_result: ScheduleResult | None = None  # reused by the next prioritize request

    def handle_filter(self, body: bytes) -> object:
        args = protocol.parse_extender_args(body)
        if self._service.observer or not args.node_names:
            return protocol.build_filter_result(args, args.node_names, {})
        self._last_filter_result = result = self._schedule_pod(args, shortlist=True)
        failed_nodes = {} if result.node_names else self._build_failed_nodes(result.record, args.node_names)
        return protocol.build_filter_result(args, result.node_names, failed_nodes)

    def handle_prioritize(self, body: bytes) -> object:
        args = protocol.parse_extender_args(body)
        if self._service.observer or not args.node_names:
            return protocol.build_priority_list(args.node_names, [])
        result, self._last_filter_result = self._last_filter_result, None
        if not (
            result and result.record.pod.uid == args.pod.uid and {*result.node_names} == {*args.node_names}
        ):
            result = self._schedule_pod(args, shortlist=False)
        return protocol.build_priority_list(args.node_names, result.node_names)

    def handle_preempt(self, body: bytes) -> object:
        pod, candidates = protocol.parse_preemption_args(body)
        if self._service.observer:
            accepted = remove_multi_node_candidates(self._service.cache, candidates)
            return protocol.build_preemption_result(accepted)
        self._service.leadership.record_scheduler_call()
        accepted = self._scheduler.filter_preemption_candidates(pod, candidates, self._service.clock())
        return protocol.build_preemption_result(accepted)

    def _schedule_pod(self, args: protocol.ExtenderArgs, *, shortlist: bool) -> ScheduleResult:
        self._service.leadership.record_scheduler_call()
        now = self._service.clock()
        result = self._scheduler.schedule(args.pod, args.node_names, now, shortlist=shortlist)
        self._metrics.record_decision(result.record)
        return result

    def _build_failed_nodes(self, record: DecisionRecord, node_names: Sequence[str]) -> dict[str, str]:
        """Return the rejection message by node name."""
        if len(record.reasons) == 2:  # NOT_CANDIDATE, and one reason that rejected every candidate
            return dict.fromkeys(node_names, record.reasons[1].message)
        messages = np.array([reason.message for reason in record.reasons], dtype=object)
        node_indexes = self._scheduler.cache.nodes.get_indexes(node_names)
        return dict(zip(node_names, messages[record.reason_indexes[node_indexes]], strict=True))


class WebhookEndpoint:
    """A plain ASGI application: FastAPI's parsing and dependency injection take longer than the decision."""

    def __init__(
        self, verb: str, handler: Callable[[bytes], object], service: Service, metrics: Metrics
    ) -> None:
        self._verb = verb
        self._handler = handler
        self._service = service
        self.latency = metrics.latency.labels(verb)
        self._errors = metrics.errors.labels(verb)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at = time.perf_counter()
        status, body = self.handle_request(await read_body(scope, receive, MAX_BODY_BYTES))
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        self.latency.observe(time.perf_counter() - started_at)

    def handle_request(self, body: bytes | None) -> tuple[int, bytes]:
        """Return the response's status code and body. `body` is None if it exceeded MAX_BODY_BYTES."""
        try:
            if body is None:
                status, message = 413, _BODY_TOO_LARGE_MESSAGE
            elif self._service.is_ready:
                return 200, msgspec.json.encode(self._handler(body))
            else:
                # kube-scheduler copies a filter result's Error to the pod's status only if the status is 200.
                status, message = 200 if self._verb == "filter" else 503, _NOT_READY_MESSAGE
        except InputError as error:
            log.warning("bad %s request: %s", self._verb, error)
            status, message = 400, str(error)
        except Exception:
            log.exception("%s failed", self._verb)
            status, message = 500, "internal error; see Stowage's log"
        self._errors.inc()
        return status, msgspec.json.encode({"Error": message})


async def read_body(scope: Scope, receive: Receive, max_bytes: int) -> bytes | None:
    """Return the request body, or None if it exceeds `max_bytes`."""
    if any(name == b"content-length" and int(value) > max_bytes for name, value in scope["headers"]):
        return None
    chunks, byte_count = [], 0
    while byte_count <= max_bytes:
        message = await receive()
        chunks.append(message.get("body", b""))
        byte_count += len(chunks[-1])
        if not message.get("more_body"):
            break
    return b"".join(chunks) if byte_count <= max_bytes else None


def create_webhook_endpoints(service: Service, metrics: Metrics) -> dict[str, WebhookEndpoint]:
    """Return the endpoints by URL path."""
    handlers = WebhookHandlers(service, metrics)
    handlers_by_verb = {
        "filter": handlers.handle_filter,
        "prioritize": handlers.handle_prioritize,
        "preempt": handlers.handle_preempt,
    }
    return {
        f"/{verb}": WebhookEndpoint(verb, handler, service, metrics)
        for verb, handler in handlers_by_verb.items()
    }
