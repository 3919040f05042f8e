"""The nodes on which the pods of a group or an owner failed recently."""

from bisect import insort
from operator import attrgetter
from typing import NamedTuple

from extender.model.owner import GroupKey, Owner
from extender.model.pod import Pod
from extender.util.deadline_queue import DeadlineQueue

FAILURE_TTL = 600.0
# The failure of one member usually makes the running members fail within this many seconds.
_CASCADE_SECONDS = 30.0
_MAX_FAILURES_PER_KEY = 256

type FailureKey = GroupKey | Owner


class Failure(NamedTuple):
    time: float
    placed_at: float
    node: str
    uid: str


class FailureHistory:
    def __init__(self) -> None:
        self.by_key: dict[FailureKey, list[Failure]] = {}  # oldest first
        self._expiry: DeadlineQueue[FailureKey] = DeadlineQueue()

    def record(self, pod: Pod, placed_at: float, failed_at: float, now: float) -> None:
        key = _get_failure_key(pod)
        if key is None or failed_at + FAILURE_TTL <= now:
            return
        failures = self.by_key.setdefault(key, [])
        if not any(failure.uid == pod.uid and failure.time + FAILURE_TTL > now for failure in failures):
            insort(failures, Failure(failed_at, placed_at, pod.node, pod.uid), key=attrgetter("time"))
            del failures[:-_MAX_FAILURES_PER_KEY]
            self._expiry.set(key, failures[-1].time + FAILURE_TTL)

    def get_failed_nodes(self, pod: Pod, now: float) -> list[str]:
        """Return node names, most recent first. Of a cascade of failures, only the first counts."""
        key = _get_failure_key(pod)
        if key is None or key not in self.by_key:
            return []
        causes: list[Failure] = []
        for failure in self.by_key[key]:
            if not (causes and failure.placed_at < causes[-1].time > failure.time - _CASCADE_SECONDS):
                causes.append(failure)
        return list(dict.fromkeys(cause.node for cause in reversed(causes) if cause.time + FAILURE_TTL > now))

    def expire(self, now: float) -> None:
        for key in self._expiry.pop_expired(now):
            del self.by_key[key]


def _get_failure_key(pod: Pod) -> FailureKey | None:
    return pod.group if pod.group and not pod.group.is_single_pod else pod.owner
