"""The API server's address and the identity to use there, from a kubeconfig or a service account."""

from pathlib import Path
from typing import Any, NamedTuple

from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import load_incluster_config
from kubernetes.config.kube_config import KubeConfigLoader

from extender.kube.impersonation import HeaderList, build_impersonation_headers
from extender.kube.kubeconfig import is_in_cluster, merge_kubeconfig, translate_kubeconfig_errors
from extender.util.errors import InputError, StowageError, quote_value


class Credentials(NamedTuple):
    configuration: Any  # the library's Configuration: the address, the TLS files and the token
    context: str | None  # None for a service account
    impersonation_headers: HeaderList


def load_credentials(kubeconfig: Path | None, context: str | None) -> Credentials:
    """Load from `kubeconfig`, else $KUBECONFIG, else ~/.kube/config, else the pod's service account."""
    configuration = Configuration()
    with translate_kubeconfig_errors(kubeconfig):
        if is_in_cluster(kubeconfig, context):
            load_incluster_config(configuration)
            credentials = Credentials(configuration, None, [])
        else:
            credentials = _load_from_kubeconfig(configuration, kubeconfig, context)
    if should_bypass_proxies(configuration.host, configuration.no_proxy or ""):
        configuration.proxy = None
    if (configuration.proxy or "").lower().startswith("socks"):
        raise StowageError("SOCKS proxies are not supported; use an HTTP proxy, or `kubectl proxy`")
    return credentials


def _load_from_kubeconfig(configuration: Any, kubeconfig: Path | None, context: str | None) -> Credentials:
    """The token and the impersonation come from one read of the files, so they belong to the same user."""
    config = merge_kubeconfig(kubeconfig)
    if not config.value["contexts"]:
        raise InputError("the file is missing or has no contexts")
    if not (context := context or config.safe_get("current-context")):
        raise InputError("current-context is not set; run `kubectl config use-context`, or give --context")
    if not config["contexts"].get_with_name(context, safe=True):
        raise InputError(f"there is no context {quote_value(context)}; see `kubectl config get-contexts`")
    loader = KubeConfigLoader(config, context, config_base_path=None)
    user_name = loader.current_context["context"].get("user")
    entry = config["users"].get_with_name(user_name, safe=True)
    headers = build_impersonation_headers(user_name, entry.value["user"]) if entry else []
    loader.load_and_set(configuration)
    return Credentials(configuration, context, headers)
