"""A real control plane on loopback, with no kubelets: pods are bound to Node objects, and never run."""

import itertools
import secrets
import ssl
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import httpx
import yaml

from tests.support.api import ApiClient, JsonObject
from tests.support.custom_resources import define_custom_resource
from tests.support.processes import Process, reserve_port, wait_until
from tests.support.programs import ROOT, get_program_path

SCHEDULER_CONFIG = ROOT / "deploy" / "scheduler-config.yaml"
CONTROLLERS = ("job", "cronjob", "deployment", "replicaset", "statefulset", "garbage-collector")

# Every server is started by this module, on loopback, with a newly generated self-signed certificate.
_TLS_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS_CONTEXT.check_hostname = False
_TLS_CONTEXT.verify_mode = ssl.CERT_NONE


def probe_url(url: str, **headers: str) -> bool:
    """Return whether a GET of `url` succeeds with a 2xx status."""
    try:
        return httpx.get(url, headers=headers, verify=_TLS_CONTEXT, trust_env=False).is_success
    except httpx.TransportError:
        return False


class StowageProcess(Process):
    """A `stowage serve` process. It keeps its ports across `restart`."""

    def __init__(self, args: Sequence[object], log_path: Path, port: int | None, wait: bool) -> None:
        self.port = port or reserve_port()
        self.metrics_port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.metrics_url = f"http://127.0.0.1:{self.metrics_port}"
        port_flags = ["--port", self.port, "--metrics-port", self.metrics_port]
        health_url = f"{self.metrics_url}/{'readyz' if wait else 'livez'}"
        super().__init__(
            [sys.executable, "-m", "extender", "serve", *port_flags, *args],
            log_path,
            lambda: probe_url(health_url),
        )


class ControlPlane:
    """etcd and kube-apiserver. Exiting the context kills them and every process from a `start_*` method.

    Logs and data are written to `directory`. `api_server_args` are appended to the API server's command line.
    """

    def __init__(self, directory: Path, api_server_args: Sequence[str] = ()) -> None:
        self.directory = Path(directory)
        self._api_server_args = api_server_args
        self._processes: list[Process] = []
        self._file_counter = itertools.count(1)
        self._token = secrets.token_hex(16)
        self._port = reserve_port()
        self.etcd_url = f"http://127.0.0.1:{reserve_port()}"
        self.url = f"https://127.0.0.1:{self._port}"
        self.api = ApiClient(self.url, self._token, _TLS_CONTEXT)

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            self._start_etcd()
            self._start_api_server()
            wait_until(
                lambda: self.api.http.get("/api/v1/namespaces/default").is_success,
                30,
                "the default namespace",
            )
        except BaseException:
            self.__exit__()
            raise
        self.kubeconfig = self.write_kubeconfig(self._token)
        return self

    def __exit__(self, *_: object) -> None:
        self.api.http.close()
        for process in reversed(self._processes):
            process.kill()

    def write_kubeconfig(self, token: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.directory / "certs/apiserver.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        return self._write_yaml("kubeconfig", config)

    def stop_api_server(self) -> None:
        """Send SIGKILL, because a graceful shutdown would wait 60 s for open watches."""
        self._api_server.kill()

    def restart_api_server(self) -> None:
        """Stop the API server if it is running, and start it on the same port."""
        self.stop_api_server()
        self._api_server.start()

    def compact_etcd(self) -> None:
        """Discard old revisions. The API server's watch cache retains some until it restarts."""
        with httpx.Client(base_url=f"{self.etcd_url}/v3", trust_env=False) as etcd:
            put_response = etcd.post("/kv/put", json={"key": "AA=="}).raise_for_status()
            compaction = {"revision": put_response.json()["header"]["revision"], "physical": True}
            etcd.post("/kv/compaction", json=compaction).raise_for_status()

    def install_metrics_api(self) -> None:
        """Serve metrics.k8s.io as CRDs, so that tests can create and patch its objects."""
        define_custom_resource(self.api, "metrics.k8s.io/v1beta1", "nodes", "NodeMetrics", "Cluster")
        define_custom_resource(self.api, "metrics.k8s.io/v1beta1", "pods", "PodMetrics", "Namespaced")

    def start_scheduler(
        self, extender_port: int, edit_config: Callable[[JsonObject], object] | None = None
    ) -> Process:
        """Start kube-scheduler with SCHEDULER_CONFIG, which `edit_config` may modify in place."""
        config = yaml.safe_load(SCHEDULER_CONFIG.read_text())
        config["clientConnection"]["kubeconfig"] = str(self.kubeconfig)
        config["leaderElection"] = {"leaderElect": False}
        config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{extender_port}"
        if edit_config:
            edit_config(config)
        return self.start_scheduler_with_config(config)

    def start_scheduler_with_config(self, config: JsonObject, args: Sequence[str] = ()) -> Process:
        """Start kube-scheduler with `config` unmodified, and wait until its caches have synced."""
        path, port = self._write_yaml("kube-scheduler", config), reserve_port()
        command = [
            get_program_path("kube-scheduler"),
            f"--config={path}",
            *self._build_serving_flags(port),
            *args,
        ]
        readiness_url = f"https://127.0.0.1:{port}/readyz"
        return self._register_process(
            Process(command, path.with_suffix(".log"), lambda: probe_url(readiness_url))
        )

    def start_controllers(self) -> Process:
        """Start kube-controller-manager with only the workload controllers and the garbage collector."""
        port = reserve_port()
        command = [
            get_program_path("kube-controller-manager"),
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(f'{name}-controller' for name in CONTROLLERS)}",
            "--leader-elect=false",
            "--kube-api-qps=2000",
            "--kube-api-burst=4000",
            *self._build_serving_flags(port),
        ]
        readiness_url = f"https://127.0.0.1:{port}/healthz"
        return self._register_process(
            Process(
                command,
                self._build_file_path("kube-controller-manager", "log"),
                lambda: probe_url(readiness_url),
            )
        )

    def start_stowage(
        self,
        settings: JsonObject | None = None,
        args: Sequence[str] = (),
        port: int | None = None,
        kubeconfig: Path | None = None,
        wait: bool = True,
    ) -> StowageProcess:
        """Start `stowage serve`, and wait until /readyz succeeds or, with `wait=False`, /livez."""
        path = self._write_yaml("stowage", settings or {})
        options = ["--kubeconfig", kubeconfig or self.kubeconfig, "--config", path, *args]
        return self._register_process(StowageProcess(options, path.with_suffix(".log"), port, wait))

    def _start_etcd(self) -> None:
        peer_url = f"http://127.0.0.1:{reserve_port()}"
        command = [
            get_program_path("etcd"),
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
        ]
        self._register_process(
            Process(command, self.directory / "etcd.log", lambda: probe_url(f"{self.etcd_url}/health"))
        )

    def _start_api_server(self) -> None:
        token_file, cert_directory = self.directory / "tokens.csv", self.directory / "certs"
        token_file.write_text(f"{self._token},admin,admin,system:masters\n")
        command = [
            get_program_path("kube-apiserver"),
            f"--etcd-servers={self.etcd_url}",
            f"--cert-dir={cert_directory}",
            f"--token-auth-file={token_file}",
            # The serving key, generated before these flags are read, also signs service account tokens.
            f"--service-account-key-file={cert_directory / 'apiserver.key'}",
            f"--service-account-signing-key-file={cert_directory / 'apiserver.key'}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *self._build_serving_flags(self._port),
            *self._api_server_args,
        ]

        def is_ready() -> bool:
            return probe_url(f"{self.url}/readyz", Authorization=f"Bearer {self._token}")

        self._api_server = self._register_process(
            Process(command, self.directory / "kube-apiserver.log", is_ready)
        )

    @staticmethod
    def _build_serving_flags(port: int) -> list[str]:
        return ["--bind-address=127.0.0.1", f"--secure-port={port}"]

    def _register_process[P: Process](self, process: P) -> P:
        self._processes.append(process)
        return process

    def _build_file_path(self, name: str, extension: str) -> Path:
        return self.directory / f"{name}-{next(self._file_counter)}.{extension}"

    def _write_yaml(self, name: str, content: JsonObject) -> Path:
        path = self._build_file_path(name, "yaml")
        path.write_text(yaml.safe_dump(content))
        return path
