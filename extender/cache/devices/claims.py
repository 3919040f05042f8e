"""ResourceClaims and their templates, and which of them belong to which pod."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from extender.model.pod import Pod
from extender.model.resource_claims import (
    EXTENDED_RESOURCE_CLAIM,
    ClaimSource,
    ClaimSpec,
    DeviceClaims,
    ResourceClaim,
)

NO_REQUESTS = ClaimSpec(())


class ResolvedClaim(NamedTuple):
    shared_key: str  # of a claim that the pod names itself; empty for one from a template
    spec: ClaimSpec | None  # None if the object doesn't exist
    claim: ResourceClaim | None


class MultiMap[Key: Hashable](dict[Key, set[str]]):
    def update_member(self, key: Key, member: str, sign: int) -> None:
        """Add `member` to the set of `key` if `sign` is 1, and remove it if it is -1."""
        if sign > 0:
            self.setdefault(key, set()).add(member)
        elif members := self.get(key):
            members.discard(member)
            if not members:
                del self[key]


class ClaimStore:
    """Claims and templates are keyed by `namespace/name`."""

    def __init__(self) -> None:
        self.claims: dict[str, ResourceClaim] = {}
        self.templates: dict[str, ClaimSpec] = {}
        self.pods_by_claim: MultiMap[str] = MultiMap()  # UIDs of the pods that name it in spec or status
        # By pod UID: the claims that were generated for it, or are reserved for it alone.
        self._claims_by_pod: MultiMap[str] = MultiMap()

    def set_claim(self, key: str, claim: ResourceClaim | None) -> set[str]:
        """Add, replace or remove a claim. Return the UIDs of the pods that it concerns."""
        uids = set(self.pods_by_claim.get(key, ()))
        for record, sign in ((self.claims.pop(key, None), -1), (claim, 1)):
            if record and (uid := record.generated_for[0] if record.generated_for else record.sole_consumer):
                self._claims_by_pod.update_member(uid, key, sign)
                uids.add(uid)
        if claim:
            self.claims[key] = claim
        return uids

    def update_references(self, pod: Pod, sign: int) -> None:
        if pod.claims and pod.claims.requested:
            names = [source.object_name for source in pod.claims.requested.sources if not source.is_template]
            for name in (*names, *(name for _, name in pod.claims.generated_names if name)):
                self.pods_by_claim.update_member(f"{pod.namespace}/{name}", pod.uid, sign)

    def get_own_claims(self, pod: Pod) -> list[ResourceClaim]:
        """Return the claims that are deallocated when the pod ends."""
        # A claim in another namespace can name any UID as its owner.
        keys = self._claims_by_pod.get(pod.uid, ())
        return [self.claims[key] for key in sorted(keys) if key.startswith(f"{pod.namespace}/")]

    def has_extended_allocation(self, pod: Pod) -> bool:
        claim = self._find_generated_claim(pod, EXTENDED_RESOURCE_CLAIM)
        return bool(claim and claim.is_allocated)

    def resolve_claims(self, requested: DeviceClaims | None, pod: Pod | None) -> Iterator[ResolvedClaim]:
        """Without `pod`, a template stands for a claim that has not been generated yet."""
        if requested is None:
            return
        seen_keys = set()
        for source in requested.sources:
            key = f"{requested.namespace}/{source.object_name}"
            if source.is_template:
                yield self._resolve_template(key, source, pod)
            elif key not in seen_keys:
                seen_keys.add(key)
                claim = self.claims.get(key)
                yield ResolvedClaim(key, claim.spec if claim else None, claim)

    def _resolve_template(self, key: str, source: ClaimSource, pod: Pod | None) -> ResolvedClaim:
        claim = None
        if pod and pod.claims:
            name = dict(pod.claims.generated_names).get(source.name)
            if name == "":
                return ResolvedClaim("", NO_REQUESTS, None)
            # The pod's status can arrive after the claim's allocation.
            claim = self.claims.get(f"{pod.namespace}/{name}") if name else None
            claim = claim or self._find_generated_claim(pod, source.name)
        return ResolvedClaim("", claim.spec if claim else self.templates.get(key), claim)

    def _find_generated_claim(self, pod: Pod, source_name: str) -> ResourceClaim | None:
        claims = (
            claim for claim in self.get_own_claims(pod) if claim.generated_for == (pod.uid, source_name)
        )
        return max(claims, key=lambda claim: claim.is_allocated, default=None)
