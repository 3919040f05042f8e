"""The devices of pods that have a node while their claims' allocations have not arrived."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from extender.cache.devices.claims import ClaimStore, MultiMap
from extender.cache.devices.matcher import DeviceMatcher
from extender.cache.node_table import NodeTable
from extender.cache.pod_info import PodInfo
from extender.model.pod import Pod
from extender.model.resource_claims import Alternative, Bundle, Selection


class Assumption(NamedTuple):
    bundle: Bundle
    node_index: int
    shared_key: str = ""  # of a claim that several pods may name, and that counts once
    position: int = 0  # among that claim's bundles


def build_class_bundle(class_name: str, count: int) -> Bundle:
    return Bundle(((Alternative(Selection(class_name), count),),))


class AssumedDevices:
    """A placed pod's claim is either assumed here or allocated in the device table, never both."""

    def __init__(self, nodes: NodeTable, claims: ClaimStore, matcher: DeviceMatcher) -> None:
        self._nodes, self._claims, self._matcher = nodes, claims, matcher
        self.totals: dict[Bundle, Counter[int]] = {}  # then by node index
        self.by_pod: dict[str, list[Assumption]] = {}
        self._shared_users: MultiMap[Assumption] = MultiMap()
        self._placed_pods: dict[str, PodInfo] = {}  # those with claims or extended resources
        self._extended_pods: MultiMap[int] = MultiMap()  # by node index
        self._template_pods: MultiMap[str] = MultiMap()  # by the template's key
        self._stale_uids: set[str] = set()
        self._are_all_stale = False

    def update_pod(self, info: PodInfo, sign: int) -> None:
        pod = info.pod
        has_extended_resources = any("/" in resource for resource, _ in pod.requests.amounts)
        if not (pod.claims or has_extended_resources):
            return
        if has_extended_resources:
            self._extended_pods.update_member(info.node_index, pod.uid, sign)
        for source in pod.claims.requested.sources if pod.claims and pod.claims.requested else ():
            if source.is_template:
                self._template_pods.update_member(f"{pod.namespace}/{source.object_name}", pod.uid, sign)
        if sign > 0:
            self._placed_pods[pod.uid] = info
            self._stale_uids.add(pod.uid)
        else:
            del self._placed_pods[pod.uid]
            self._stale_uids.discard(pod.uid)
            self._set_assumptions(pod.uid, [])

    def invalidate_pods(self, uids: Iterable[str]) -> None:
        self._stale_uids.update(uid for uid in uids if uid in self._placed_pods)

    def invalidate_node(self, node_index: int) -> None:
        self.invalidate_pods(self._extended_pods.get(node_index, ()))

    def invalidate_all(self) -> None:
        self._are_all_stale = True

    def invalidate_template(self, key: str) -> None:
        self.invalidate_pods(self._template_pods.get(key, ()))

    def refresh(self) -> None:
        """Bring `totals` and `by_pod` up to date."""
        for uid in self._placed_pods if self._are_all_stale else self._stale_uids:
            info = self._placed_pods[uid]
            self._set_assumptions(uid, list(self.build_assumptions(info.pod, info.node_index)))
        self._stale_uids.clear()
        self._are_all_stale = False

    def find_claim_nodes(self, key: str) -> list[int]:
        """Return the nodes of the placed pods that name the claim."""
        uids = self._claims.pods_by_claim.get(key, ())
        return [self._placed_pods[uid].node_index for uid in uids if uid in self._placed_pods]

    def count_users(self, assumption: Assumption) -> int:
        return len(self._shared_users.get(assumption, ()))

    def build_assumptions(self, pod: Pod, node_index: int) -> Iterator[Assumption]:
        for key, spec, claim in self._claims.resolve_claims(pod.signature.device_claims, pod):
            if spec and not (claim and claim.is_allocated):
                for position, bundle in enumerate(spec.bundles):
                    yield Assumption(bundle, node_index, key, position)
        for resource, amount in pod.requests.amounts:
            if class_name := self._matcher.class_by_resource.get(resource):
                allocatable = self._nodes.allocatable.get(resource)
                has_device_plugin = allocatable is not None and allocatable[node_index] > 0
                if not (has_device_plugin or self._claims.has_extended_allocation(pod)):
                    yield Assumption(build_class_bundle(class_name, amount), node_index)

    def _set_assumptions(self, uid: str, assumptions: list[Assumption]) -> None:
        for items, sign in ((self.by_pod.pop(uid, []), -1), (assumptions, 1)):
            for assumption in items:
                if assumption.shared_key:
                    was_counted = assumption in self._shared_users
                    self._shared_users.update_member(assumption, uid, sign)
                    if was_counted == (assumption in self._shared_users):
                        continue
                counts = self.totals.setdefault(assumption.bundle, Counter())
                counts[assumption.node_index] += sign
                if not counts[assumption.node_index]:
                    del counts[assumption.node_index]
                if not counts:
                    del self.totals[assumption.bundle]
        if assumptions:
            self.by_pod[uid] = assumptions
