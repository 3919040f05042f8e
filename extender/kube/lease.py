"""kube-scheduler's leader election Lease, which identifies the leading replica."""

import re

import msgspec

from extender.kube.client import ApiError, Client
from extender.model.api_types import ApiObject, Timestamp, to_epoch_seconds
from extender.util.errors import InputError, quote_value

_READ_TIMEOUT = 5.0


class LeaseSpec(ApiObject, frozen=True):
    holder_identity: str | None = None
    renew_time: Timestamp | None = None
    lease_duration_seconds: int = 0

    @property
    def holder_hostname(self) -> str:
        """kube-scheduler's identity is `<hostname>_<id>`, and its hostname is the name of its pod."""
        return (self.holder_identity or "").partition("_")[0]

    def is_expired(self, now: float) -> bool:
        if self.renew_time is None:
            return False
        return now > to_epoch_seconds(self.renew_time) + self.lease_duration_seconds


class _Lease(ApiObject, frozen=True):
    spec: LeaseSpec = LeaseSpec()


def build_lease_path(lease: str) -> str:
    """Return the API path of `lease`. Raise InputError unless it has the form NAMESPACE/NAME."""
    if not (match := re.fullmatch(r"([a-z0-9][-a-z0-9]*)/([a-z0-9][-a-z0-9.]*)", lease)):
        raise InputError(
            f"--lease: expected NAMESPACE/NAME, such as stowage/stowage, got {quote_value(lease)}"
        )
    return f"/apis/coordination.k8s.io/v1/namespaces/{match[1]}/leases/{match[2]}"


async def fetch_lease(client: Client, path: str) -> LeaseSpec:
    body = await client.request("GET", path, read_timeout=_READ_TIMEOUT)
    try:
        return msgspec.json.decode(body, type=_Lease).spec
    except msgspec.DecodeError as error:
        raise ApiError(f"GET {path}: the response is not a Lease: {error}") from None
