"""Warning Events for placement annotations that have no effect."""

from collections.abc import Set

from extender.cache.cluster_cache import ClusterCache
from extender.model.api_writes import ApiWrite, Event, EventReason
from extender.model.owner import MISPLACED_ANNOTATIONS_MESSAGE
from extender.model.pod import Pod
from extender.model.settings import Settings
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.plugins.annotations import validate_annotations
from extender.util.deadline_queue import DeadlineQueue

# Within this time, a scheduler that uses Stowage has called, and the watch has delivered the pod's owner.
_GRACE_SECONDS = 3.0
# Events expire, so without this limit every restart would warn about every old pod again.
_MAX_POD_AGE = 600.0
_MAX_LISTED_LOCATIONS = 5


def describe_foreign_scheduler(settings: Settings, scheduler_name: str) -> str:
    own_name = next(iter(settings.scheduler_names), "stowage")
    return f"{scheduler_name} doesn't call Stowage. Set schedulerName: {own_name}."


def build_unmatched_location_event(state: CycleState) -> Event | None:
    placement = state.placement
    if state.pod.placement is None or validate_annotations(state):
        return None
    unmatched = [
        f"{annotation}: {location}"
        for annotation, locations in (("prefer", placement.prefer), ("exclude", placement.exclude))
        if locations
        for location in state.nodes.topology.resolve_locations(locations)[1][:_MAX_LISTED_LOCATIONS]
    ]
    messages = []
    if unmatched:
        messages.append(
            f"No node matches {', '.join(unmatched)}. Check the names against `stowage topology`."
        )
    if placement.near and not state.targets.near_mask.any():
        namespace = placement.near_namespace or state.pod.namespace
        messages.append(
            f"near matches no scheduled pod in namespace {namespace}. "
            "It takes a label selector, such as app=redis."
        )
    return (
        Event(state.pod, EventReason.LOCATION_UNAVAILABLE, " ".join(messages), once=True)
        if messages
        else None
    )


class IgnoredAnnotationDetector:
    """Finds annotations on pods of a scheduler that does not call Stowage, or on a workload itself."""

    def __init__(
        self, cache: ClusterCache, scheduler_names: Set[str], pending_writes: list[ApiWrite]
    ) -> None:
        self._cache = cache
        self._scheduler_names = scheduler_names
        self._pending_writes = pending_writes
        self._check_deadlines: DeadlineQueue[str] = DeadlineQueue()
        cache.events.pod_updated.append(self._schedule_check)

    def emit_due_warnings(self, now: float) -> None:
        for uid in self._check_deadlines.pop_expired(now):
            if (info := self._cache.pods.by_uid.get(uid)) and (message := self._build_warning(info.pod)):
                self._pending_writes.append(
                    Event(info.pod, EventReason.ANNOTATIONS_IGNORED, message, once=True)
                )

    def _schedule_check(self, previous: Pod | None, pod: Pod, now: float) -> None:
        if pod.placement and pod.scheduler not in self._scheduler_names:
            is_newly_annotated = (
                previous.placement is None if previous else pod.created_at + _MAX_POD_AGE > now
            )
            if is_newly_annotated:
                self._check_deadlines.set(pod.uid, now + _GRACE_SECONDS)
        elif pod.node and previous and not previous.node and pod.owner and not pod.placement:
            self._check_deadlines.set(pod.uid, now + _GRACE_SECONDS)

    def _build_warning(self, pod: Pod) -> str:
        if pod.placement and pod.scheduler not in self._scheduler_names:
            cause = describe_foreign_scheduler(self._cache.settings, pod.scheduler)
            return f"The stowage.scheduler/ annotations have no effect, since {cause}"
        if not pod.placement and pod.owner and pod.owner.uid in self._cache.owners.annotated_uids:
            return MISPLACED_ANNOTATIONS_MESSAGE.format(kind=pod.owner.workload.kind)
        return ""
