"""Which extended resources are scarce enough that pods without them should keep off their nodes."""

import re

# Matched against the whole resource name, with its vendor domain.
_ACCELERATOR = re.compile(
    r"gpu|fpga|accelerator|neuron|gaudi|ascend|inferentia|(?<![a-z])(?:[tnxi]pu|mlu|dcu|mig)(?![a-z])",
    re.IGNORECASE,
)
# Kubernetes' own resources, and network attachments or host devices that many pods share.
_ORDINARY_DOMAINS = re.compile(
    r"(?:^|\.)(?:kubernetes\.io|k8s\.io|vpc\.amazonaws\.com|kubevirt\.io|openshift\.io|smarter-devices|squat\.ai"
    r"|github\.com|koordinator\.sh)$|^networking\.gke\.io"
)
_MAX_SCARCE_NODE_FRACTION = 0.5


def is_accelerator(resource: str, node_fraction: float) -> bool:
    """`node_fraction` is the fraction of nodes that have the resource. It decides for an unknown vendor."""
    domain, slash, _ = resource.partition("/")
    if not slash:
        return False
    if _ACCELERATOR.search(resource):
        return True
    return not _ORDINARY_DOMAINS.search(domain) and node_fraction <= _MAX_SCARCE_NODE_FRACTION
