"""Notifications of changes to the cache."""

from collections.abc import Callable
from dataclasses import dataclass, field

from extender.cache.pod_info import PodInfo
from extender.model.owner import GroupKey
from extender.model.pod import Pod


@dataclass(slots=True)
class CacheEvents:
    # Called with (previous pod or None, new pod, now) for each watch event, before the cache changes.
    pod_updated: list[Callable[[Pod | None, Pod, float], None]] = field(default_factory=list)
    pod_removed: list[Callable[[Pod], None]] = field(default_factory=list)
    # Called with (pod, 1) after a pod's requests start to count on its node, and (pod, -1) before they stop.
    requests_changed: list[Callable[[PodInfo, int], None]] = field(default_factory=list)
    node_added: list[Callable[[int], None]] = field(default_factory=list)  # or updated; with the node index
    node_removed: list[Callable[[int], None]] = field(default_factory=list)  # with the node index
    # Called with (pod, now) after a bound gang member is removed without having succeeded.
    member_lost: list[Callable[[Pod, float], None]] = field(default_factory=list)
    group_removed: list[Callable[[GroupKey], None]] = field(default_factory=list)
    owner_shrunk: list[Callable[[str], None]] = field(default_factory=list)  # or deleted; with its UID
    change_count: int = 0  # of changes that could make a rejected pod schedulable
