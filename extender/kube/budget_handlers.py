"""The event handler of PodDisruptionBudgets."""

from collections.abc import Iterable
from typing import Any

from extender.cache.cluster_cache import ClusterCache
from extender.kube.event_handlers import EventHandler
from extender.model.disruption_budget import DisruptionBudget, DisruptionBudgetObject, parse_disruption_budget


class BudgetEventHandler(EventHandler[DisruptionBudget]):
    kind, path = "PodDisruptionBudget", "/apis/policy/v1/poddisruptionbudgets"
    api_type, is_required = DisruptionBudgetObject, False

    def convert(self, api_object: DisruptionBudgetObject) -> tuple[str, DisruptionBudget]:
        metadata = api_object.metadata
        return metadata.uid or f"{metadata.namespace}/{metadata.name}", parse_disruption_budget(api_object)

    def put(self, key: str, record: DisruptionBudget, now: float) -> None:
        self.cache.budgets.put(key, record)

    def remove(self, key: str, final_record: DisruptionBudget | None, now: float) -> None:
        self.cache.budgets.remove(key)

    def get_known_keys(self) -> Iterable[str]:
        return self.cache.budgets.by_key


def build_budget_handlers(cache: ClusterCache) -> list[EventHandler[Any]]:
    return [BudgetEventHandler(cache)]
