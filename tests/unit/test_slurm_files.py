"""Slurm's Include, topology.yaml, and the warning about hosts that match no node."""

import asyncio
import json
import logging
import os

import pytest

from extender.controller import slurm_monitor
from extender.controller.service import Service
from extender.files.slurm_file import MAX_INCLUDE_COUNT, MAX_INCLUDE_DEPTH, MAX_SLURM_BYTES, read_slurm_file
from extender.topology.slurm import SlurmTopology, parse_slurm
from extender.util.errors import InputError
from tests.support.commands import run_stowage, run_stowage_json
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.in_process_server import InProcessServer
from tests.support.objects import build_node, build_pod

TREE_CONF = "SwitchName=top Switches=s[1-2]\nSwitchName=s1 Nodes=gpu[01-128]\nSwitchName=s2 Nodes=a,b\n"
TREE_YAML = """
- topology: fabric
  cluster_default: true
  tree:
    switches:
      - switch: top
        children: s[1-2]
      - switch: s1
        nodes: gpu[01-128]
      - switch: s2
        nodes: [a, b]
"""
BLOCK_YAML = """
- topology: nvlink
  block:
    block_sizes: [2, 4]
    blocks:
      - block: 010
        nodes: n[1-2]
      - block: spare
"""
RING_YAML = "- {topology: loop, ring: {rings: [{ring: r, nodes: a}]}}\n"


@pytest.fixture
def read_files(tmp_path):
    """Write the files, given as {relative path: text}, and read the first."""

    def write_and_read(texts_by_path):
        for name, text in texts_by_path.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return read_slurm_file(tmp_path / next(iter(texts_by_path)))

    return write_and_read


def build_include_chain(depth):
    files = {f"{index}.conf": f"Include {index + 1}.conf" for index in range(depth)}
    return files | {f"{depth}.conf": TREE_CONF}


def test_include_is_relative_to_the_including_file(read_files, tmp_path):
    top, first_leaf, second_leaf = TREE_CONF.splitlines()
    files = {
        "topology.conf": f"{top}\ninclude leaves/all.conf  # generated\nInclude {tmp_path}/empty.conf",
        "leaves/all.conf": f'INCLUDE "s1.conf"\nInclude ../empty.conf\n{second_leaf}',
        "leaves/s1.conf": first_leaf,
        "s1.conf": "not this file",
        "empty.conf": "",
    }
    assert read_files(files) == parse_slurm(TREE_CONF)


def test_includes_may_be_nested_up_to_the_limit(read_files):
    assert read_files(build_include_chain(MAX_INCLUDE_DEPTH)) == parse_slurm(TREE_CONF)


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"a": "\nInclude b"}, r"^line 2: Include '.*/b': can't be read: No such file"),
        ({"a": "Include b", "b": "\n\nSwitch=s"}, r"^line 1: Include '.*/b': line 3: 'Switch=s' must start"),
        ({"a": "Include d/b", "d/b": "\nInclude ../a"}, r"/d/b': line 2: Include '.*/a': .*includes itself"),
        ({"a": "Include"}, "^line 1: Include has no path"),
        ({"a": "Include ."}, "^line 1: .*expected a regular file"),
        ({"a": "Include b\0"}, "^line 1: .*NUL"),
        ({"a": "Include " + "b" * 9000}, "^line 1: .{,400}File name too long"),
        (build_include_chain(MAX_INCLUDE_DEPTH + 1), r"/10.conf': line 1: .*nested more than 10 deep"),
        ({"a": "Include b\n" * (MAX_INCLUDE_COUNT + 1), "b": ""}, "^line 1001: .*more than 1000 includes"),
        ({"a": "Include b\n" * 2, "b": "#" * (MAX_SLURM_BYTES // 2)}, "^line 2: .*/b': .*more than 8 MiB"),
        ({"topology.conf": TREE_YAML}, r"^line 2: .*name the file \*.yaml"),
    ],
)
def test_conf_error_names_the_file_line_and_cause(read_files, files, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_files(files)


def test_included_pipe_is_rejected_without_blocking(read_files, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="expected a regular file"):
        read_files({"topology.conf": "Include pipe"})


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("topology.yaml", BLOCK_YAML + RING_YAML + TREE_YAML, parse_slurm(TREE_CONF)),
        ("t.YML", TREE_YAML + "- {topology: b, cluster_default: true, flat: true}", parse_slurm(TREE_CONF)),
        ("t.yml", TREE_YAML + "  flat: false\n  block: {}", parse_slurm(TREE_CONF)),
        ("t.yaml", BLOCK_YAML, parse_slurm("BlockName=010 Nodes=n[1-2]")),
        ("t.yaml", "- {topology: a, flat: true}", SlurmTopology()),
        ("t.yaml", "- {topology: a, flat: {alpha_step_rank: true}}", SlurmTopology()),
    ],
)
def test_yaml_gives_the_first_default_or_the_only_topology(read_files, name, text, expected):
    assert read_files({name: text}) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "expected a list of topologies"),
        (TREE_CONF, "expected a list of topologies"),
        (BLOCK_YAML + RING_YAML, "none of the 2 topologies has `cluster_default: true`"),
        (RING_YAML, "topology 'loop': .*ring and torus3d are not supported"),
        (TREE_YAML + "  flat: true", "expected exactly one of"),
        (TREE_YAML.replace("children", "childs"), r"unknown field `childs`.*tree.switches\[0\]"),
        (TREE_YAML.replace("01-128", "9-1"), r"'fabric': tree.switches\[1\]: 'gpu\[9-1\]' has an invalid"),
        (TREE_YAML.replace("s[1-2]", "s[1-3]"), "switch s3 is a child of 'top' but is not defined"),
        (BLOCK_YAML + "        nodes: n2", r"block.blocks\[1\]: host n2 is in two blocks"),
        (f"{TREE_YAML}---{BLOCK_YAML}", "expected one document, got 2"),
    ],
)
def test_yaml_error_names_the_entry_and_cause(read_files, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_files({"topology.yaml": text})


def test_topology_and_rank_report_unmatched_hosts(tmp_path):
    nodes = [build_node(name) for name in ("a.hpc.example", "b", "gpu01", "gpu002", "gpu128")]
    (tmp_path / "topology.yaml").write_text(TREE_YAML)
    (tmp_path / "settings").write_text("topology: {slurmFile: topology.yaml}")
    (tmp_path / "nodes").write_text(json.dumps(nodes))
    (tmp_path / "pod").write_text(json.dumps(build_pod("p", placement={"prefer": "gpu[02-128]"})))
    options = "--snapshot", tmp_path / "nodes", "--config", tmp_path / "settings"
    expected = "No node matches 126 hosts in the Slurm file: gpu02, gpu03, gpu04, gpu05, gpu06 and 121 more."
    assert run_stowage_json("topology", *options)["notes"][0].startswith(expected)
    output = run_stowage("rank", tmp_path / "pod", *options).output
    assert expected in output
    assert "scheduled on gpu128" in output


def test_service_logs_unmatched_hosts_once_per_change(monkeypatch, caplog):
    monkeypatch.setattr(slurm_monitor, "_CHECK_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("gc.freeze", lambda: None)
    caplog.set_level(logging.INFO, "stowage")
    cluster = InMemoryCluster([], {"topology": {"slurmFile": "unused"}}, "BlockName=b Nodes=n[1-3]")
    backend = InProcessServer(cluster).service.backend
    backend.get_tasks, backend.flush_writes = dict, lambda: None

    async def run_pending_tasks():
        for _ in range(10):
            await asyncio.sleep(0)

    async def list_nodes():
        await run_pending_tasks()
        cluster.put_node(build_node("n1"))

    async def add_nodes():
        task = asyncio.create_task(Service(cluster.scheduler, backend).run())
        await run_pending_tasks()
        for name in ("n1", "unlisted-1", "unlisted-2", "n2", "n3", "unlisted-3"):
            cluster.put_node(build_node(name))
            await run_pending_tasks()
        task.cancel()

    backend.wait_until_ready = list_nodes
    asyncio.run(add_nodes())
    assert [message.partition(".")[0] for message in caplog.messages if "Slurm" in message] == [
        "No node matches 2 hosts in the Slurm file: n2, n3",
        "No node matches 1 host in the Slurm file: n3",
        "Every host in the Slurm file now matches a node",
    ]
