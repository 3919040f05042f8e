"""TLS contexts that accept the same certificates as Go clients."""

import ssl
from typing import Any

from extender.util.errors import StowageError


def create_tls_context(
    ca_file: str | None, setting_name: str, credentials: Any = None, *, verify: bool = True
) -> ssl.SSLContext:
    """Trust `ca_file`, or if it is None the system CAs, which are slow to load.

    `setting_name` is the setting that supplied `ca_file`, for the error message.
    """
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except (OSError, ValueError) as error:
        raise StowageError(f"can't load {ca_file}: {error}; set {setting_name} to a PEM file") from None
    # Go requires neither the extensions of strict X.509 validation, nor the root of a trusted intermediate.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if credentials and credentials.cert_file:
        try:
            context.load_cert_chain(credentials.cert_file, credentials.key_file)
        except OSError as error:
            raise StowageError(f"can't load the kubeconfig's certificates: {error}") from None
    return context
