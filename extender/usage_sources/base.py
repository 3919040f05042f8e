"""The interface of a usage source, and the log formatting that the sources share."""

from collections.abc import Iterable
from typing import Protocol

from extender.model.usage_samples import NodeSample, PodSample


class UsageSource(Protocol):
    """Both methods raise StowageError on failure. A result may be lazy: it is consumed in batches."""

    async def fetch_node_samples(self) -> Iterable[NodeSample]: ...

    async def fetch_pod_samples(self) -> Iterable[PodSample]:
        """Called after `fetch_node_samples`, and less often than it in a cluster with many pods."""
        ...


def format_names(names: Iterable[str], max_count: int) -> str:
    """Join the first `max_count` of `names` in sorted order, and count the remainder."""
    sorted_names = sorted(names)
    omitted_count = len(sorted_names) - max_count
    return ", ".join(sorted_names[:max_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
