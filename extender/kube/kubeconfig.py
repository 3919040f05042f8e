"""Finding and merging kubeconfig files by kubectl's rules, and reading their contexts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import ConfigNode

from extender.util.errors import InputError, StowageError

_DEFAULT_PATH = "~/.kube/config"
_SERVICE_ACCOUNT_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_SECTIONS = ("clusters", "contexts", "users")


def is_in_cluster(kubeconfig: Path | None, context: str | None) -> bool:
    """Return whether the process runs in a pod with no kubeconfig, and so uses its service account."""
    is_specified = kubeconfig or context or os.environ.get("KUBECONFIG")
    return "KUBERNETES_SERVICE_HOST" in os.environ and not (is_specified or _find_files(None))


@contextmanager
def translate_kubeconfig_errors(kubeconfig: Path | None) -> Iterator[None]:
    """Convert the exceptions that an invalid kubeconfig causes to StowageError."""
    try:
        yield
    except (
        ConfigException,
        OSError,
        yaml.YAMLError,
        TypeError,
        AttributeError,
        ValueError,
        RecursionError,
    ) as error:
        reason = " ".join(str(error).split()).removesuffix(".")
        raise StowageError(f"can't use {_get_path_list(kubeconfig)}: {reason}. Check --kubeconfig.") from None


def merge_kubeconfig(kubeconfig: Path | None) -> Any:
    """Return the merged files as a ConfigNode. The first file that sets a name or current-context wins.

    The library's merger takes the last current-context, which can select a different user than kubectl's.
    """
    entries_by_section: dict[str, dict[str, Any]] = {section: {} for section in _SECTIONS}
    current_context = None
    for path in _find_files(kubeconfig):
        with Path(path).open("rb") as file:
            document = yaml.safe_load(file) or {}
        if not isinstance(document, dict):
            raise InputError(f"expected a mapping with clusters, contexts and users in {path}")
        current_context = current_context or document.get("current-context")
        for section, entries_by_name in entries_by_section.items():
            for entry in document.get(section) or ():
                if not isinstance(entry, dict) or "name" not in entry:
                    raise InputError(f"{section}: expected a list of mappings that each have a name")
                # Relative paths in the entry are resolved against `path`.
                node = ConfigNode(f"{section}[name={entry['name']}]", entry, path)
                entries_by_name.setdefault(entry["name"], node)
    sections = {section: list(entries.values()) for section, entries in entries_by_section.items()}
    return ConfigNode("kubeconfig", {**sections, "current-context": current_context})


def read_contexts(kubeconfig: Path | None) -> tuple[dict[str, Any], str | None]:
    """Return the contexts by name, and the name of the current context."""
    with translate_kubeconfig_errors(kubeconfig):
        config = merge_kubeconfig(kubeconfig)
        contexts = {entry["name"]: entry["context"].value for entry in config.value["contexts"]}
        return contexts, config.safe_get("current-context")


def get_default_namespace(kubeconfig: Path | None, context: str | None) -> str:
    """Return the namespace from the same source as the credentials: the service account or the kubeconfig."""
    if is_in_cluster(kubeconfig, context) and _SERVICE_ACCOUNT_NAMESPACE_FILE.exists():
        return _SERVICE_ACCOUNT_NAMESPACE_FILE.read_text().strip()
    contexts, current_context = read_contexts(kubeconfig)
    return str(contexts.get(context or current_context or "", {}).get("namespace") or "default")


def _get_path_list(kubeconfig: Path | None) -> str:
    return str(kubeconfig or os.environ.get("KUBECONFIG") or _DEFAULT_PATH)


def _find_files(kubeconfig: Path | None) -> list[str]:
    paths = map(os.path.expanduser, _get_path_list(kubeconfig).split(os.pathsep))
    return list(filter(os.path.exists, paths))
