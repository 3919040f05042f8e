"""The pod state machine. A pod counts on a node from the moment that the filter returns that node.

                      assume_pod                     the watch shows spec.nodeName
        PENDING ----------------------> ASSUMED ------------------------------------> BOUND
           ^                             |   |                                          ^
           |  forget_pod; no group, and  |   | group member, and ASSUMED_LOAD_TTL       |
           |  ASSUMED_LOAD_TTL passes or |   | passes or the attempt fails              |
           |  the attempt fails          |   v                                          |
           +-----------------------------+  ASSUMED_DOMAIN -----------------------------+
           ^                                 |
           +---------------------------------+
              forget_pod; ASSUMED_DOMAIN_TTL passes, or FAILED_ATTEMPT_TTL after a failed attempt

A new filter call forgets the pod first, and so does a change of its group or the start of its deletion.
A PENDING pod becomes BOUND directly when another scheduler binds it. A pod can be removed in any state.
"""

from extender.cache.events import CacheEvents
from extender.cache.node_table import NodeTable
from extender.cache.pod_accounting import PodAccounting
from extender.cache.pod_info import PodInfo, PodState
from extender.cache.pod_store import PodStore
from extender.model.api_types import Condition, to_epoch_seconds
from extender.model.api_writes import REJECTION_PREFIX, parse_assumed_node
from extender.model.pod import Pod
from extender.util.deadline_queue import DeadlineQueue
from extender.util.errors import InputError

ASSUMED_LOAD_TTL = 60.0
ASSUMED_DOMAIN_TTL = 600.0  # volume binding can take this long
# The event for an earlier attempt's failure can arrive after a later filter call, so the domain is kept.
FAILED_ATTEMPT_TTL = 5.0


class AssumedPods:
    def __init__(
        self, nodes: NodeTable, pods: PodStore, accounting: PodAccounting, events: CacheEvents
    ) -> None:
        self._nodes = nodes
        self._pods = pods
        self._accounting = accounting
        self._events = events
        self._assumed_expiry: DeadlineQueue[str] = DeadlineQueue()
        self._unwatched_expiry: DeadlineQueue[str] = DeadlineQueue()
        events.pod_removed.append(self._cancel_expiry)

    def register_pod(self, pod: Pod, now: float) -> PodInfo | None:
        """Return the PENDING record of a pod that kube-scheduler is trying to schedule.

        Return None if the watch is ahead of kube-scheduler, and the pod is already bound or removed.
        """
        info = self._pods.by_uid.get(pod.uid)
        is_obsolete = info.state is PodState.BOUND if info else self._pods.was_removed(pod.uid)
        if pod.pending is None or is_obsolete:
            return None
        if info is None:
            self._accounting.add_pod(info := PodInfo(pod, is_watched=False), now)
        elif (info.pod.namespace, info.pod.name) != (pod.namespace, pod.name):
            raise InputError("Pod: metadata.uid belongs to another pod; send the pod's own UID, or none")
        if not info.is_watched:
            self._unwatched_expiry.set(pod.uid, now + ASSUMED_DOMAIN_TTL)
        self.forget_pod(info, now)
        if info.pod != pod and not _is_older(pod, info.pod):
            self.update_pod(info, pod, now)
        if not info.first_attempt:
            condition = pod.pending.placement_condition
            recorded = to_epoch_seconds(condition.last_probe_time if condition else None)
            info.first_attempt = min(recorded or now, now)
        return info

    def assume_pod(self, info: PodInfo, node_name: str, now: float) -> None:
        self._assume(info, node_name, now, now)

    def forget_pod(self, info: PodInfo, now: float) -> None:
        """Return an assumed pod to PENDING. A pod in another state is unchanged."""
        if info.is_assumed:
            self._set_state(info, info.pod, PodState.PENDING, now)
            self._events.change_count += 1

    def forget_all(self, now: float) -> None:
        for info in self._pods.by_uid.values():
            self.forget_pod(info, now)
            info.first_attempt = 0.0

    def restore_pod(self, info: PodInfo, now: float) -> None:
        """After a restart, assume a group member on the node that its Placement condition records."""
        pending = info.pod.pending
        condition = pending and pending.placement_condition
        if not (pending and condition) or info.first_attempt or info.pod.terminating:
            return
        if node_name := parse_assumed_node(condition):
            assumed_at = min(to_epoch_seconds(condition.last_transition_time), now)
            attempt = pending.scheduled_condition
            has_failed_since = (
                attempt
                and _is_failure(attempt)
                and to_epoch_seconds(attempt.last_transition_time) >= assumed_at
            )
            if assumed_at + ASSUMED_DOMAIN_TTL > now and not has_failed_since:
                self._assume(info, node_name, assumed_at, now)

    def apply_watch_event(self, info: PodInfo, pod: Pod, now: float) -> None:
        if not info.is_watched:
            self._unwatched_expiry.cancel(pod.uid)
            self._pods.remove(info)
            info.is_watched = True
            self._pods.add(info)
        # The decision used kube-scheduler's version of the pod, so an older version does not invalidate it.
        if not (info.is_assumed and _is_older(pod, info.pod)):
            self.update_pod(info, pod, now)

    def expire(self, now: float) -> None:
        for uid in self._assumed_expiry.pop_expired(now):
            info = self._pods.by_uid[uid]
            domain_expiry = info.placed_at + ASSUMED_DOMAIN_TTL
            if info.state is PodState.ASSUMED and info.pod.group and domain_expiry > now:
                self._keep_node(info, info.pod, PodState.ASSUMED_DOMAIN, now)
                self._assumed_expiry.set(uid, domain_expiry)
                self._events.change_count += 1
            else:
                self.forget_pod(info, now)
        for uid in self._unwatched_expiry.pop_expired(now):
            self._accounting.remove_pod(self._pods.by_uid[uid])

    def _assume(self, info: PodInfo, node_name: str, assumed_at: float, now: float) -> None:
        self._accounting.set_state(info, info.pod, PodState.ASSUMED, now, node_name, assumed_at)
        self._assumed_expiry.set(info.pod.uid, assumed_at + ASSUMED_LOAD_TTL)

    def update_pod(self, info: PodInfo, pod: Pod, now: float) -> None:
        """Replace the cached pod, and make the transition that the change implies."""
        previous = info.pod
        if pod.node:
            placed_at = now if info.state is PodState.PENDING else info.placed_at
            if pod.started_at and not previous.started_at:
                # Usage begins when the containers start, which can be minutes after binding.
                placed_at = max(placed_at, min(pod.started_at, now))
            self._set_state(info, pod, PodState.BOUND, now, pod.node, placed_at)
        elif not info.is_assumed or pod.group != previous.group or pod.terminating:
            self._set_state(info, pod, PodState.PENDING, now)
        elif not _has_new_failure(previous, pod):
            self._keep_node(info, pod, info.state, now)
        elif pod.group:
            self._keep_node(info, pod, PodState.ASSUMED_DOMAIN, now)
            self._assumed_expiry.set(pod.uid, now + FAILED_ATTEMPT_TTL)
        else:
            self._set_state(info, pod, PodState.PENDING, now)
        self._events.change_count += 1

    def _keep_node(self, info: PodInfo, pod: Pod, state: PodState, now: float) -> None:
        self._accounting.set_state(
            info, pod, state, now, self._nodes.get_name(info.node_index), info.placed_at
        )

    def _set_state(
        self,
        info: PodInfo,
        pod: Pod,
        state: PodState,
        now: float,
        node_name: str = "",
        placed_at: float = 0.0,
    ) -> None:
        """Enter PENDING or BOUND, neither of which expires."""
        self._accounting.set_state(info, pod, state, now, node_name, placed_at)
        self._assumed_expiry.cancel(pod.uid)

    def _cancel_expiry(self, pod: Pod) -> None:
        self._assumed_expiry.cancel(pod.uid)
        self._unwatched_expiry.cancel(pod.uid)


def _is_older(pod: Pod, other: Pod) -> bool:
    return bool(pod.pending and other.pending and pod.pending.version < other.pending.version)


def _has_new_failure(previous: Pod, pod: Pod) -> bool:
    before, after = (version.pending and version.pending.scheduled_condition for version in (previous, pod))
    return bool(after and after != before and _is_failure(after))


def _is_failure(scheduled_condition: Condition) -> bool:
    """Return whether the attempt failed for a reason other than a rejection by Stowage."""
    return scheduled_condition.status == "False" and REJECTION_PREFIX not in scheduled_condition.message
