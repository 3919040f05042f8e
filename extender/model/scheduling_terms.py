"""A pod's native Kubernetes scheduling terms: required constraints and weighted preferences."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from extender.model.api_types import (
    Affinity,
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    PodAffinityTerm,
    PodSpec,
    SpreadConstraint,
    Taint,
    Toleration,
)
from extender.model.selectors import MATCH_NOTHING, Selector, build_selector
from extender.util.interning import intern_value

HOSTNAME_LABEL = "kubernetes.io/hostname"
ANY_NAMESPACE = "*"
# kube-scheduler evaluates terms of any size. The extender does not evaluate terms above these limits, which
# bounds the time that one pod can cost.
MAX_TOTAL_REQUIREMENTS = 256
MAX_VALUES = 5000
MAX_TOLERATIONS = 128
MAX_POD_TERMS = 32  # a term counts once per namespace
MAX_CLUSTER_WIDE_TERMS = 4
CONSTRAINT_LIMITS_DESCRIPTION = (
    f"over {MAX_TOLERATIONS} tolerations, or over {MAX_TOTAL_REQUIREMENTS} requirements or "
    f"{MAX_VALUES} values in its node selector and required node affinity"
)

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")  # no leading zero or plus sign, as Kubernetes requires
_NO_AFFINITY = Affinity()
_TOLERATE_ALL = (Toleration(operator="Exists"),)


class Constraints(Struct, frozen=True, gc=False, cache_hash=True):
    tolerations: tuple[Toleration, ...] = ()
    node_selectors: tuple[Selector, ...] = (Selector(),)  # a node must match at least one
    one_per_node: bool = False  # the pod has a host port, or required anti-affinity to its own labels
    host_skew: int = 0  # maxSkew of a DoNotSchedule hostname spread that selects the pod itself; 0 if none
    exceeds_limits: bool = False  # too large to evaluate, so every node is treated as eligible

    def tolerates(self, taint: Taint) -> bool:
        return any(
            toleration.effect in ("", taint.effect)
            and toleration.key in ("", taint.key)
            and _matches_taint_value(toleration, taint.value)
            for toleration in self.tolerations
        )


def _matches_taint_value(toleration: Toleration, taint_value: str) -> bool:
    if toleration.operator in ("Gt", "Lt"):
        if not (_INTEGER.fullmatch(taint_value) and _INTEGER.fullmatch(toleration.value)):
            return False
        difference = int(taint_value) - int(toleration.value)
        return difference > 0 if toleration.operator == "Gt" else difference < 0
    return toleration.operator == "Exists" or toleration.value == taint_value


class PodTerm(Struct, frozen=True, gc=False, cache_hash=True):
    selector: Selector
    namespaces: tuple[str, ...]
    topology_key: str
    weight: int  # negative for anti-affinity
    is_exact: bool  # False if it cannot be scored, as with a namespaceSelector: namespaces are not watched


class Spread(Struct, frozen=True, gc=False):
    selector: Selector
    topology_key: str
    max_skew: int
    honours_affinity: bool
    honours_taints: bool


class Preferences(Struct, frozen=True, gc=False, cache_hash=True):
    node_terms: tuple[tuple[int, Selector], ...] = ()  # (weight, selector) pairs
    pod_terms: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    terms_for_others: tuple[PodTerm, ...] = ()  # affect the scores of later pods once this pod has a node


NO_CONSTRAINTS = Constraints()
NO_PREFERENCES = Preferences()


def parse_constraints(spec: PodSpec, namespace: str, labels: Mapping[str, str]) -> Constraints:
    affinity = spec.affinity or _NO_AFFINITY
    containers = (*(spec.containers or ()), *spec.init_containers)
    has_host_port = any(
        port.host_port or spec.host_network for container in containers for port in container.ports
    )
    anti_affinity_terms = (
        _parse_pod_term(term, namespace, 0) for term in affinity.pod_anti_affinity.required
    )
    has_self_anti_affinity = any(
        term.topology_key == HOSTNAME_LABEL
        and term.selector.matches(labels)
        and (namespace in term.namespaces or ANY_NAMESPACE in term.namespaces)
        for term in anti_affinity_terms
    )
    one_per_node = has_host_port or has_self_anti_affinity
    selectors = _parse_node_selectors(spec.node_selector or {}, affinity.node_affinity.required)
    if selectors is None or len(spec.tolerations) > MAX_TOLERATIONS:
        return Constraints(_TOLERATE_ALL, one_per_node=one_per_node, exceeds_limits=True)
    max_skews = (
        constraint.max_skew
        for constraint in spec.topology_spread_constraints
        if (constraint.topology_key, constraint.when_unsatisfiable) == (HOSTNAME_LABEL, "DoNotSchedule")
        and _parse_label_selector(constraint.label_selector, {}).matches(labels)
    )
    return intern_value(Constraints(spec.tolerations, selectors, one_per_node, min(max_skews, default=0)))


def _parse_node_selectors(
    node_selector: Mapping[str, str], required: NodeSelector | None
) -> tuple[Selector, ...] | None:
    """Combine `node_selector` with each term of `required`. Return None if the result exceeds the limits."""
    if not (node_selector or required):
        return NO_CONSTRAINTS.node_selectors
    terms = [_parse_node_term(term) for term in required.node_selector_terms] if required else [Selector()]
    if len(node_selector) * len(terms) > MAX_TOTAL_REQUIREMENTS:
        return None
    common_requirements = build_selector(node_selector).requirements
    selectors = tuple(Selector(common_requirements + term.requirements) for term in terms)
    return None if _exceeds_limits(selectors) else selectors


def parse_preferences(spec: PodSpec, namespace: str, labels: Mapping[str, str]) -> Preferences:
    if spec.affinity is None and not spec.topology_spread_constraints:
        return NO_PREFERENCES
    affinity = spec.affinity or _NO_AFFINITY
    pod_terms = tuple(
        _parse_pod_term(term.pod_affinity_term, namespace, sign * term.weight)
        for sign, pod_affinity in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity))
        for term in pod_affinity.preferred
    )
    # kube-scheduler gives an existing pod's required affinity a weight of 1 (hardPodAffinityWeight).
    required_terms = tuple(_parse_pod_term(term, namespace, 1) for term in affinity.pod_affinity.required)
    terms_for_others = pod_terms + required_terms
    node_terms = tuple(
        (term.weight, _parse_node_term(term.preference)) for term in affinity.node_affinity.preferred
    )
    spreads = tuple(
        _parse_spread(constraint, labels)
        for constraint in spec.topology_spread_constraints
        if constraint.when_unsatisfiable == "ScheduleAnyway"
    )
    namespaces = [*term.namespaces for term in terms_for_others]
    selectors = [selector for _, selector in node_terms]
    selectors += [term.selector for term in terms_for_others] + [spread.selector for spread in spreads]
    if (
        len(namespaces) + len(spreads) > MAX_POD_TERMS
        or namespaces.count(ANY_NAMESPACE) > MAX_CLUSTER_WIDE_TERMS
        or _exceeds_limits(selectors)
    ):
        node_terms, pod_terms, spreads = (), (build_unscored_term(namespace),), ()
        terms_for_others = pod_terms if terms_for_others else ()
    return intern_value(Preferences(node_terms, pod_terms, spreads, terms_for_others))


def build_unscored_term(namespace: str) -> PodTerm:
    """Return a placeholder for terms above the limits. It defers node selection to kube-scheduler."""
    return PodTerm(Selector(), (namespace,), HOSTNAME_LABEL, 0, is_exact=False)


def _exceeds_limits(selectors: Sequence[Selector]) -> bool:
    return (
        sum(len(selector.requirements) for selector in selectors) > MAX_TOTAL_REQUIREMENTS
        or sum(selector.size for selector in selectors) > MAX_VALUES
    )


def _parse_node_term(term: NodeSelectorTerm) -> Selector:
    expressions = term.match_expressions + term.match_fields
    return build_selector({}, expressions) if expressions else MATCH_NOTHING


def _parse_label_selector(selector: LabelSelector | None, extra_labels: Mapping[str, str]) -> Selector:
    if selector is None:
        return MATCH_NOTHING
    return build_selector({**extra_labels, **selector.match_labels}, selector.match_expressions)


def _parse_pod_term(term: PodAffinityTerm, namespace: str, weight: int) -> PodTerm:
    namespace_selector = term.namespace_selector
    if namespace_selector:
        namespaces: tuple[str, ...] = (ANY_NAMESPACE,)
        is_exact = not (namespace_selector.match_labels or namespace_selector.match_expressions)
    else:
        namespaces, is_exact = tuple(sorted({*term.namespaces})) or (namespace,), True
    selector = _parse_label_selector(term.label_selector, {})
    return PodTerm(selector, namespaces, term.topology_key, weight, is_exact)


def _parse_spread(constraint: SpreadConstraint, labels: Mapping[str, str]) -> Spread:
    match_labels = {key: labels[key] for key in constraint.match_label_keys if key in labels}
    return Spread(
        selector=_parse_label_selector(constraint.label_selector, match_labels),
        topology_key=constraint.topology_key,
        max_skew=constraint.max_skew,
        honours_affinity=constraint.node_affinity_policy == "Honor",
        honours_taints=constraint.node_taints_policy == "Honor",
    )
