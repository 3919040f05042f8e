"""The Jobs, ReplicaSets, ReplicationControllers and StatefulSets that own pods."""

from collections import ChainMap
from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace

from extender.model.owner import SIZED_KINDS, Parent
from extender.model.pod import Pod, apply_parent


@dataclass(slots=True)
class OwnerIndex:
    sizes: MutableMapping[str, int] = field(default_factory=dict)  # desired pod count, by UID
    annotated_uids: set[str] = field(default_factory=set)  # owners that carry placement annotations
    parents: dict[str, Parent] = field(default_factory=dict)  # by UID

    def put(self, uid: str, size: int, annotated: bool) -> int | None:
        """Return the previous size, or None for a new owner."""
        (self.annotated_uids.add if annotated else self.annotated_uids.discard)(uid)
        previous_size = self.sizes.get(uid)
        self.sizes[uid] = size
        return previous_size

    def remove(self, uid: str) -> bool:
        """Return whether the owner was known."""
        self.annotated_uids.discard(uid)
        return self.sizes.pop(uid, None) is not None

    def resolve_workload(self, pod: Pod) -> Pod:
        """Return a newly parsed pod with the workload that its owner chain gives, where that is known."""
        parent = self.parents.get(pod.owner.uid) if pod.owner else None
        if parent is None or (pod.owner and parent == (pod.owner.workload.kind, pod.owner.workload.name)):
            return pod
        return apply_parent(pod, parent)

    def with_default_size(self, uid: str, size: int) -> OwnerIndex:
        """Return a read-only index in which the owner has `size` unless its real size is known."""
        return replace(self, sizes=ChainMap(self.sizes, {uid: size}))

    def get_group_size(self, pod: Pod) -> int | None:
        """Return None if neither the group-size annotation nor a known owner gives the size."""
        if pod.placement and (pod.placement.group_size or pod.placement.group_by):
            return pod.placement.group_size or None
        return self.sizes.get(pod.owner.uid) if pod.owner else 1

    def is_owner_missing(self, pod: Pod) -> bool:
        """Return whether the group's size depends on an owner that the watch has not delivered."""
        if not pod.owner or pod.owner.kind not in SIZED_KINDS or (pod.placement and pod.placement.group_by):
            return False
        return self.get_group_size(pod) is None
