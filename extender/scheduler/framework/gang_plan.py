"""The nodes assigned to the unplaced members of a colocated group."""

from dataclasses import dataclass

from extender.model.pod import PodSignature
from extender.model.requests import ResourceAmounts
from extender.topology.locality import Distances
from extender.util.arrays import Ints, Mask


@dataclass(slots=True)
class GangPlan:
    node_indexes: Ints  # in fill order
    member_counts: dict[PodSignature, Ints]  # aligned with `node_indexes`
    amounts: dict[PodSignature, ResourceAmounts]  # of one member
    signature: PodSignature  # under which the current member is counted
    uncreated_count: int  # members whose pods do not exist yet
    required_mask: Mask | None  # the domain that `within` restricts the group to
    widening_steps: int  # levels or distance tiers needed beyond one domain of the `pack` level
    new_domain: str  # the domain's name, if this cycle chose it
    preferred_mask: Mask | None = None  # the nodes on which the current member follows the plan
    distances: Distances | None = None  # from the domain of `preferred_mask`
    ranked_node: int | None = None  # the current member's node in rank order
    is_host_ranked: bool = False  # rank order applies to nodes too, not only to the domains above them
    segment_mask: Mask | None = None  # the domain of the current member's segment; empty if none holds it
    volume_mask: Mask | None = None  # where the current member leaves every member its volumes

    @property
    def is_required(self) -> bool:
        """Whether a member would stay Pending if other pods took the planned capacity."""
        return self.required_mask is not None or self.segment_mask is not None
