"""How many pods fit on a node by their DRA devices."""

import itertools
import random
from functools import cache

import pytest

from extender.cache.devices.index import NO_DEMAND
from extender.cache.view import ClusterView
from tests.support.device_selectors import ATTRIBUTES
from tests.support.devices import (
    DRIVER,
    NIC_DRIVER,
    build_allocated_claim,
    build_claim,
    build_claim_references,
    build_claim_template,
    build_device,
    build_device_class,
    build_generated_claim,
    build_request,
    build_slice,
    build_template_references,
    put_device_objects,
    remove_device_objects,
)
from tests.support.in_memory_cluster import InMemoryCluster, convert_pod
from tests.support.objects import GPU, build_node, build_pod

LARGE, SMALL = (f'{ATTRIBUTES}.size == "{size}"' for size in ("large", "small"))
SAME_NUMA = {"matchAttribute": "example.com/numa"}
TAINT = {"taints": [{"key": "broken", "effect": "NoSchedule"}]}
PARTITION = {"consumesCounters": [{"counterSet": "gpu"}]}


class DeviceCluster(InMemoryCluster):
    """Nodes a and b, and the classes of two drivers."""

    def __init__(self, *manifests):
        super().__init__([build_node("a"), build_node("b")])
        self.devices = self.cache.devices
        self.put(build_device_class(), build_device_class(NIC_DRIVER), *manifests)

    def put(self, *manifests):
        put_device_objects(self.cache, *manifests)

    def add_pod(self, name, template="t", **options):
        options = options or {"resourceClaims": build_template_references(template)}
        return self.pods[self.create_pod(build_pod(name, **options))]

    def assume_pod(self, manifest, node_name="a"):
        info = self.cache.assumed.register_pod(convert_pod(manifest), self.now)
        self.cache.assumed.assume_pod(info, node_name, self.now)

    def get_view(self):
        return ClusterView(self.cache, self.now)

    def get_demand(self, template="t", **options):
        options = options or {"resourceClaims": build_template_references(template)}
        return self.devices.get_demand(convert_pod(build_pod("probe", **options)).signature)

    def get_free(self, resource, node_name="a", view=None):
        return (view or self.get_view()).get_free(resource)[self.cache.nodes.indexes[node_name]]

    def count_fits(self, template="t", node_name="a", view=None):
        demand = self.get_demand(template)
        assert not demand.uncountable_reason
        return min(self.get_free(name, node_name, view) // amount for name, amount in demand.amounts)


def build_devices(sizes, numa_nodes=None):
    """`sizes` has an L or an S for each device, and `numa_nodes` a digit."""
    return [
        build_device(
            f"device-{index}",
            "80Gi" if size == "L" else "16Gi",
            size="large" if size == "L" else "small",
            **({"example.com/numa": int(numa_nodes[index])} if numa_nodes else {}),
        )
        for index, size in enumerate(sizes)
    ]


def test_pod_without_claims_has_the_shared_empty_demand():
    assert DeviceCluster(build_slice("a", 1)).get_demand(gpus=1) is NO_DEMAND


@pytest.mark.parametrize(
    ("requests", "expected"),
    [
        ([build_request(3)], 2),
        ([build_request(1, LARGE)], 2),
        ([build_request(1, capacity={"requests": {"memory": "40Gi"}})], 2),
        ([build_request(1), build_request(1)], 4),
        ([build_request(1, LARGE), build_request(4, SMALL)], 1),
        # The second request may take the other large device.
        ([build_request(1, LARGE), build_request(3)], 1),
        ([[build_request(1, LARGE), build_request(1, SMALL)]], 8),
        ([[build_request(1, LARGE), build_request(2, SMALL)]], 5),
        ([[build_request(4), build_request(2)]], 2),
        ([build_request("All", SMALL)], 1),
        ([build_request(9)], 0),
    ],
)
def test_requests_are_counted(requests, expected):
    cluster = DeviceCluster(build_slice("a", build_devices("LLSSSSSS")), build_claim_template("t", *requests))
    assert (cluster.count_fits(), cluster.count_fits(node_name="b")) == (expected, 0)
    assert cluster.get_demand().has_alternatives == isinstance(requests[0], list)


def test_match_attribute_counts_each_group_of_devices_separately():
    gpu, nic = build_request(), build_request(class_name=NIC_DRIVER)
    pairs = [SAME_NUMA | {"requests": ["r0", "r1"]}, SAME_NUMA | {"requests": ["r2", "r3"]}]
    cluster = DeviceCluster(
        build_slice("a", build_devices("LLLLLL", "000111")),
        build_slice("a", build_devices("SSSSS", "00001"), driver=NIC_DRIVER),
        build_claim_template("two", build_request(2), constraints=[SAME_NUMA]),
        build_claim_template("pair", gpu, nic, constraints=[SAME_NUMA]),
        build_claim_template("pairs", gpu, nic, gpu, nic, constraints=pairs),
        build_claim_template("absent", gpu, constraints=[{"matchAttribute": "example.com/absent"}]),
    )
    assert [cluster.count_fits(name) for name in ("two", "pair", "pairs", "absent")] == [2, 4, 2, 0]


@pytest.mark.parametrize("seed", range(4))
def test_count_holds_whichever_devices_are_allocated(seed):
    """Compares with an exhaustive search for the allocator's worst choices."""
    rng = random.Random(seed)
    for _ in range(40):
        sizes, numa_nodes = rng.choices("LS", k=7), rng.choices("01", k=7)
        is_constrained = rng.random() < 0.4
        requests = [
            [(rng.randint(1, 2), rng.choice(["L", "S", "LS"])) for _ in range(rng.choice([1, 1, 2]))]
            for _ in range(rng.randint(1, 2))
        ]
        expected = count_guaranteed_fits(sizes, numa_nodes if is_constrained else "0" * 7, requests)
        selectors = {"L": [LARGE], "S": [SMALL], "LS": []}
        manifests = [[build_request(count, *selectors[key]) for count, key in item] for item in requests]
        cluster = DeviceCluster(
            build_slice("a", build_devices(sizes, numa_nodes)),
            build_claim_template("t", *manifests, constraints=[SAME_NUMA] if is_constrained else []),
        )
        fit_count = cluster.count_fits()
        assert bool(expected) <= fit_count <= expected, (sizes, numa_nodes, requests, is_constrained)
        for index in range(fit_count):
            cluster.assume_pod(cluster.add_pod(f"p{index}"))
            assert fit_count - index - 1 <= cluster.count_fits() <= expected - index - 1


def count_guaranteed_fits(sizes, groups, requests):
    @cache
    def count_fits(free):
        # The allocator takes the first variant that it can, and any devices for it.
        for variant in itertools.product(*requests):
            choices = [
                itertools.combinations([index for index in free if sizes[index] in allowed], count)
                for count, allowed in variant
            ]
            allocations = [
                set(devices)
                for devices in (sum(choice, ()) for choice in itertools.product(*choices))
                if len(set(devices)) == len(devices) and len({groups[index] for index in devices}) == 1
            ]
            if allocations:
                return 1 + min(count_fits(free - devices) for devices in allocations)
        return 0

    return count_fits(frozenset(range(len(sizes))))


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        ([build_slice("a", [build_device("d", fields=PARTITION)])], "partitionable"),
        ([build_slice("a", [build_device("d", fields={"allowMultipleAllocations": True})])], "shared"),
        ([build_slice("a", [build_device("d", fields=TAINT)])], "taints"),
        ([build_slice(None, 4)], "one node"),
        ([build_claim_template("t", build_request(class_name="absent"))], "DeviceClass"),
        ([build_claim_template("t", constraints=[{"distinctAttribute": "example.com/numa"}])], "constraints"),
        ([build_claim_template("t", build_request(allocationMode="Future"))], "type of request"),
        ([build_claim_template("t", build_request(1, "true" + " " * 5000))], "too long"),
    ],
)
def test_uncountable_devices_have_a_reason_and_no_amounts(manifests, reason):
    demand = DeviceCluster(build_claim_template("t"), *manifests).get_demand()
    assert reason in demand.uncountable_reason
    assert not demand.amounts


def test_missing_template_is_a_reason_until_it_is_created():
    cluster = DeviceCluster(build_slice("a", 1))
    assert "ResourceClaimTemplate" in cluster.get_demand().uncountable_reason
    version = cluster.cache.version
    cluster.put(build_claim_template("t"))
    assert cluster.cache.version > version
    assert cluster.get_demand().amounts == ((f"{DRIVER} devices", 1),)


def test_exclusive_devices_are_counted_beside_uncountable_ones():
    devices = [build_device("a"), build_device("b", fields=TAINT), build_device("c", fields=PARTITION)]
    tolerant = build_request(tolerations=[{"key": "broken", "operator": "Exists"}])
    cluster = DeviceCluster(
        build_slice("a", devices),
        build_claim_template("t"),
        build_claim_template("tolerant", tolerant),
        build_claim_template("all", build_request("All")),
    )
    assert (cluster.count_fits(), cluster.count_fits("tolerant")) == (1, 2)
    assert cluster.get_demand("all").uncountable_reason


def test_only_a_complete_newest_generation_counts():
    cluster = DeviceCluster(build_slice("a", 8), build_claim_template("t"))
    first, second = (
        build_slice("a", [build_device(name)], name=name, generation=2, slice_count=2) for name in "xy"
    )
    counts = [cluster.count_fits()]
    for manifest in (first, second):
        cluster.put(manifest)
        counts.append(cluster.count_fits())
    remove_device_objects(cluster.cache, first, second)
    assert [*counts, cluster.count_fits()] == [8, 0, 2, 8]


def test_devices_follow_their_node_when_its_index_changes():
    cluster = DeviceCluster(build_slice("a", 2), build_slice("late", 3), build_claim_template("t"))
    assert cluster.count_fits() == 2
    cluster.cache.remove_node("a")
    for name in ("reuses-index", *(f"n{index}" for index in range(40)), "late", "a"):
        cluster.put_node(build_node(name))
    assert [cluster.count_fits(node_name=name) for name in ("reuses-index", "late", "a")] == [0, 3, 2]


def test_placed_pod_counts_once_in_every_event_order():
    for order in itertools.permutations(["template", "slice", "allocation", "binding", "status"]):
        cluster = DeviceCluster(build_claim_template("probe"))
        pod = cluster.add_pod("p")
        claim = build_generated_claim(pod, build_request(2))
        cluster.assume_pod(pod)
        cluster.put(claim)
        for index, event in enumerate(order):
            match event:
                case "template":
                    cluster.put(build_claim_template("t", build_request(2)))
                case "slice":
                    cluster.put(build_slice("a", 8))
                case "allocation":
                    cluster.put(build_allocated_claim(claim, "a", ["device-0", "device-1"]))
                case "binding":
                    cluster.bind_pod("p", "a")
                case "status":
                    status = {"name": "devices", "resourceClaimName": claim["metadata"]["name"]}
                    cluster.update_pod("p", resourceClaimStatuses=[status])
            assert cluster.count_fits("probe") == (6 if "slice" in order[: index + 1] else 0), order
        cluster.delete_pod("p")
        assert cluster.count_fits("probe") == 6
        remove_device_objects(cluster.cache, claim)
        assert cluster.count_fits("probe") == 8
        assert not cluster.devices.claims.pods_by_claim


def test_assumed_devices_count_against_overlapping_selections_until_the_pod_is_forgotten():
    cluster = DeviceCluster(
        build_slice("a", build_devices("LLSS")),
        build_claim_template("t"),
        build_claim_template("large", build_request(1, LARGE)),
        build_claim_template("small", build_request(1, SMALL)),
    )
    (any_name, _), (large_name, _), _ = (
        cluster.get_demand(name).amounts[0] for name in ("t", "large", "small")
    )
    assert any_name in cluster.devices.find_overlapping(large_name)
    assert all("selection" not in name for name in cluster.devices.find_overlapping(large_name))
    cluster.assume_pod(cluster.add_pod("p", "large"))
    assert [cluster.count_fits(name) for name in ("t", "large", "small")] == [3, 1, 2]
    cluster.advance_time(61)
    assert [cluster.count_fits(name) for name in ("t", "large", "small")] == [4, 2, 2]


def test_amounts_are_converted_between_plain_devices_and_pairs():
    pair = build_request(), build_request(class_name=NIC_DRIVER)
    cluster = DeviceCluster(
        *(build_slice("a", build_devices("LLLL", "0011"), driver=driver) for driver in (DRIVER, NIC_DRIVER)),
        build_claim_template("t"),
        build_claim_template("pair", *pair, constraints=[SAME_NUMA]),
    )
    (gpu_name, _), (pair_name, _) = (cluster.get_demand(name).amounts[0] for name in ("t", "pair"))
    gpus, pairs = map(cluster.get_view().get_free, (gpu_name, pair_name))
    assert list(cluster.devices.convert_amounts(gpus, gpu_name, pair_name)) == list(pairs)
    assert list(cluster.devices.convert_amounts(pairs, pair_name, gpu_name)) == list(gpus)


@pytest.mark.parametrize("is_allocated", [False, True])
def test_view_frees_the_devices_of_a_removed_pod_and_takes_those_of_an_added_one(is_allocated):
    cluster = DeviceCluster(build_slice("a", 4), build_claim_template("t", build_request(2)))
    manifest = cluster.add_pod("p")
    cluster.bind_pod("p", "a")
    if is_allocated:
        cluster.put(build_allocated_claim(build_generated_claim(manifest), "a", ["device-0", "device-3"]))
    pod, new_pod, view = convert_pod(manifest), convert_pod(cluster.add_pod("new")), cluster.get_view()
    added = view.with_pod(new_pod, cluster.cache.nodes.indexes["a"])
    views = [view.without_pods([pod.uid]), added, added.without_pods([new_pod.uid]), view]
    assert [cluster.count_fits(view=item) for item in views] == [2, 0, 1, 1]
    assert cluster.devices.get_pod_amounts(pod, f"{DRIVER} devices") == 2


def test_shared_claim_counts_once_and_pins_its_other_pods():
    claim, options = build_claim("shared"), {"resourceClaims": build_claim_references("shared")}
    cluster = DeviceCluster(build_slice("b", 4), build_claim_template("t"), claim)
    pods = [cluster.add_pod("first", **options)]
    assert cluster.get_demand(**options)[:3] == (((f"{DRIVER} devices", 1),), None, "")
    pods.append(cluster.add_pod("second", **options))
    assert "shares" in cluster.get_demand(**options).uncountable_reason
    for pod in pods:
        cluster.assume_pod(pod, "b")
    uids = [pod["metadata"]["uid"] for pod in pods]
    for manifest in (claim, build_allocated_claim(claim, "b", ["device-2"], consumers=uids)):
        cluster.put(manifest)
        demand = cluster.get_demand(**options)
        assert (demand.amounts, demand.uncountable_reason) == ((), "")
        assert list(demand.node_mask.nonzero()[0]) == [cluster.cache.nodes.indexes["b"]]
        assert cluster.count_fits(node_name="b") == 3
        assert cluster.count_fits(node_name="b", view=cluster.get_view().without_pods(uids[:1])) == 3


def test_claim_that_stayed_allocated_after_a_failed_binding_pins_its_pod():
    cluster = DeviceCluster(build_slice("b", 1), build_claim_template("t"))
    manifest = cluster.add_pod("p")
    cluster.put(build_allocated_claim(build_generated_claim(manifest), "b", ["device-0"]))
    pod = convert_pod(manifest)
    demand = cluster.devices.get_demand(pod.signature, pod)
    assert (demand.amounts, demand.node_mask.sum()) == ((), 1)


def test_gang_starts_although_a_members_claim_stayed_allocated():
    cluster = DeviceCluster(build_slice("b", 2), build_claim_template("t"))
    placement = {"within": "cluster", "group-size": 2}
    options = {"owner": ("Job", "job"), "resourceClaims": build_template_references("t")}
    manifest, _ = (cluster.add_pod(name, placement=placement, **options) for name in "pq")
    cluster.put(build_allocated_claim(build_generated_claim(manifest), "b", ["device-0"]))
    assert list(cluster.filter_nodes("p", ["b"]).node_names) == ["b"]


def test_admin_access_needs_a_device_and_takes_none():
    request = build_request(adminAccess=True)
    cluster = DeviceCluster(
        build_slice("a", 1),
        build_claim_template("t"),
        build_claim_template("monitor", request),
        build_allocated_claim(build_claim("running", request), "a", ["device-0"], adminAccess=True),
    )
    demand = cluster.get_demand("monitor")
    assert (demand.amounts, demand.node_mask.sum(), cluster.count_fits()) == ((), 1, 1)


def test_extended_resource_comes_from_devices_except_on_nodes_with_a_device_plugin():
    cluster = DeviceCluster(build_slice("a", 4), build_slice("b", 4), build_claim_template("t"))
    cluster.put_node(build_node("b", gpus=8))
    pods = {name: cluster.add_pod(f"on-{name}", gpus=3) for name in "ab"}
    for name in pods:
        cluster.bind_pod(f"on-{name}", name)
    cluster.put(build_device_class(extendedResourceName=GPU))
    annotations = {"resource.kubernetes.io/extended-resource-claim": "true"}
    claim = build_generated_claim(pods["a"], annotations=annotations)
    for manifest in (claim, build_allocated_claim(claim, "a", ["device-0", "device-1", "device-2"])):
        cluster.put(manifest)
        assert [cluster.get_free(GPU, name) for name in "ab"] == [1, 5]
        assert [cluster.count_fits(node_name=name) for name in "ab"] == [1, 4]
        assert cluster.get_free(f"deviceclass.resource.kubernetes.io/{DRIVER}") == 1


def test_only_accelerator_drivers_count_as_accelerators():
    cluster = DeviceCluster(build_slice("a", 4, driver=NIC_DRIVER), build_claim_template("t"))
    assert cluster.devices.count_free_accelerators() is None
    cluster.put(build_slice("a", 3))
    cluster.assume_pod(cluster.add_pod("p"))
    assert cluster.devices.count_free_accelerators().sum() == 2
