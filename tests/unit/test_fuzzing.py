"""For any input, every parser returns a value or raises InputError."""

import copy
import json
from contextlib import suppress

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from extender.cache.cluster_cache import ClusterCache
from extender.files.documents import parse_documents
from extender.files.manifest import read_manifest
from extender.files.snapshot import load_snapshot
from extender.model.locations import count_range, expand_range, parse_locations
from extender.model.pod import parse_pod
from extender.model.quantities import parse_amount, parse_duration, parse_usage
from extender.model.selectors import parse_selector
from extender.model.settings import Settings, parse_settings
from extender.server import protocol
from extender.topology.slurm import parse_slurm
from extender.util.errors import InputError
from tests.support import objects, operator_workloads
from tests.support.in_memory_cluster import START_TIME, InMemoryCluster, convert_node, convert_pod

deterministic = settings(
    derandomize=True, database=None, deadline=None, max_examples=80, suppress_health_check=list(HealthCheck)
)

NODES = objects.build_racks({"a/r1": 2, "b/r2": 1})
NODE_NAMES = [node["metadata"]["name"] for node in NODES]
GANG_TEMPLATE = objects.build_pod_template(
    labels={"app": "a"}, placement={"within": "rack", "group-by": "app"}
)
POD = objects.build_pod(
    "p",
    owner=("Job", "j"),
    labels={"app": "a"},
    placement={"pack": "rack", "group-size": 2},
    priority=1,
    affinity=objects.build_preferred_pod_affinity("a")
    | objects.build_preferred_node_affinity(objects.ZONE, "a"),
    topologySpreadConstraints=[objects.build_soft_spread_constraint("a")],
) | {"status": {"conditions": [{"type": "PodScheduled", "lastTransitionTime": "2027-01-01T00:00:00Z"}]}}
POD["metadata"] |= {"resourceVersion": "5", "creationTimestamp": "2027-01-01T00:00:00Z"}
SETTINGS = {
    "topology": {
        "levels": [{"name": "rack", "label": objects.RACK}],
        "links": [{"from": "rack=r1", "to": "b-r2-[0-1]", "cost": 2}],
    },
    "load": {"decay": "1m", "thresholds": {"cpu": 0.5}},
    "priority": {"weights": {"cpu": 2}, "cpuTypes": {"a": 1}},
}
EDGE_CASE_VALUES = [
    *(None, True, 0, -1, 2**31, 10**30, 10**400, 1e-320, 1e308, float("nan"), [], [[]], [None], {}, {"": {}}),
    *("", "-1", "1e999", "9" * 5000, "٣", "²", "\0", "\ud800", "a b", "cluster", "List"),
    *("0001-01-01T00:00:00", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"),
]


def generate_text(*tokens):
    return st.lists(st.sampled_from(tokens) | st.text(max_size=1), max_size=10).map("".join)


def iterate_paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from iterate_paths(value[key], (*path, key))


def generate_mutations(document):
    """Return a strategy that replaces one or two values of `document`, at any depth, with edge cases."""

    def apply_changes(changes):
        root = [copy.deepcopy(document)]
        for path, value in sorted(changes, key=lambda change: -len(change[0])):
            parent, key = root, 0
            for step in path:
                with suppress(LookupError, TypeError):
                    parent[key][step]
                    parent, key = parent[key], step
            with suppress(TypeError):
                parent[key] = copy.deepcopy(value)
        return root[0]

    change = st.tuples(st.sampled_from(list(iterate_paths(document))), st.sampled_from(EDGE_CASE_VALUES))
    return st.lists(change, min_size=1, max_size=2).map(apply_changes)


NUMBERS = generate_text("1", "0", "999", ".", "e", "E", "-", "+", "Mi", "m", "s", "h", "ms", " ", "٣")
LOCATIONS = generate_text(
    "a-r1-", "rack=", "r1", "[", "]", "[0-1]", "[01-3]", "[2,1,1]", "1", "-", ",", "*2", "*", " "
)
SELECTORS = generate_text(
    "app", "a/b", "=", "!=", "!", " in ", " notin ", "(", ")", "(a,b)", ",", ">", "1", " "
)
SLURM = st.lists(
    st.sampled_from(
        [
            *(f"\nSwitchName={name} " for name in ("s", "t", "u", "")),
            *("Nodes=a-r1-[0-1] ", "Nodes=b-r2-0,a-r1-0 ", "Switches=s ", "Switches=t,u ", "\nBlockName=b "),
            *("\\\n", "#", '"', "[", "="),
        ]
    ),
    max_size=8,
).map("".join)
YAML = generate_text(
    *("a: ", "- ", "\n", " ", "&x ", "*x", "<<: ", "{", "}", "[", "]", '"', "? ", "---\n", '{"a": 1}', "0x_"),
    *("!!int ", "!!bool ", "!!set ", "!!binary ", "!!str ", "! ", "2027-13-01", "1:1" * 200 + ".5", "="),
)


def check_scheduling(pod, nodes=NODES, **options):
    cluster = InMemoryCluster(nodes, **options)
    assert {*cluster.scheduler.schedule(pod, NODE_NAMES, START_TIME).node_names} <= {*NODE_NAMES}
    cluster.advance_time(5)


@deterministic
@given(NUMBERS)
def test_parsed_quantities_and_durations_are_never_negative(text):
    assert not parse_usage(text) < 0
    with suppress(InputError):
        assert parse_amount("cpu", text) >= 0
    with suppress(InputError):
        assert parse_duration(text) >= 0


@deterministic
@given(LOCATIONS)
def test_range_expands_to_at_most_its_counted_size(text):
    with suppress(InputError):
        for location in parse_locations(text):
            assert 0 < len(expand_range(location.name)) <= count_range(location.name)


@deterministic
@given(SELECTORS | st.sampled_from(["app", "!app", "app=", "app!=a", "app in (a,b)", "app>1", "app<1"]))
def test_requirement_classify_agrees_with_accepts(text):
    values = {None, "", "a", "b", "0", "1", "12"}
    with suppress(InputError):
        for requirement in parse_selector(text).requirements:
            accepts_unlisted, exceptions = requirement.classify(values)
            rejected = exceptions if accepts_unlisted else values - exceptions
            assert rejected == {value for value in values if not requirement.accepts(value)}


@deterministic
@given(
    st.dictionaries(st.sampled_from(["prefer", "exclude"]), LOCATIONS),
    st.dictionaries(st.sampled_from(["near", "group-by", "near-namespace"]), SELECTORS, max_size=1),
    st.dictionaries(st.sampled_from(["widen-after", "group-size"]), NUMBERS, max_size=1),
    st.dictionaries(
        st.sampled_from(["pack", "within", "near-level"]), generate_text("rack", "host"), max_size=1
    ),
)
def test_any_annotations_yield_a_node_or_a_reason(locations, selectors, numbers, levels):
    cluster = InMemoryCluster(NODES)
    result = cluster.filter_nodes(
        cluster.create_pod(objects.build_pod("p", placement=locations | selectors | numbers | levels))
    )
    assert result.node_names or result.record.status.detail


@deterministic
@given(generate_text("cpu=", "swap=", "1", ".", "0", ",", " ", "e9"))
def test_node_load_scale_is_always_positive(text):
    node = convert_node(objects.build_node("n", annotations={"stowage.scheduler/load-scale": text}))
    assert all(0 < factor < 1e7 for factor in node.load_scale)


@deterministic
@given(SLURM)
def test_accepted_slurm_file_is_usable_for_scheduling(text):
    with suppress(InputError):
        parse_slurm(text)
        check_scheduling(convert_pod(objects.build_pod("p", placement={"prefer": NODE_NAMES[0]})), slurm=text)


@deterministic
@given(YAML)
def test_parsed_documents_never_include_none(text):
    with suppress(InputError):
        assert None not in parse_documents(text)


@deterministic
@given(generate_mutations(SETTINGS))
def test_accepted_settings_are_usable_for_scheduling(document):
    try:
        parse_settings(document)
    except InputError:
        return
    check_scheduling(
        convert_pod(objects.build_pod("p", placement={"prefer": NODE_NAMES[0]})), settings=document
    )


@pytest.mark.parametrize(
    "nodes", [{"NodeNames": NODE_NAMES}, {"Nodes": {"items": [{"metadata": {"name": "n"}}]}}]
)
@deterministic
@given(data=st.data())
def test_accepted_filter_request_can_be_scheduled(nodes, data):
    try:
        args = protocol.parse_extender_args(
            json.dumps(data.draw(generate_mutations({"Pod": POD} | nodes))).encode()
        )
    except InputError:
        return
    check_scheduling(args.pod)


@deterministic
@given(
    generate_mutations(
        {"Pod": {"metadata": {"name": "p"}}, "NodeNameToMetaVictims": {"n": {"Pods": [{"UID": "u"}]}}}
    )
)
def test_preemption_result_is_a_subset_of_the_candidates(body):
    with suppress(InputError):
        _, candidates = protocol.parse_preemption_args(json.dumps(body).encode())
        assert {*protocol.build_preemption_result(candidates)["NodeNameToMetaVictims"]} <= {*candidates}


@deterministic
@given(
    generate_mutations(
        {
            "kind": "List",
            "items": [NODES[0], objects.build_node_metrics(NODE_NAMES[0], 1, timestamp=START_TIME), POD],
        }
    ),
    st.sampled_from([json.dumps, yaml.safe_dump]),
)
def test_accepted_snapshot_has_a_positive_timestamp(tmp_path, document, dump):
    (path := tmp_path / "snapshot").write_text(dump(document))
    with suppress(InputError):
        assert load_snapshot(ClusterCache(Settings()), [path]) > 0


@deterministic
@given(
    generate_mutations(POD)
    | generate_mutations(objects.build_deployment("web", 2, placement={"within": "rack"}))
    | generate_mutations(operator_workloads.build_leader_worker_set("llm", GANG_TEMPLATE, GANG_TEMPLATE))
    | generate_mutations(operator_workloads.build_job_set("jobs", GANG_TEMPLATE, GANG_TEMPLATE))
    | generate_mutations(operator_workloads.build_mpi_job("mpi", GANG_TEMPLATE, GANG_TEMPLATE))
    | generate_mutations(operator_workloads.build_ray_job("ray", GANG_TEMPLATE, GANG_TEMPLATE))
)
def test_accepted_manifest_can_be_scheduled(tmp_path, document):
    (path := tmp_path / "pod").write_text(json.dumps(document))
    try:
        manifest = read_manifest(path, None)
    except InputError:
        return
    for manifest_pod in manifest.pods:
        check_scheduling(parse_pod(manifest_pod.pod))
