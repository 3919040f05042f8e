"""The largest and most expensive inputs that a pod, a request body or a file can contain.

Usage: python -m tests.support.worst_case_inputs CASE

The process limits its own memory and CPU time. The limits are far above what a case needs, and far below what
superlinear growth would need.
"""

import resource
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec

from extender.files.manifest import read_manifest
from extender.files.settings_file import create_cache
from extender.model.placement_spec import MAX_LENGTH
from extender.server import protocol
from extender.topology.slurm import parse_slurm
from extender.util.errors import InputError
from tests.support import objects
from tests.support.in_memory_cluster import InMemoryCluster

_MAX_EXTRA_BYTES = 300 * 2**20
_MAX_CPU_SECONDS = 20
_MAX_ITEM_COUNT = 20_000  # approximately what fits in etcd's limit of 1.5 MiB per pod


def _create_cluster():
    return InMemoryCluster(objects.build_racks({f"a/r{number}": 20 for number in range(25)}))


def _check_pod(cluster, **options):
    """Try to schedule a pod with `options`, then assert that an ordinary pod is still scheduled."""
    name = cluster.create_pod(objects.build_pod("worst-case", **options))
    cluster.schedule_pod(name)
    cluster.advance_time(3)
    assert cluster.schedule_pod(objects.build_pod("ordinary"))
    cluster.delete_pod("ordinary")
    cluster.delete_pod(name)
    cluster.drain_writes()


def _assert_rejected(parse, *args):
    with suppress(InputError):
        parse(*args)
        raise AssertionError(f"expected InputError for {str(args)[:80]}")


def _build_required_node_affinity(terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def check_annotations():
    cluster = _create_cluster()
    tokens = ["[", "(", " ", "a", "a.", "a=", "a,", "1", "1s", "*", "[1-9]", "[1,", "a in (", "n[0-9999],"]
    for token in tokens:
        for key in ("prefer", "near", "pack", "widen-after", "group-by"):
            _check_pod(cluster, placement={key: f"a{token * (MAX_LENGTH // len(token) - 2)}!"})
    counted_hosts = ",".join(f"n{number}*1" for number in range(1000))
    for value in ("a" * 250_000, "n[0-999999999]", "n[0-99][0-99]", counted_hosts):
        _check_pod(cluster, placement={"prefer": value})
    _check_pod(cluster, placement={"exclude": "zone=a," * 1000})
    _check_pod(cluster, placement={f"key-{number}": "" for number in range(_MAX_ITEM_COUNT)})


def check_scheduling_terms():
    cluster = _create_cluster()
    keys = [f"key-{number}" for number in range(_MAX_ITEM_COUNT)]
    requirements = [{"key": key, "operator": "DoesNotExist"} for key in keys]
    affinity = _build_required_node_affinity(
        [{"matchExpressions": [requirement]} for requirement in requirements]
    )
    _check_pod(cluster, nodeSelector=dict.fromkeys(keys, ""), affinity=affinity, placement={"exclude": "a"})
    _check_pod(cluster, tolerations=[{"key": key} for key in keys], placement={"pack": "rack"})
    _check_pod(cluster, affinity=objects.build_preferred_pod_affinity("a", namespaces=keys))
    _check_pod(
        cluster, topologySpreadConstraints=[objects.build_soft_spread_constraint("a", key) for key in keys]
    )


def check_resource_names():
    sidecars = [
        {
            "name": f"c{index}",
            "restartPolicy": "Always",
            "resources": {"limits": {f"example.com/r{index}": "1"}},
        }
        for index in range(_MAX_ITEM_COUNT)
    ]
    _check_pod(_create_cluster(), initContainers=sidecars, nodeName="a-r0-0")


def check_request_bodies():
    pod = {"metadata": {"name": "p"}}
    for body in (
        b"[" * 10**6,
        b'{"Pod":{"x":' + b"[" * 10**6,
        b'{"Pod":{"spec":{"containers":[' + b"{}," * 10**7 + b"{}]}}}",
        b'{"Pod":{"metadata":{"name":"p"}},"NodeNames":[' + b'"ab",' * 10**7 + b'""]}',
        msgspec.json.encode({"Pod": pod, "Nodes": {"items": [pod] * 60_000}}),
    ):
        _assert_rejected(protocol.parse_extender_args, body)


def check_files():
    nested_aliases = "a0: &a0 [1]\n" + "".join(
        f"a{depth + 1}: &a{depth + 1} [{f'*a{depth},' * 9}]\n" for depth in range(30)
    )
    nested_objects = '{"kind": "Pod", "a": ' + '{"a": ' * 700 + "1" + "}" * 701
    quadratic_link = "topology: {links: [{from: 'n[1-9999]', to: 'n[1-9999]', cost: 1}]}"
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "file"
        for text in (
            nested_aliases,
            "a: &a [*a]",
            "[" * 500_000,
            '{"a":' * 100_000,
            nested_objects,
            "a: 1" + ":1" * 400_000,
            quadratic_link,
        ):
            path.write_text(text)
            _assert_rejected(create_cache, path)
            _assert_rejected(read_manifest, path, None)
    _assert_rejected(create_cache, Path("/dev/zero"))


def check_slurm_files():
    chain = "".join(f"SwitchName=s{number + 1} Switches=s{number}\n" for number in range(5000))
    for text in (
        "SwitchName=s Nodes=n[0-999999999]",
        "SwitchName=s Nodes=" + "n[0-9999]," * 100_000,
        "SwitchName=s Nodes=" + "[" * 4_000_000,
        "SwitchName=s " + "a " * 1_000_000,
        "a\\\n" * 300_000,
        "SwitchName=s0\n" + chain,
    ):
        _assert_rejected(parse_slurm, text)


CASES = frozendict(
    annotations=check_annotations,
    scheduling_terms=check_scheduling_terms,
    resource_names=check_resource_names,
    request_bodies=check_request_bodies,
    files=check_files,
    slurm_files=check_slurm_files,
)

if __name__ == "__main__":
    mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + _MAX_EXTRA_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_SECONDS,) * 2)
    CASES[sys.argv[1]]()
