"""The nodes that remain in a scheduling cycle, and the reason that removed each of the others."""

from collections.abc import Callable

import numpy as np

from extender.scheduler.framework.status import NOT_CANDIDATE, Reason, Unschedulable
from extender.util.arrays import Floats, Ints, Mask

FEASIBLE = 255


class FeasibleNodes:
    def __init__(self, candidate_mask: Mask, present: Mask) -> None:
        self.candidate_mask = candidate_mask  # the nodes that kube-scheduler sent
        self.mask = candidate_mask
        self.count = self.candidate_count = int(np.count_nonzero(candidate_mask))
        self.allowed_mask = present  # the nodes that pass `restrict_domain`, whether candidates or not
        # Per node, an index into `reasons`, or FEASIBLE.
        self.reason_indexes = candidate_mask.view(np.uint8) * np.uint8(FEASIBLE)
        self.reasons = [NOT_CANDIDATE]
        self.rejected_counts = [0]  # of candidates, for each of `reasons`
        self.required_reason_count = 1  # the leading `reasons` that come from required filters
        self.status: Unschedulable | None = None  # set when no node remains
        self._retry_at: float | None = None

    def require(
        self, mask: Mask, reason: Reason, get_detail: Callable[[], str], retry_at: float | None = None
    ) -> None:
        """Keep only the nodes in `mask`. If none remains, the pod is unschedulable for `reason`."""
        if self.count:
            self._narrow(self.mask & mask, reason)
            self.required_reason_count = len(self.reasons)
            if not self.count:
                self.status = Unschedulable(reason, get_detail(), retry_at or self._retry_at)

    def restrict_domain(
        self, mask: Mask, reason: Reason, get_detail: Callable[[], str], until: float | None = None
    ) -> None:
        """Like `require`, for a location rule that also applies to the other members of the pod's group.

        `until` is when the rule next allows more nodes.
        """
        self.allowed_mask = self.allowed_mask & mask
        self._retry_at = until or self._retry_at
        self.require(mask, reason, get_detail)

    def reject_pod(self, reason: Reason, detail: str, retry_at: float | None = None) -> None:
        self.require(np.zeros_like(self.mask), reason, lambda: detail, retry_at)

    def prefer(self, mask: Mask, reason: Reason) -> None:
        """Keep only the nodes in `mask`, unless none would remain."""
        remaining = self.mask & mask
        if np.count_nonzero(remaining):
            self._narrow(remaining, reason)

    def prefer_lowest(self, values: Floats | Ints, reason: Reason) -> None:
        self._narrow(self.mask & (values == values[self.mask].min()), reason)

    def _narrow(self, mask: Mask, reason: Reason) -> None:
        count = int(np.count_nonzero(mask))
        if count < self.count:
            self.reason_indexes[self.mask ^ mask] = len(self.reasons)
            self.reasons.append(reason)
            self.rejected_counts.append(self.count - count)
            self.mask, self.count = mask, count
