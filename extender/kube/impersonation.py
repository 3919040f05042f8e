"""The Impersonate-* headers for a kubeconfig user. The Kubernetes client library ignores these fields."""

import re
from urllib.parse import quote

import msgspec

from extender.util.errors import InputError, quote_value

type HeaderList = list[tuple[str, str]]  # a name can repeat

_INVALID_CHARACTER = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


class _Impersonation(msgspec.Struct):
    user: str | None = msgspec.field(name="as", default=None)
    uid: str | None = msgspec.field(name="as-uid", default=None)
    groups: list[str] | None = msgspec.field(name="as-groups", default=None)
    extra: dict[str, list[str] | None] | None = msgspec.field(name="as-user-extra", default=None)


def build_impersonation_headers(user_name: str, user: object) -> HeaderList:
    """Return an empty list if `user` impersonates no one. Raise InputError if its fields are invalid."""
    prefix = f"user {quote_value(user_name)}"
    try:
        impersonation = msgspec.convert(user, _Impersonation)
    except msgspec.ValidationError as error:
        raise InputError(f"{prefix}: {error}") from None
    if not impersonation.user:
        if impersonation.uid or impersonation.groups or impersonation.extra:
            raise InputError(f"{prefix}: as-uid, as-groups and as-user-extra require `as`; set it")
        return []
    if not impersonation.user.strip():
        # The API server treats a blank Impersonate-User as absent, and would authorize the base user.
        raise InputError(f"{prefix}: `as` is blank; set it to a user name, or remove it")
    headers = [("Impersonate-User", impersonation.user)]
    if impersonation.uid:
        headers.append(("Impersonate-Uid", impersonation.uid))
    headers += [("Impersonate-Group", group) for group in impersonation.groups or ()]
    for key, values in (impersonation.extra or {}).items():
        # The API server converts the suffix to lower case, then percent-decodes it.
        headers += [(f"Impersonate-Extra-{quote(key, safe='').lower()}", value) for value in values or ()]
    for _, value in headers:
        if _INVALID_CHARACTER.search(value):
            raise InputError(f"{prefix}: the impersonated value {quote_value(value)} has a control character")
    return headers
