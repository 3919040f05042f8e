"""The fields of a PodDisruptionBudget that victim selection uses."""

from msgspec import Struct

from extender.model.api_types import ApiObject, Int32, LabelSelector, Metadata
from extender.model.selectors import MATCH_NOTHING, Selector, build_selector


class DisruptionBudgetSpec(ApiObject, frozen=True):
    selector: LabelSelector | None = None


class DisruptionBudgetStatus(ApiObject, frozen=True):
    disruptions_allowed: Int32 = 0


class DisruptionBudgetObject(ApiObject, frozen=True):
    metadata: Metadata
    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    status: DisruptionBudgetStatus = DisruptionBudgetStatus()


class DisruptionBudget(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    selector: Selector
    disruptions_allowed: int


def parse_disruption_budget(source: DisruptionBudgetObject) -> DisruptionBudget:
    selector = source.spec.selector
    return DisruptionBudget(
        source.metadata.namespace,
        source.metadata.name,
        build_selector(selector.match_labels, selector.match_expressions) if selector else MATCH_NOTHING,
        source.status.disruptions_allowed,
    )
