"""The input of a dry run: a pod, and what the scheduler would otherwise learn from its watches."""

from typing import Annotated

from msgspec import Meta

from extender.model.api_types import ApiObject, OwnerReference, PodObject
from extender.model.placement_spec import MAX_GROUP_SIZE

# Each template's report has an entry for every node, and all reports are in memory at once.
MAX_TEMPLATES = 100
# The UID and the revision of a workload that exists only in a dry run.
DRY_RUN_UID = "trial"


class GroupMembers(ApiObject, frozen=True):
    """`count` pending pods with the requests and constraints of `pod`."""

    pod: PodObject
    count: Annotated[int, Meta(ge=1, le=MAX_GROUP_SIZE)]


class RankRequest(PodObject, frozen=True):
    """A Pod, with two optional fields.

    `parent` is the controller of the pod's owner, such as the JobSet of a Job. `groupMembers` lists all pods
    of the pod's group, including that pod, and is ignored if the group already has members.
    """

    parent: OwnerReference | None = None
    group_members: Annotated[tuple[GroupMembers, ...], Meta(max_length=MAX_TEMPLATES)] = ()
