"""Limits on capacity that is reserved for pods that do not exist yet, which no ResourceQuota bounds."""

import math
from typing import NamedTuple

from extender.cache.view import ClusterView
from extender.model.owner import GroupKey
from extender.model.pod import Pod
from extender.util.deadline_queue import DeadlineQueue

MAX_UNCREATED_RESERVED = 2000  # members per namespace
# How long such capacity blocks other pods, once per group. A controller creates a gang's pods in less.
UNCREATED_WINDOW = 15.0
# A window that ends without its pods is charged to the namespace, which repays it at this rate and opens
# no window while it owes more than the limit. So new groups can't chain their windows.
_REPAYMENT_RATE = 0.2
_MAX_DEBT = 5.0


def get_uncreated_allowance(view: ClusterView, pod: Pod) -> int:
    """Return how many uncreated members the pod's group may reserve capacity for."""
    own = view.get_reservation(pod)
    other_count = view.count_uncreated_reserved(pod.namespace) - (own.uncreated_count if own else 0)
    return max(MAX_UNCREATED_RESERVED - other_count, 0)


class _Window(NamedTuple):
    opened_at: float
    ends_at: float
    max_count: float = math.inf  # finite for the replacements of lost members


class UncreatedWindows:
    """The period in which each group's uncreated members may block other pods."""

    def __init__(self) -> None:
        self._windows: dict[GroupKey, _Window] = {}
        self._repaid_at: dict[str, float] = {}  # by namespace
        self._repayments: DeadlineQueue[str] = DeadlineQueue()

    def get_end_time(self, key: GroupKey, uncreated_count: int, now: float) -> float:
        """Return when the group's window ends, and open it if the group has had none."""
        if key not in self._windows:
            has_debt = self._repaid_at.get(key.namespace, 0) > now + _MAX_DEBT / _REPAYMENT_RATE
            self._windows[key] = _Window(now, now if has_debt else now + UNCREATED_WINDOW)
        window = self._windows[key]
        return window.ends_at if uncreated_count <= window.max_count else now

    def open_for_replacement(self, key: GroupKey, now: float, ends_at: float) -> None:
        window = self._windows.get(key)
        slot_count = window.max_count + 1 if window and window.ends_at > now else 1
        self._windows[key] = _Window(now, ends_at, slot_count)

    def close_unfilled(self, key: GroupKey, now: float) -> None:
        """End a window whose pods were not all created."""
        window = self._windows[key]
        self._windows[key] = _Window(now, now)
        if window.max_count == math.inf:
            debt = min(now, window.ends_at) - window.opened_at
            repaid_at = (
                max(self._repaid_at.get(key.namespace, 0), now)
                + min(debt, UNCREATED_WINDOW) / _REPAYMENT_RATE
            )
            self._repaid_at[key.namespace] = min(repaid_at, now + 2 * UNCREATED_WINDOW / _REPAYMENT_RATE)
            self._repayments.set(key.namespace, self._repaid_at[key.namespace])

    def remove_group(self, key: GroupKey) -> None:
        self._windows.pop(key, None)

    def expire(self, now: float) -> None:
        for namespace in self._repayments.pop_expired(now):
            del self._repaid_at[namespace]
