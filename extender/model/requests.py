"""A pod's effective requests, as kube-scheduler computes them."""

from collections.abc import Mapping

from msgspec import Struct

from extender.model.api_types import Container, ContainerStatus, PodObject, PodStatus, Resources
from extender.model.quantities import MIB, Quantity, parse_amount
from extender.model.usage_prior import Limit, UsagePrior, estimate_usage
from extender.util.interning import cache_by_size

# kube-scheduler's non-zero requests: the defaults in scoring for a container without requests.
_SCORING_DEFAULTS = frozendict(cpu=100, memory=200 * MIB)
# Exceeds any node's capacity, while sums of such amounts still fit in int64.
MAX_AMOUNT = 2**50
_MAX_CORES = 100_000.0

type _ResourceList = tuple[tuple[str, Quantity], ...]  # unparsed, and hashable for use as a cache key
# A container's requests in its spec and, during an in-place resize, in its status.
type _ContainerRequests = tuple[_ResourceList, ...]


type ResourceAmounts = tuple[tuple[str, int], ...]  # CPU in millicores


class Requests(Struct, frozen=True, gc=False, cache_hash=True):
    amounts: ResourceAmounts  # includes ("pods", 1)
    cpu: float  # cores, for scoring
    memory: float  # bytes, for scoring
    cpu_limit: Limit
    memory_limit: Limit
    prior: UsagePrior


def compute_effective_requests(pod: PodObject) -> Requests:
    spec, status = pod.spec, pod.status
    statuses = {
        status.name: status for status in (*status.container_statuses, *status.init_container_statuses)
    }
    is_resize_infeasible = any(
        condition.type == "PodResizePending" and condition.reason == "Infeasible"
        for condition in status.conditions
    )

    def get_requests(container: Container) -> _ContainerRequests:
        return _get_resize_requests(
            _get_spec_requests(container.resources), statuses.get(container.name), is_resize_infeasible
        )

    sidecars = [container for container in spec.init_containers if container.restart_policy == "Always"]
    pod_requests: _ContainerRequests = ()
    if spec.resources and spec.resources.requests:
        pod_requests = _get_resize_requests(
            tuple(spec.resources.requests.items()), status, is_resize_infeasible
        )
    return _aggregate_requests(
        tuple(map(get_requests, spec.containers or ())),
        tuple(
            [
                (container.restart_policy == "Always", get_requests(container))
                for container in spec.init_containers
            ]
        ),
        tuple([_get_limits(container.resources) for container in (*(spec.containers or ()), *sidecars)]),
        tuple(spec.resources.requests) if spec.resources else (),
        pod_requests,
        _get_limits(spec.resources),
        tuple(spec.overhead.items()) if spec.overhead else (),
    )


def _get_spec_requests(resources: Resources | None) -> _ResourceList:
    # The API server defaults missing requests to the limits on Pods, but not in templates or files.
    return tuple((resources.limits | resources.requests).items()) if resources else ()


def _get_limits(resources: Resources | None) -> _ResourceList:
    return tuple(resources.limits.items()) if resources else ()


def _get_resize_requests(
    spec_requests: _ResourceList, status: ContainerStatus | PodStatus | None, is_resize_infeasible: bool
) -> _ContainerRequests:
    """Return the request lists whose maximum counts. The kubelet will never apply an infeasible spec."""
    if status is None or status.resources is None:
        return (spec_requests,)
    status_requests = (
        tuple(status.resources.requests.items()),
        tuple((status.allocated_resources or {}).items()),
    )
    return status_requests if is_resize_infeasible else (spec_requests, *status_requests)


@cache_by_size
def _aggregate_requests(
    containers: tuple[_ContainerRequests, ...],
    init_containers: tuple[tuple[bool, _ContainerRequests], ...],
    container_limits: tuple[_ResourceList, ...],
    pod_level_resources: tuple[str, ...],
    pod_requests: _ContainerRequests,
    pod_limits: _ResourceList,
    overhead: _ResourceList,
) -> Requests:
    def aggregate_containers(defaults: Mapping[str, int]) -> dict[str, int]:
        def parse_container(requests: _ContainerRequests) -> dict[str, int]:
            return {**defaults, **_compute_max_amounts(*map(_parse_amounts, requests))}

        sidecar_total: dict[str, int] = {}
        init_peak: dict[str, int] = {}
        for is_sidecar, requests in init_containers:
            # Updated in place: copying every resource for every container would take quadratic time.
            for resource, amount in parse_container(requests).items():
                running_total = sidecar_total.get(resource, 0) + amount
                init_peak[resource] = max(init_peak.get(resource, 0), running_total)
                if is_sidecar:
                    sidecar_total[resource] = running_total
        return _compute_max_amounts(_sum_amounts(sidecar_total, *map(parse_container, containers)), init_peak)

    container_total = aggregate_containers({})
    limits = {
        resource: amount
        for resource, amount in _parse_amounts(pod_limits).items()
        if resource not in container_total
    }
    # A pod's status totals every resource, but only those in spec.resources replace the containers' sum.
    pod_level_amounts = _compute_max_amounts(*map(_parse_amounts, pod_requests))
    pod_level = limits | {
        resource: amount for resource, amount in pod_level_amounts.items() if resource in pod_level_resources
    }
    fit_amounts = _sum_amounts(container_total | pod_level, _parse_amounts(overhead), {"pods": 1})
    scoring_amounts = _sum_amounts(
        aggregate_containers(_SCORING_DEFAULTS) | pod_level, _parse_amounts(overhead)
    )
    cpu = min(scoring_amounts.get("cpu", 0) / 1000, _MAX_CORES)
    memory = float(min(scoring_amounts.get("memory", 0), MAX_AMOUNT))
    cpu_limit = _sum_limits("cpu", container_limits, pod_limits, 1000, _MAX_CORES)
    memory_limit = _sum_limits("memory", container_limits, pod_limits, 1, MAX_AMOUNT)
    return Requests(
        amounts=tuple(
            sorted((resource, min(amount, MAX_AMOUNT)) for resource, amount in fit_amounts.items() if amount)
        ),
        cpu=cpu,
        memory=memory,
        cpu_limit=cpu_limit,
        memory_limit=memory_limit,
        prior=estimate_usage(cpu, memory, cpu_limit, memory_limit),
    )


def _sum_limits(
    resource: str,
    container_limits: tuple[_ResourceList, ...],
    pod_limits: _ResourceList,
    unit: int,
    maximum: float,
) -> Limit:
    """A limit of zero means no limit, and a pod-level limit replaces the containers' limits."""

    def parse_limit(limits: _ResourceList) -> int:
        return parse_amount(resource, dict(limits).get(resource, 0))

    amounts = (
        [pod_limit] if (pod_limit := parse_limit(pod_limits)) else list(map(parse_limit, container_limits))
    )
    return Limit(min(sum(amounts) / unit, maximum), bool(amounts) and all(amounts))


def _parse_amounts(resource_list: _ResourceList) -> dict[str, int]:
    return {resource: parse_amount(resource, quantity) for resource, quantity in resource_list}


def _sum_amounts(*operands: Mapping[str, int]) -> dict[str, int]:
    total: dict[str, int] = {}
    for amounts in operands:
        for resource, amount in amounts.items():
            total[resource] = total.get(resource, 0) + amount
    return total


def _compute_max_amounts(*operands: Mapping[str, int]) -> dict[str, int]:
    return {
        resource: max(operand.get(resource, 0) for operand in operands)
        for amounts in operands
        for resource in amounts
    }
