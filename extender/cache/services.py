"""The label selectors of Services."""

from collections import Counter
from collections.abc import Mapping

from extender.model.pod import Pod
from extender.model.selectors import Selector, build_selector

type _Labels = frozenset[tuple[str, str]]
type _IndexKey = tuple[str, tuple[str, str]]  # a namespace, and one label of a selector


class ServiceIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, tuple[str, _Labels]] = {}  # the namespace and the selector
        self._selectors: dict[_IndexKey, Counter[_Labels]] = {}

    def put(self, uid: str, namespace: str, selector: Mapping[str, str]) -> None:
        """A Service with an empty selector selects no pod."""
        self.remove(uid)
        if labels := frozenset(selector.items()):
            self.by_uid[uid] = namespace, labels
            self._selectors.setdefault((namespace, min(labels)), Counter())[labels] += 1

    def remove(self, uid: str) -> None:
        if uid in self.by_uid:
            namespace, labels = self.by_uid.pop(uid)
            selectors = self._selectors[key := (namespace, min(labels))]
            selectors[labels] -= 1
            if not selectors[labels]:
                del selectors[labels]
            if not selectors:
                del self._selectors[key]

    def find_selector(self, pod: Pod) -> Selector | None:
        """Return the conjunction of the selectors that match the pod, as kube-scheduler does."""
        if not self._selectors:
            return None
        pod_labels = pod.labels.items()
        merged = {
            key: value
            for label in pod_labels
            for labels in self._selectors.get((pod.namespace, label), ())
            if labels <= pod_labels
            for key, value in labels
        }
        return build_selector(merged) if merged else None
