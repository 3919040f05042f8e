"""The reports' JSON schemas. The CLI imports this module at startup, so it must import only msgspec.

JSON names and Literal values are public: `field(name=...)` keeps a JSON name that differs from the Python
name, and server/openapi.py does the same for class names. Timestamps are seconds since the epoch, by the API
server's clock.
"""

from typing import Literal

from msgspec import Struct, field


class Report(Struct, rename="camel", gc=False):
    """Not tracked by the GC: reports have no cycles, and thousands of tracked objects trigger collections."""


class ResourceUsage(Report):
    """CPU in cores; memory and swap in bytes."""

    cpu: float
    memory: float
    swap: float


class ScoredNode(Report):
    name: str
    priority: float
    terms: dict[str, float]
    capacity: ResourceUsage
    measured: ResourceUsage | None  # None without a fresh usage sample
    predicted: ResourceUsage  # without this pod
    distance: float | None  # None if the pod has no target locations, or none of them reaches the node
    tier: int | None  # 0 is the nearest


class RankedNode(Report):
    name: str
    verdict: Literal["chosen", "candidate", "passed over", "rejected"]
    reason: str
    score: ScoredNode | None


class RankReport(Report):
    pod: str
    chosen: str | None
    unschedulable_reason: str | None = field(name="waiting")
    expected_usage: ResourceUsage = field(name="expected")
    by_requests: bool
    notes: list[str]
    nodes: list[RankedNode]  # best first


class TemplateRankReport(RankReport):
    namespace: str
    kind: str  # this and `name` identify the object in the file
    name: str
    template: str | None  # None if that object has only one pod template


class ManifestRankReport(Report):
    """The output of `stowage rank` for a file with several pod templates."""

    templates: list[TemplateRankReport]  # in file order


class Domain(Report):
    level: str
    name: str
    nodes: list[str]  # direct children only
    children: list[Domain]


class LevelInfo(Report):
    name: str
    labels: list[str]
    node_count: int = field(name="nodes")  # nodes that have a value for this level


class TopologyReport(Report):
    levels: list[LevelInfo]
    root: Domain
    notes: list[str]


class Distance(Report):
    level: str
    path: str
    distance: float | None  # None if unreachable


class DistanceReport(Report):
    source: str
    distances: list[Distance]  # nearest first


NodeState = Literal["ok", "overloaded", "stale", "unread", "cordoned", "down"]


class NodeSummary(Report):
    name: str
    path: str
    state: NodeState
    pod_count: int = field(name="pods")
    capacity: ResourceUsage
    requested: ResourceUsage
    measured: ResourceUsage | None  # None without a fresh usage sample
    correction: ResourceUsage | None  # usage of recently placed pods, minus that of terminated pods
    predicted: ResourceUsage
    sample_age: float | None = field(name="readingAge")  # seconds; None before the first valid sample


class NodesReport(Report):
    notes: list[str]
    nodes: list[NodeSummary]


class Utilization(Report):
    """One resource's load per node, as an integer percentage of the node's capacity."""

    threshold: int
    measured: list[int]
    predicted: list[int]


class LoadReport(Report):
    """The data for the cluster map, in columns. Each per-node list is parallel to `names`."""

    pod_count: int = field(name="pods")
    waiting_count: int = field(name="waiting")
    notes: list[str]
    names: list[str]
    states: list[NodeState]
    fresh: list[bool]
    cpu: Utilization
    memory: Utilization


class ReservationSummary(Report):
    pod_count: int = field(name="pods")
    nodes: list[str]
    is_required: bool = field(name="firm")  # if False, a pod that fits nowhere else may use the capacity
    ttl_seconds: float = field(name="secondsLeft")
    # The defaults let the CLI read the report of an older extender.
    kind: Literal["starting", "replacement", "preempting", "waiting"] = "starting"
    namespace: str = ""  # this and `group` identify the group that the capacity is reserved for
    group: str = ""
    resources: dict[str, float] = {}  # totals; CPU in cores, memory and storage in bytes
    uncreated_count: int = field(default=0, name="uncreated")  # of `pod_count`
    priority: int = 0  # pods of a higher priority may use the capacity
    blocks_equal_priority: bool = True
    expires_at: float = 0.0


class GroupSummary(Report):
    namespace: str
    name: str
    size: int | None
    placed_count: int = field(name="placed")
    waiting_count: int = field(name="waiting")
    failed_count: int = field(name="failed")  # within FAILURE_TTL
    nodes: list[str]
    domain_counts: dict[str, int] = field(name="spans")  # by level
    reservation: ReservationSummary | None = field(name="hold")
    avoided_nodes: list[str] = field(name="avoided")
    unschedulable_reason: str | None = field(name="waitsFor")


class NamespaceTotal(Report):
    namespace: str
    group_count: int = field(default=0, name="groups")
    placed_count: int = field(default=0, name="placed")
    waiting_count: int = field(default=0, name="waiting")
    failed_count: int = field(default=0, name="failed")
    reserved_count: int = field(default=0, name="held")


class GroupsReport(Report):
    groups: list[GroupSummary]  # those with waiting pods or a reservation first
    omitted_count: int = field(name="omitted")  # groups beyond the limit; the totals include them
    namespaces: list[NamespaceTotal]


class DecisionSummary(Report):
    namespace: str
    pod: str
    time: float
    node: str | None  # the chosen node
    reason: str | None  # why no node was chosen
    is_waiting: bool = field(name="waiting")  # the pod is still in the unschedulable queue


class DecisionsReport(Report):
    time: float
    decisions: list[DecisionSummary]  # a few waiting pods first, then newest first


class FilterRejection(Report):
    rule: str
    reason: str
    node_count: int = field(name="nodes")


class Decision(Report):
    time: float
    node_count: int = field(name="nodes")  # in the cluster
    rejections: list[FilterRejection] = field(name="removed")  # in pipeline order
    feasible_count: int = field(name="left")
    chosen: str | None
    shortlist_size: int = field(name="shortlisted")  # above 1 if kube-scheduler made the final choice
    domain: str | None  # set if this decision selected the group's domain
    expected_usage: ResourceUsage | None = field(name="expected")
    by_requests: bool
    top_nodes: list[ScoredNode] = field(name="best")  # the chosen node first


class NodeExplanation(Report):
    name: str
    verdict: Literal["chosen", "candidate", "removed", "unknown"]
    reason: str
    priority: float | None = None


class PodEvent(Report):
    reason: str
    message: str


Cause = Literal[
    "chosen",
    "preferences",
    "bound elsewhere",
    "binding",
    "not bound",
    "refused",
    "no record",
    "observing",
    "other scheduler",
    "gated",
    "built-in filters",
    "scheduler error",
    "extender down",
    "scheduler down",
    "not tried",
    "not asked",
]


class Explanation(Report):
    pod: str
    time: float
    node: str | None  # the node that the pod is bound to
    cause: Cause
    summary: str
    hint: str | None = field(default=None, name="remedy")
    retry_at: float | None = field(default=None, name="until")  # when a timer may make the pod schedulable
    decision: Decision | None = None
    node_explanation: NodeExplanation | None = field(default=None, name="whyNot")
    reservation: ReservationSummary | None = None  # of a pending pod's own group
    blocking_reservations: list[ReservationSummary] = field(default_factory=list, name="blockedBy")
    is_preemption_vetoed: bool = field(default=False, name="preemptionVetoed")
    notes: list[str] = []
    events: list[PodEvent] = []  # set by the CLI; the server does not read Events
