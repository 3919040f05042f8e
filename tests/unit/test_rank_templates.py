"""`stowage rank` on files with several pod templates, and on operators' workloads."""

import json

import pytest
import yaml

from extender.files.rank_request import MAX_TEMPLATES
from extender.util.errors import InputError
from tests.support import operator_workloads as operators
from tests.support.commands import run_stowage
from tests.support.in_memory_cluster import START_TIME
from tests.support.objects import (
    build_deployment,
    build_job,
    build_node_metrics,
    build_pod,
    build_pod_metrics,
    build_pod_template,
    build_racks,
    format_timestamp,
)
from tests.support.operator_workloads import build_object

CPU_USAGE_BY_NODE = {"a-r1-0": 3, "a-r1-1": 2, "a-r2-0": 1}
CLUSTER = [
    *build_racks({"a/r1": 2, "a/r2": 1}),
    *(build_node_metrics(name, cpu, timestamp=START_TIME) for name, cpu in CPU_USAGE_BY_NODE.items()),
]
TEMPLATE = build_pod_template()
# The builder, the name of its first template, and the label that identifies a group.
OPERATORS = [
    (operators.build_leader_worker_set, "leader", "leaderworkerset.sigs.k8s.io/group-key"),
    (operators.build_job_set, "driver", "jobset.sigs.k8s.io/jobset-uid"),
    (operators.build_pytorch_job, "master", "training.kubeflow.org/job-name"),
    (operators.build_mpi_job, "launcher", "training.kubeflow.org/job-name"),
    (operators.build_ray_cluster, "head", "ray.io/cluster"),
    (operators.build_ray_job, "head", "ray.io/cluster"),
]


@pytest.fixture
def run_rank(tmp_path):
    def run_command(*manifests, existing=(), options=()):
        (tmp_path / "cluster.json").write_text(json.dumps([*CLUSTER, *existing]))
        (tmp_path / "manifest.yaml").write_text(yaml.safe_dump_all(manifests, sort_keys=False))
        return run_stowage(
            "rank", tmp_path / "manifest.yaml", *options, "--snapshot", tmp_path / "cluster.json"
        )

    return run_command


@pytest.fixture
def get_reports(run_rank):
    def run_command(*manifests, existing=()):
        output = json.loads(run_rank(*manifests, existing=existing, options=["-ojson"]).stdout)
        return output.get("templates", [output])

    return run_command


def build_running_pod(owner, labels=None, **options):
    """Return a pod on the least loaded node that uses 700m, and its usage sample."""
    pod = build_pod("running", owner=owner, labels=labels, nodeName="a-r2-0", **options)
    pod["metadata"]["creationTimestamp"] = format_timestamp(START_TIME - 3600)
    return [pod, build_pod_metrics("running", "700m", timestamp=START_TIME)]


def build_child(kind, name, parent):
    child = build_deployment(name, 1, kind=kind)
    reference = {"kind": parent[0], "name": parent[1], "uid": "parent", "controller": True}
    child["metadata"] |= {"uid": name, "ownerReferences": [reference]}
    return child


def test_each_report_equals_that_of_its_workload_alone(get_reports):
    manifests = [build_deployment("web", 3), build_job("train", 2, 5, placement={"within": "rack"})]
    reports = get_reports({"kind": "List", "items": [build_object("v1", "Service", "web"), *manifests]})
    assert [report["chosen"] for report in reports] == ["a-r2-0", "a-r1-1"]
    for manifest, report in zip(manifests, reports, strict=True):
        [alone] = get_reports(manifest)
        assert list(alone) == ["pod", "chosen", "waiting", "expected", "byRequests", "notes", "nodes"]
        assert report == alone | manifest["metadata"] | {"kind": manifest["kind"], "template": None}


def test_table_has_a_summary_shared_notes_once_and_a_section_per_template(run_rank):
    small, large = build_pod_template(scheduler=None), build_pod_template(99, scheduler=None)
    job = build_job("train", 1, scheduler=None)
    job["metadata"]["annotations"] = {"stowage.scheduler/pack": "rack"}
    output = run_rank(operators.build_leader_worker_set("llm", small, large), job).stdout
    summary, leader, worker, train = output.split("\n== ")
    assert [line.split() for line in summary.splitlines()[:4]] == [
        ["NAMESPACE", "WORKLOAD", "TEMPLATE", "NODE"],
        ["default", "LeaderWorkerSet/llm", "leader", "a-r2-0"],
        ["default", "LeaderWorkerSet/llm", "worker", "(unschedulable)"],
        ["default", "Job/train", "-", "a-r2-0"],
    ]
    assert summary.count("Set schedulerName") == output.count("Set schedulerName") == 1
    assert leader.startswith("LeaderWorkerSet/llm, template leader ==\ndefault/llm-leader would be scheduled")
    assert "insufficient cpu" in worker
    assert "on the Job itself have no effect" in train


@pytest.mark.parametrize(("build_workload", "first_name", "label"), OPERATORS)
@pytest.mark.parametrize(("worker_count", "racks"), [(1, {"r2"}), (2, {"r1"}), (3, {None})])
def test_gang_is_planned_for_the_pods_of_all_its_templates(
    get_reports, build_workload, first_name, label, worker_count, racks
):
    placement = {"within": "rack", "group-by": label, "group-size": worker_count + 1}
    first, worker = (build_pod_template(cpu, placement=placement) for cpu in ("100m", 4.5))
    reports = get_reports(build_workload("job", first, worker, worker_count))
    assert [(report["template"], report["expected"]["cpu"]) for report in reports] == [
        (first_name, 0.1),
        ("worker", 4.5),
    ]
    assert {report["chosen"] and report["chosen"].split("-")[1] for report in reports} == racks


def test_two_workloads_of_one_kind_are_separate_groups(get_reports):
    placement = {"within": "rack", "group-by": "leaderworkerset.sigs.k8s.io/group-key", "group-size": 2}
    templates = {name: build_pod_template(cpu, placement=placement) for name, cpu in (("a", 5), ("b", 99))}
    workloads = [operators.build_leader_worker_set(name, pod, pod, 1) for name, pod in templates.items()]
    assert [report["chosen"] for report in get_reports(*workloads)] == ["a-r1-0", "a-r1-1", None, None]


def test_template_joins_the_running_members_of_its_group(get_reports):
    placement = {"within": "rack", "group-by": "ray.io/cluster", "group-size": 2}
    template = build_pod_template(5, placement=placement)
    existing = build_running_pod(("RayCluster", "ray"), {"ray.io/cluster": "ray"}, placement=placement)
    reports = get_reports(operators.build_ray_cluster("ray", template, template), existing=existing)
    assert [report["chosen"] for report in reports] == ["a-r2-0"] * 2


@pytest.mark.parametrize(
    ("workload", "existing", "is_spread"),
    [
        (
            build_deployment("w", 2),
            build_running_pod(("ReplicaSet", "w-1"), {"pod-template-hash": "1"}),
            False,
        ),
        (
            operators.build_rollout("w", template=TEMPLATE),
            build_running_pod(("ReplicaSet", "w-1"), {"rollouts-pod-template-hash": "1"}),
            False,
        ),
        (
            build_object("apps.openshift.io/v1", "DeploymentConfig", "w", template=TEMPLATE),
            [
                *build_running_pod(("ReplicationController", "w-1")),
                build_child("ReplicationController", "w-1", ("DeploymentConfig", "w")),
            ],
            False,
        ),
        (build_deployment("w", 2, kind="StatefulSet"), build_running_pod(("StatefulSet", "w")), True),
        (
            build_deployment("w", 2, kind="CloneSet"),
            build_running_pod(("CloneSet", "w"), {"controller-revision-hash": "w-1"}),
            True,
        ),
        (
            build_object("batch/v1", "CronJob", "w", jobTemplate={"spec": {"template": TEMPLATE}}),
            build_running_pod(("Job", "w-29000000")),
            False,
        ),
        (
            operators.build_leader_worker_set("w", TEMPLATE, TEMPLATE),
            build_running_pod(("StatefulSet", "w")),
            True,
        ),
        (
            operators.build_job_set("w", TEMPLATE, TEMPLATE),
            [*build_running_pod(("Job", "w-driver-0")), build_child("Job", "w-driver-0", ("JobSet", "w"))],
            False,
        ),
        (
            operators.build_mpi_job("w", TEMPLATE, TEMPLATE),
            [*build_running_pod(("Job", "w-launcher")), build_child("Job", "w-launcher", ("MPIJob", "w"))],
            False,
        ),
        (operators.build_pytorch_job("w", TEMPLATE, TEMPLATE), build_running_pod(("PyTorchJob", "w")), False),
        (operators.build_ray_cluster("w", TEMPLATE, TEMPLATE), build_running_pod(("RayCluster", "w")), True),
        (
            build_object(
                "serving.knative.dev/v1", "Service", "w", template=TEMPLATE | {"metadata": {"name": "w-v1"}}
            ),
            build_running_pod(("ReplicaSet", "w-v1-deployment-1"), {"pod-template-hash": "1"}),
            False,
        ),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else "",
)
def test_pod_has_the_learned_usage_and_spreading_of_its_workload(get_reports, workload, existing, is_spread):
    report = get_reports(workload, existing=existing)[0]
    assert report["expected"]["cpu"] == pytest.approx(0.7)
    reasons = {node["name"]: node["reason"] for node in report["nodes"]}
    assert ("more replicas" in reasons["a-r2-0"]) == is_spread


def test_stateful_set_joins_its_running_group(get_reports):
    placement = {"within": "rack"}
    existing = build_running_pod(("StatefulSet", "w"), placement=placement)
    workload = build_deployment("w", 2, 5, kind="StatefulSet", placement=placement)
    assert get_reports(workload, existing=existing)[0]["chosen"] == "a-r2-0"


def test_size_in_the_manifest_overrides_that_of_the_existing_owner(get_reports):
    options = {"kind": "StatefulSet", "placement": {"within": "rack"}}
    existing = build_deployment("w", 3, 5, **options)
    existing["metadata"]["uid"] = "w"
    pending = build_pod("w-0", 5, owner=existing, placement=options["placement"])
    [report] = get_reports(build_deployment("w", 2, 5, **options), existing=[existing, pending])
    assert report["chosen"] == "a-r1-0"  # rank order: the first index takes the first node


@pytest.mark.parametrize(
    ("workload", "label"),
    [
        (build_job("w", 1), "batch.kubernetes.io/job-name"),
        (build_deployment("w", 1, kind="StatefulSet"), "controller-revision-hash"),
        (build_deployment("w", 1), "pod-template-hash"),
    ],
)
def test_group_by_accepts_a_label_that_the_controller_sets(get_reports, workload, label):
    workload["spec"]["template"]["metadata"]["annotations"] = {"stowage.scheduler/group-by": label}
    assert get_reports(workload)[0]["chosen"] == "a-r2-0"


@pytest.mark.parametrize(
    "source",
    [
        build_deployment("source", 0, 5, placement={"within": "rack"}),
        {
            "kind": "PodTemplate",
            "metadata": {"name": "source"},
            "template": build_pod_template(5, placement={"within": "rack"}),
        },
    ],
)
def test_workload_ref_is_ranked_once_with_the_size_of_the_rollout(get_reports, source):
    rollout = operators.build_rollout("w", replicas=2, workloadRef={"kind": source["kind"], "name": "source"})
    assert get_reports(source)[0]["chosen"] == "a-r2-0"
    assert [(report["pod"], report["chosen"]) for report in get_reports(source, rollout)] == [
        ("default/w", "a-r1-1")
    ]


def test_missing_workload_ref_is_a_warning_or_without_other_templates_an_error(run_rank):
    rollout = operators.build_rollout("w", workloadRef={"kind": "Deployment", "name": "source"})
    message = "'Rollout w' takes its pod template from 'Deployment source', which is not in the file"
    assert message in run_rank(rollout, build_pod("p")).stderr
    with pytest.raises(InputError, match=message):
        run_rank(rollout)


@pytest.mark.parametrize(
    "other",
    [
        build_object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "widgets",
            versions=[{"schema": {"openAPIV3Schema": {"default": {"template": TEMPLATE}}}}],
        ),
        build_object("kyverno.io/v1", "ClusterPolicy", "p", rules=[{"pattern": {"template": TEMPLATE}}]),
        {"kind": "ControllerRevision", "data": {"spec": {"template": TEMPLATE}}},
        {"kind": "Widget", "status": {"template": TEMPLATE}},
        build_object("apigateway.example.com/v1", "Deployment", "api", stage="production"),
        build_object(
            "rollouts.kruise.io/v1beta1", "Rollout", "r", workloadRef={"kind": "Deployment", "name": "web"}
        ),
    ],
    ids=lambda other: other["kind"],
)
def test_object_that_creates_no_pod_does_not_change_the_output(run_rank, other):
    assert run_rank(other, build_deployment("web", 1)).output == run_rank(build_deployment("web", 1)).output


def test_templates_of_an_unknown_kind_are_named_by_path(get_reports):
    tasks = [{"name": "ps", "template": TEMPLATE}, {"template": TEMPLATE}]
    workload = build_object("example.com/v1", "Widget", "w", tasks=tasks, driver={"podTemplate": TEMPLATE})
    assert [report["template"] for report in get_reports(workload)] == [
        "ps",
        "tasks[1]",
        "driver.podTemplate",
    ]


def test_leader_worker_set_without_a_leader_template_has_one_report(get_reports):
    [report] = get_reports(operators.build_leader_worker_set("w", None, TEMPLATE))
    assert (report["pod"], report["chosen"]) == ("default/w", "a-r2-0")


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (
            build_object("apps/v1", "Deployment", "w", template={"containers": [{}]}),
            "Deployment w: spec.template.spec.containers is missing",
        ),
        (
            operators.build_leader_worker_set("w", TEMPLATE, {"containers": [{}]}),
            "LeaderWorkerSet w: template 'worker': spec.containers is missing",
        ),
        (operators.build_pytorch_job("w", TEMPLATE, None), "pytorchReplicaSpecs.Worker: .* field `template`"),
        (operators.build_ray_cluster("w", TEMPLATE, TEMPLATE, "2"), r"workerGroupSpecs\[0\].replicas"),
        (
            operators.build_job_set("w", TEMPLATE, build_pod_template("x")),
            "JobSet w: .*'x' is not a quantity",
        ),
    ],
)
def test_invalid_template_fails_the_command_and_is_identified(run_rank, manifest, message):
    with pytest.raises(InputError, match=message):
        run_rank(build_pod("valid"), manifest)


def test_template_count_is_limited(get_reports):
    workload = build_object("example.com/v1", "Widget", "w", tasks=[{"template": TEMPLATE}] * MAX_TEMPLATES)
    assert len(get_reports(workload)) == MAX_TEMPLATES
    with pytest.raises(InputError, match=f"more than {MAX_TEMPLATES} Pods and pod templates; split it"):
        get_reports(workload, build_pod("p"))


def test_volume_claim_templates_add_a_note_about_the_final_choice(run_rank):
    workload = build_deployment("w", 1, kind="StatefulSet")
    assert "Note" not in run_rank(workload).stdout
    workload["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
    assert "has volume claims, which this ranking does not evaluate" in run_rank(workload).stdout
