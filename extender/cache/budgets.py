"""PodDisruptionBudgets, indexed by a label that their pods must have."""

from extender.model.disruption_budget import DisruptionBudget
from extender.model.pod import Pod

type _IndexKey = tuple[str, tuple[str, str] | None]  # a namespace and a label


class BudgetIndex:
    def __init__(self) -> None:
        self.by_key: dict[str, DisruptionBudget] = {}
        self._by_label: dict[_IndexKey, dict[str, DisruptionBudget]] = {}

    def put(self, key: str, budget: DisruptionBudget) -> None:
        self.remove(key)
        self.by_key[key] = budget
        self._by_label.setdefault(_get_index_key(budget), {})[key] = budget

    def remove(self, key: str) -> None:
        if budget := self.by_key.pop(key, None):
            budgets = self._by_label[_get_index_key(budget)]
            del budgets[key]
            if not budgets:
                del self._by_label[_get_index_key(budget)]

    def find_budgets(self, pod: Pod) -> list[DisruptionBudget]:
        if not self.by_key:
            return []
        return [
            budget
            for label in (None, *pod.labels.items())
            for budget in self._by_label.get((pod.namespace, label), {}).values()
            if budget.selector.matches(pod.labels)
        ]


def _get_index_key(budget: DisruptionBudget) -> _IndexKey:
    return budget.namespace, budget.selector.get_required_label()
