"""A group member's rank: its position in the order in which members should be adjacent."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_LEADER_WORKER_SET_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
_KUBEFLOW_INDEX = "training.kubeflow.org/replica-index"
_KUBEFLOW_TYPE = "training.kubeflow.org/replica-type"
_KUBEFLOW_LEADER_TYPES = ("master", "chief", "launcher")
# These are unique only among the pods of one owner.
_OWNER_INDEXES = ("batch.kubernetes.io/job-completion-index", "apps.kubernetes.io/pod-index")
_INDEX = re.compile(r"[0-9]{1,9}")
_NUMBERED_NAME = re.compile(r"(.*)-([0-9]{1,9})")
# A Kubeflow master precedes worker 0.
LEADER_INDEX = -1


class MemberRank(NamedTuple):
    # Separates members whose indexes restart at 0, such as the child Jobs of a JobSet.
    scope: tuple[str, int]
    position: int


_ONE_SCOPE = "", 0


def parse_member_rank(labels: Mapping[str, str], index_label: str, owner_name: str) -> MemberRank | None:
    """Return None if the pod has no index. An empty `index_label` selects the default labels."""
    keys = (index_label,) if index_label else (_LEADER_WORKER_SET_INDEX, _KUBEFLOW_INDEX, *_OWNER_INDEXES)
    key = next((key for key in keys if key in labels), None)
    if key is None or not _INDEX.fullmatch(labels[key]):
        return None
    index = int(labels[key])
    if key in _OWNER_INDEXES:
        match = _NUMBERED_NAME.fullmatch(owner_name)
        return MemberRank((match[1], int(match[2])) if match else (owner_name, 0), index)
    if key == _KUBEFLOW_INDEX and (replica_type := labels.get(_KUBEFLOW_TYPE, "worker").lower()) != "worker":
        if replica_type in _KUBEFLOW_LEADER_TYPES:
            return MemberRank(_ONE_SCOPE, LEADER_INDEX)
        return MemberRank((replica_type, 0), index)
    return MemberRank(_ONE_SCOPE, index)
