"""Per-node counts of placed pods: by owner, by label selector, and by pod affinity term."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress

from extender.cache.node_pod_counts import NodePodCounts
from extender.cache.pod_info import NO_NODE, PodInfo
from extender.model.owner import Owner, Workload
from extender.model.pod import Pod
from extender.model.scheduling_terms import ANY_NAMESPACE, PodTerm, build_unscored_term
from extender.model.selectors import Selector

# Every pod that is added or removed is matched against its namespace's and the cluster-wide selectors.
MAX_TRACKED_SELECTORS = 256
MAX_CLUSTER_WIDE_SELECTORS = 32
_MEAN_SELECTOR_SIZE_LIMIT = 4
# The requirements of other pods' terms that one scheduling cycle evaluates.
MAX_REQUIREMENTS_CHECKED = 1024
# Pods times requirements, to start tracking the selectors of one pod's soft terms.
MAX_SEARCH_COST = 1_000_000

type Label = tuple[str, str] | None


@dataclass(slots=True)
class Replicas:
    template: Pod  # any one of them
    counts: NodePodCounts


class PodIndex:
    """Counts the pods that are bound or assumed, and not terminating."""

    def __init__(self, by_namespace: Mapping[str, Mapping[str, PodInfo]]) -> None:
        self._by_namespace = by_namespace
        self._replicas: dict[Workload, dict[Owner, Replicas]] = {}
        # By namespace, least recently used first.
        self._tracked_selectors: dict[str, dict[Selector, NodePodCounts]] = {}
        self._terms: dict[tuple[str, Label], dict[PodTerm, NodePodCounts]] = {}

    def update(self, pod: Pod, node_index: int, delta: int) -> None:
        if pod.terminating:
            return
        if pod.owner:
            self._update_replicas(pod, pod.owner, node_index, delta)
        for namespace in (pod.namespace, ANY_NAMESPACE):
            for selector, counts in self._tracked_selectors.get(namespace, {}).items():
                if selector.matches(pod.labels):
                    counts.add(node_index, delta)
        for term in pod.preferences.terms_for_others:
            self._update_term(term, node_index, delta)

    def get_revisions(self, workload: Workload) -> Mapping[Owner, Replicas]:
        return self._replicas.get(workload, {})

    def count_matching(self, namespace: str, selector: Selector) -> NodePodCounts:
        """The first call scans the namespace's pods. `update` then keeps the result current."""
        if namespace != ANY_NAMESPACE and namespace not in self._by_namespace:
            return NodePodCounts()
        tracked = self._tracked_selectors.setdefault(namespace, {})
        if selector in tracked:
            tracked[selector] = tracked.pop(selector)
        else:
            max_count = MAX_CLUSTER_WIDE_SELECTORS if namespace == ANY_NAMESPACE else MAX_TRACKED_SELECTORS
            total_size = selector.size + sum(other.size for other in tracked)
            while tracked and (
                len(tracked) >= max_count or total_size > max_count * _MEAN_SELECTOR_SIZE_LIMIT
            ):
                oldest = next(iter(tracked))
                total_size -= oldest.size
                del tracked[oldest]
            tracked[selector] = self._scan_pods(namespace, selector)
        return tracked[selector]

    def is_search_within_limit(self, searches: Iterable[tuple[str, Selector]]) -> bool:
        """Return whether `count_matching` for these namespaces and selectors is within MAX_SEARCH_COST."""
        cost = sum(
            sum(map(len, self._get_namespace_pods(namespace))) * (len(selector.requirements) + 1)
            for namespace, selector in searches
            if selector not in self._tracked_selectors.get(namespace, ())
        )
        return cost <= MAX_SEARCH_COST

    def find_terms_selecting(self, pod: Pod) -> Iterator[tuple[PodTerm, NodePodCounts]]:
        """Yield the affinity terms of placed pods that select `pod`, with the counts of those pods."""
        if not self._terms:
            return
        checked_count = 0
        for namespace in (pod.namespace, ANY_NAMESPACE):
            for label in (None, *pod.labels.items()):
                for term, counts in self._terms.get((namespace, label), {}).items():
                    checked_count += len(term.selector.requirements) or 1
                    if checked_count > MAX_REQUIREMENTS_CHECKED:
                        yield build_unscored_term(pod.namespace), NodePodCounts()
                        return
                    if term.selector.matches(pod.labels):
                        yield term, counts

    def forget_namespace(self, namespace: str) -> None:
        self._tracked_selectors.pop(namespace, None)

    def _scan_pods(self, namespace: str, selector: Selector) -> NodePodCounts:
        infos = [*pods.values() for pods in self._get_namespace_pods(namespace)]
        labels = [info.pod.labels for info in infos]
        # One label key at a time, so that each distinct value is evaluated once.
        for key in dict.fromkeys(requirement.key for requirement in selector.requirements):
            values = [pod_labels.get(key) for pod_labels in labels]
            accepted = set(values)
            distinct_count = len(accepted)
            for requirement in selector.requirements:
                if requirement.key == key:
                    default, exceptions = requirement.classify(accepted)
                    if default:
                        accepted -= exceptions
                    else:
                        accepted = exceptions
            if len(accepted) < distinct_count:
                matches = [value in accepted for value in values]
                infos, labels = list(compress(infos, matches)), list(compress(labels, matches))
        counts = NodePodCounts()
        for node_index, count in Counter(
            info.node_index for info in infos if not info.pod.terminating
        ).items():
            if node_index != NO_NODE:
                counts.add(node_index, count)
        return counts

    def _get_namespace_pods(self, namespace: str) -> Iterable[Mapping[str, PodInfo]]:
        if namespace == ANY_NAMESPACE:
            return self._by_namespace.values()
        return [self._by_namespace.get(namespace, {})]

    def _update_replicas(self, pod: Pod, owner: Owner, node_index: int, delta: int) -> None:
        revisions = self._replicas.setdefault(owner.workload, {})
        replicas = revisions.get(owner) or revisions.setdefault(owner, Replicas(pod, NodePodCounts()))
        replicas.counts.add(node_index, delta)
        if not replicas.counts.total:
            del revisions[owner]
            if not revisions:
                del self._replicas[owner.workload]

    def _update_term(self, term: PodTerm, node_index: int, delta: int) -> None:
        for namespace in term.namespaces:
            key = namespace, term.selector.get_required_label()
            terms = self._terms.setdefault(key, {})
            counts = terms.get(term) or terms.setdefault(term, NodePodCounts())
            counts.add(node_index, delta)
            if not counts.total:
                del terms[term]
                if not terms:
                    del self._terms[key]


def has_same_index_keys(pod: Pod, other: Pod) -> bool:
    """Return whether PodIndex counts both versions of a pod identically."""
    return (pod.terminating, pod.labels, pod.owner, pod.preferences, pod.group) == (
        other.terminating,
        other.labels,
        other.owner,
        other.preferences,
        other.group,
    )
