"""The members of each group of annotated pods."""

from collections import Counter
from dataclasses import dataclass, field, replace

from extender.cache.node_pod_counts import NodePodCounts
from extender.cache.pod_info import PodInfo, PodState
from extender.model.owner import GroupKey
from extender.model.placement_spec import PlacementSpec
from extender.model.pod import Pod, PodSignature


@dataclass(slots=True)
class Group:
    members: dict[str, PodInfo] = field(default_factory=dict)  # by UID, including gated pods
    placed: NodePodCounts = field(default_factory=NodePodCounts)
    placed_signatures: Counter[PodSignature] = field(default_factory=Counter)
    pending_signatures: Counter[PodSignature] = field(default_factory=Counter)
    owners: Counter[str] = field(default_factory=Counter)  # member count by owner UID
    placements: Counter[PlacementSpec | None] = field(default_factory=Counter)  # member count by annotations
    nominated_nodes: Counter[str] = field(default_factory=Counter)  # of the pending members
    last_placed_at: float = 0.0
    preemption_count: int = 0  # since a member was last placed
    preempted_at: float = 0.0
    preempted_node: str = ""

    def update(self, info: PodInfo, delta: int) -> None:
        """Add (`delta` is 1) or remove (-1) a member."""
        pod = info.pod
        if delta > 0:
            self.members[pod.uid] = info
        else:
            del self.members[pod.uid]
        _update_count(self.placements, pod.placement, delta)
        if pod.owner:
            _update_count(self.owners, pod.owner.uid, delta)
        if info.state is not PodState.PENDING:
            self.placed.add(info.node_index, delta)
            self.preemption_count = 0
            _update_count(self.placed_signatures, pod.signature, delta)
            self.last_placed_at = max(self.last_placed_at, pod.bound_at or info.placed_at)
        elif pod.pending and not pod.pending.gated:
            _update_count(self.pending_signatures, pod.signature, delta)
            if pod.pending.nominated_node:
                _update_count(self.nominated_nodes, pod.pending.nominated_node, delta)

    def copy(self) -> Group:
        return replace(
            self,
            members=self.members.copy(),
            placed=self.placed.copy(),
            placed_signatures=self.placed_signatures.copy(),
            pending_signatures=self.pending_signatures.copy(),
            owners=self.owners.copy(),
            nominated_nodes=self.nominated_nodes.copy(),
            placements=self.placements.copy(),
        )


class GroupIndex:
    """Terminating and finished pods are not members."""

    def __init__(self) -> None:
        self.by_key: dict[GroupKey, Group] = {}
        self.gang_members = NodePodCounts()  # the bound members of every gang, terminating ones too

    def get_group(self, pod: Pod) -> Group:
        """Return an empty group if the pod's group has no member in the cache, as in a dry run."""
        return (self.by_key.get(pod.group) if pod.group else None) or Group()

    def update(self, info: PodInfo, delta: int) -> None:
        if info.state is PodState.BOUND and (placement := info.pod.placement) and placement.is_gang:
            self.gang_members.add(info.node_index, delta)
        if (key := info.pod.group) and not info.pod.terminating:
            (self.by_key.get(key) or self.by_key.setdefault(key, Group())).update(info, delta)

    def remove_if_empty(self, key: GroupKey) -> bool:
        is_empty = key in self.by_key and not self.by_key[key].members
        if is_empty:
            del self.by_key[key]
        return is_empty


def _update_count[Key](counts: Counter[Key], key: Key, delta: int) -> None:
    counts[key] += delta
    if not counts[key]:
        del counts[key]
