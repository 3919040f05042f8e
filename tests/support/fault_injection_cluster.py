"""A real control plane that Stowage reaches through a FaultInjectionProxy, with its shipped RBAC rules."""

import asyncio
import itertools
from contextlib import ExitStack, suppress

import httpx
import yaml

from extender.cache.cluster_cache import ClusterCache
from extender.controller.live_cluster import LiveCluster
from extender.kube.client import Client
from extender.kube.reflector import STALE_SECONDS, WATCH_TIMEOUT_SECONDS
from extender.model.settings import parse_settings
from extender.scheduler.scheduler import Scheduler
from tests.support import objects
from tests.support.api import build_reference
from tests.support.control_plane import ControlPlane, StowageProcess
from tests.support.integration_cluster import IntegrationCluster
from tests.support.normalized_state import normalize_state
from tests.support.processes import wait_until
from tests.support.programs import ROOT
from tests.support.proxy import FaultInjectionProxy

RACKS = {"a/r1": 3, "a/r2": 3, "b/r1": 3, "b/r2": 3}
FULL_NODE = "a-r1-full"
# Seconds. Well below the 300 s after which kube-scheduler retries every unschedulable pod unprompted.
RECOVERY_TIMEOUT = 120

_SETTINGS = {"load": {"interval": "300ms", "maxAge": "2h"}}
_SHORT_WATCH_TIMEOUT_SECONDS = 2
_INSTALLED_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Lease")


class _InstrumentedProcess(StowageProcess):
    """Runs instrumented_server.py instead of `-m extender`."""

    def __init__(self, timeouts, *args):
        self._script_args = [str(ROOT / "tests/support/instrumented_server.py"), *map(str, timeouts)]
        super().__init__(*args)

    def start(self):
        if self.command[1] == "-m":
            self.command[:3] = ["env", f"PYTHONPATH={ROOT}", self.command[0], "-P", *self._script_args]
        super().start()


class FaultInjectionCluster(IntegrationCluster):
    """With `is_soak`, every timeout keeps its production value and the workload runs for longer."""

    def __init__(self, directory, is_soak=False):
        self.is_soak = is_soak
        self._directory = directory
        self._name_counter = itertools.count()

    def __enter__(self):
        with ExitStack() as self._exit_stack:
            self.control_plane = self._exit_stack.enter_context(ControlPlane(self._directory))
            self.api = self.control_plane.api
            self.http = self._exit_stack.enter_context(httpx.Client(trust_env=False, timeout=60))
            self._create_nodes()
            self._install_rbac()
            self.token_file = self._directory / "token"
            self.issue_token()
            self.proxy = self.start_proxy()
            self.stowage = self.start_stowage(self.proxy)
            self.scheduler = self.start_scheduler()
            self._exit_stack = self._exit_stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def start_proxy(self):
        return self._exit_stack.enter_context(FaultInjectionProxy(self.control_plane.url))

    def issue_token(self):
        """Write a new service account token to `token_file`. Deleting `token_secret` revokes it."""
        secret_name = f"token-{next(self._name_counter)}"
        self.token_secret = self.api.create(build_reference("v1", "Secret", secret_name, "stowage"))
        secret_reference = {"apiVersion": "v1", "kind": "Secret", "name": secret_name}
        path = "/api/v1/namespaces/stowage/serviceaccounts/stowage/token"
        request = {"spec": {"boundObjectRef": secret_reference, "expirationSeconds": 86400}}
        self.token_file.write_text(self.api.request("POST", path, request)["status"]["token"])

    def start_stowage(self, proxy, *args, wait=True, stale_seconds=STALE_SECONDS):
        kubeconfig = yaml.safe_load(self.control_plane.kubeconfig.read_text())
        kubeconfig["clusters"][0]["cluster"] = {"server": proxy.url}
        kubeconfig["users"][0]["user"] = {"tokenFile": str(self.token_file)}
        log_path = self._directory / f"instrumented-{next(self._name_counter)}.log"
        kubeconfig_path, settings_path = log_path.with_suffix(".kubeconfig"), log_path.with_suffix(".yaml")
        kubeconfig_path.write_text(yaml.safe_dump(kubeconfig))
        settings_path.write_text(yaml.safe_dump(_SETTINGS))
        options = ["--kubeconfig", kubeconfig_path, "--config", settings_path, *args]
        watch_timeout = WATCH_TIMEOUT_SECONDS if self.is_soak else _SHORT_WATCH_TIMEOUT_SECONDS
        stowage = _InstrumentedProcess((watch_timeout, stale_seconds), options, log_path, None, wait)
        self._exit_stack.callback(stowage.kill)
        return stowage

    def start_scheduler(self):
        overrides = {} if self.is_soak else {"podMaxBackoffSeconds": 1}
        return self.control_plane.start_scheduler(self.stowage.port, lambda config: config.update(overrides))

    def inject_exception(self, target, error="runtime", call_count=1):
        """Make the method at `target`, an attribute path from the Service, raise `call_count` times."""
        params = {"target": target, "error": error, "call_count": call_count}
        self.http.get(f"{self.stowage.url}/inject", params=params).raise_for_status()

    def fetch_state(self):
        """Return the normalized state of the running extender's cache."""
        return self.http.get(f"{self.stowage.url}/state").json()

    def wait_until(self, predicate, description):
        return wait_until(predicate, RECOVERY_TIMEOUT, description)

    def delete_workloads(self):
        self.api.delete_all("v1", "Pod")
        self.api.delete_all("batch/v1", "Job")
        self.wait_until(lambda: self.get_metric("stowage_pods") == 0, "Stowage to remove the pods")

    def assert_state_matches_fresh_list(self):
        """Assert that the extender's cache converges to a new cache built by listing every object."""

        async def build_expected_state():
            cache = ClusterCache(parse_settings({"load": {"source": "none"}}))
            async with Client(self.control_plane.kubeconfig) as client:
                await LiveCluster(client, Scheduler(cache), None, observe=True).sync_once()
            return normalize_state(cache)

        with suppress(TimeoutError):
            self.wait_until(
                lambda: self.fetch_state() == asyncio.run(build_expected_state()), "the cache to converge"
            )
            return
        assert self.fetch_state() == asyncio.run(build_expected_state())

    def _create_nodes(self):
        self.control_plane.install_metrics_api()
        nodes = [*objects.build_racks(RACKS, cpu=64), objects.build_node(FULL_NODE, 0, zone="a", rack="r1")]
        self.api.create_many(nodes)
        self.api.create_many(objects.build_node_metrics(node["metadata"]["name"], 1) for node in nodes)

    def _install_rbac(self):
        self.ensure_namespace("stowage")
        self.api.create_many(
            manifest
            for manifest in yaml.safe_load_all((ROOT / "deploy/stowage.yaml").read_text())
            # Omit kube-scheduler's roles, which would mask a permission that the extender lacks.
            if manifest and manifest["kind"] in _INSTALLED_KINDS and manifest["metadata"]["name"] == "stowage"
        )
