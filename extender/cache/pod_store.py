"""The pods in the cache, indexed by UID, by namespace and name, by node and by owner."""

from collections import OrderedDict
from collections.abc import Collection

from extender.cache.pod_info import PodInfo

MAX_REMOVED_UIDS = 10_000


class PodStore:
    """Holds every pod that has not finished.

    Two pods can share a name, because kube-scheduler's watch runs ahead of or behind Stowage's. The name
    then maps to the watched pod, and the other pod is stored under a key made from its UID.
    """

    def __init__(self) -> None:
        self.by_uid: dict[str, PodInfo] = {}
        self.by_namespace: dict[str, dict[str, PodInfo]] = {}  # then by name
        self._by_node: dict[int, dict[str, PodInfo]] = {}  # then by UID
        self._by_owner: dict[str, dict[str, PodInfo]] = {}  # by owner UID, then by UID
        self._removed_uids: OrderedDict[str, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self.by_uid)

    def find(self, namespace: str, name: str) -> PodInfo | None:
        return self.by_namespace.get(namespace, {}).get(name)

    def get_on_node(self, node_index: int) -> Collection[PodInfo]:
        """Return the pods that are bound to or assumed on the node."""
        return self._by_node.get(node_index, {}).values()

    def get_by_owner(self, owner_uid: str) -> Collection[PodInfo]:
        return self._by_owner.get(owner_uid, {}).values()

    def add(self, info: PodInfo) -> None:
        self.by_uid[info.pod.uid] = info
        if owner := info.pod.owner:
            self._by_owner.setdefault(owner.uid, {})[info.pod.uid] = info
        by_name = self.by_namespace.setdefault(info.pod.namespace, {})
        if (same_name_pod := by_name.setdefault(info.pod.name, info)) is not info:
            watched, other = (info, same_name_pod) if info.is_watched else (same_name_pod, info)
            by_name[info.pod.name] = watched
            by_name[_get_fallback_key(other)] = other

    def remove(self, info: PodInfo) -> None:
        pod = info.pod
        del self.by_uid[pod.uid]
        if pod.owner:
            _remove_from_index(self._by_owner, pod.owner.uid, pod.uid)
        by_name = self.by_namespace[pod.namespace]
        del by_name[pod.name if by_name.get(pod.name) is info else _get_fallback_key(info)]
        if not by_name:
            del self.by_namespace[pod.namespace]

    def add_to_node(self, info: PodInfo) -> None:
        self._by_node.setdefault(info.node_index, {})[info.pod.uid] = info

    def remove_from_node(self, info: PodInfo) -> None:
        _remove_from_index(self._by_node, info.node_index, info.pod.uid)

    def record_removal(self, uid: str) -> None:
        self._removed_uids[uid] = None
        if len(self._removed_uids) > MAX_REMOVED_UIDS:
            self._removed_uids.popitem(last=False)

    def was_removed(self, uid: str) -> bool:
        """Return whether the watch recently showed that the pod finished or was deleted."""
        return uid in self._removed_uids


def _get_fallback_key(info: PodInfo) -> str:
    return f"/{info.pod.uid}"


def _remove_from_index[Key](index: dict[Key, dict[str, PodInfo]], key: Key, uid: str) -> None:
    del index[key][uid]
    if not index[key]:
        del index[key]
