"""The rendered chart and the manifests in `deploy/`. test_chart.py installs them."""

import os

import pytest
import yaml

from deploy import generate
from extender import __version__
from tests.support import chart
from tests.support.api import JsonObject
from tests.support.chart import CHART_DIRECTORY, CommandError, get_pod_template, run_command
from tests.support.programs import ROOT, get_program_path


def get_scheduler_container(objects: list[JsonObject]) -> JsonObject:
    return chart.get_containers(get_pod_template(objects)["spec"])["kube-scheduler"]


def get_scheduler_config(objects: list[JsonObject]) -> JsonObject:
    return yaml.safe_load(chart.get_config_files(get_pod_template(objects))[chart.SCHEDULER_CONFIG_PATH])


def test_chart_passes_helm_lint() -> None:
    assert "0 chart(s) failed" in chart.run_helm("lint", CHART_DIRECTORY, "--strict")


def test_workflows_pass_actionlint() -> None:
    assert run_command(get_program_path("actionlint"), *ROOT.glob(".github/workflows/*")) == ""


def test_generated_files_are_up_to_date() -> None:
    for path, text in generate.generate_files():
        assert path.read_text() == text, f"{path.relative_to(ROOT)} is stale: run `make manifests`"


def test_chart_and_static_pod_use_the_package_version() -> None:
    assert yaml.safe_load((CHART_DIRECTORY / "Chart.yaml").read_text())["appVersion"] == __version__
    static_pod = yaml.safe_load((ROOT / "deploy/attached/pod.yaml").read_text())
    assert static_pod["spec"]["containers"][0]["image"] == f"{chart.IMAGE_REPOSITORY}:{__version__}"


@pytest.mark.parametrize(
    ("cluster_version", "configured_tag", "expected_tag", "has_deprecated_flag"),
    [
        ("v1.33.6-eks-db838b0", "", "v1.33.6", True),
        ("v1.33.4-gke.1245000", "", "v1.33.4", True),
        ("v1.34.1+k3s1", "", "v1.34.1", True),
        ("v1.33.100", "", "v1.33.0", True),
        ("v1.34", "", "v1.34.0", True),
        ("v1.36.1", "", "v1.36.1", True),
        ("v1.37.0", "", "v1.37.0", True),
        ("v1.38.0", "", "v1.38.0", False),
        ("v1.38.1", "v1.37.2-eks-1-37-4", "v1.37.2-eks-1-37-4", True),
    ],
)
def test_scheduler_image_tag_follows_the_cluster_version(
    cluster_version, configured_tag, expected_tag, has_deprecated_flag
) -> None:
    container = get_scheduler_container(
        chart.render_chart({"scheduler": {"image": {"tag": configured_tag}}}, version=cluster_version)
    )
    assert container["image"].endswith(f"/kube-scheduler:{expected_tag}")
    assert any("pod-max-in-unschedulable" in arg for arg in container["args"]) == has_deprecated_flag


@pytest.mark.parametrize(
    ("values", "version", "message"),
    [
        ({"image": {}}, "v1.34.3", "Set image.repository"),
        ({"replicaCount": 3}, "v1.34.3", "replicaCount"),
        ({"mode": "watch"}, "v1.34.3", "observe"),
        ({"settings": {"load": {"treshold": 0.5}}}, "v1.34.3", "treshold"),
        ({"settings": {"load": {"source": "datadog"}}}, "v1.34.3", "metrics-server"),
        ({"settings": {"load": {"source": "prometheus"}}}, "v1.34.3", "prometheus"),
        ({"podAnnotations": {"stowage.scheduler/pack": "rack"}}, "v1.34.3", "podAnnotations"),
        ({"schedulerName": "default-scheduler"}, "v1.34.3", "schedulerName"),
        ({"scheduler": {"image": {"tag": "v1.35.0"}}}, "v1.34.3", "newer than the cluster"),
        ({"scheduler": {"featureGates": {"GenericWorkload": "on"}}}, "v1.34.3", "GenericWorkload"),
        ({"scheduler": {"extraArgs": "--v=4"}}, "v1.34.3", "extraArgs"),
        ({"scheduler": {"extraArgs": ["--leader-elect=false"]}}, "v1.34.3", "--leader-elect=false overrides"),
        ({"podAnnotations": {"config.stowage.scheduler/settings.yaml": ""}}, "v1.34.3", "podAnnotations"),
        ({"settings": {"topology": {"slurmFile": "topology.conf"}}}, "v1.34.3", "the pod has no file"),
        ({"settings": {"topology": {"slurmFile": "/etc/stowage-secret/a"}}}, "v1.34.3", "has no file"),
        ({"slurmTopology": "#" * 240 * 1024}, "v1.34.3", "the limit is 245760"),
        ({"slurmIncludes": {"a.conf": "#"}}, "v1.34.3", "without slurmTopology"),
        ({"slurmTopology": "#", "slurmIncludes": {"../a.conf": "#"}}, "v1.34.3", "../a.conf"),
        ({"slurmTopology": "#", "slurmIncludes": {"a": {"conf": "#"}}}, "v1.34.3", "escape the dots"),
        ({"slurmTopology": "#", "slurmIncludes": {"topology.conf": "#"}}, "v1.34.3", "rename the included"),
        ({}, "v1.32.9", "1.33"),
    ],
)
def test_invalid_values_fail_with_a_specific_message(values, version, message) -> None:
    with pytest.raises(CommandError) as error:
        chart.render_chart(values, version=version)
    assert message in str(error.value).partition("\n")[2]


@pytest.mark.parametrize(
    ("cluster_version", "configured_tag", "expected_weight"),
    [("v1.34.3", "", None), ("v1.35.1", "v1.34.3", None), ("v1.35.1", "", 200), ("v1.37.0", "", 200)],
)
def test_dynamic_resources_is_weighted_only_where_it_is_a_score_plugin(
    cluster_version, configured_tag, expected_weight
) -> None:
    objects = chart.render_chart({"scheduler": {"image": {"tag": configured_tag}}}, version=cluster_version)
    plugins = get_scheduler_config(objects)["profiles"][0]["plugins"]["score"]["enabled"]
    assert {plugin["name"]: plugin["weight"] for plugin in plugins}.get("DynamicResources") == expected_weight


def test_feature_gates_and_extra_args_are_passed_in_observe_mode() -> None:
    values = {"mode": "observe", "scheduler": {"extraArgs": ["--vmodule=a: #b"], "featureGates": {"C": None}}}
    flags = ["--set=scheduler.featureGates.A=true", "--set-string=scheduler.featureGates.B=false"]
    args = get_scheduler_container(chart.render_chart(values, *flags))["args"]
    assert args[-2:] == ["--feature-gates=A=true,B=false", "--vmodule=a: #b"]


def test_values_of_an_earlier_release_render_the_default_pod() -> None:
    """`helm upgrade --reuse-values` omits the defaults of values that are new in this chart."""
    values = {"settings": None, "slurmIncludes": None, "scheduler": {"featureGates": None, "extraArgs": None}}
    assert chart.render_chart(values) == chart.render_chart()


def list_kustomized_images(directory) -> dict[str, str]:
    objects = yaml.safe_load_all(run_command(get_program_path("kubectl"), "kustomize", directory))
    containers = chart.get_containers(get_pod_template(objects)["spec"])
    return {name: container["image"] for name, container in containers.items()}


def test_kustomization_defaults_to_the_images_of_the_chart() -> None:
    containers = chart.get_containers(get_pod_template(chart.render_chart())["spec"])
    expected_images = {name: container["image"] for name, container in containers.items()}
    assert list_kustomized_images(ROOT / "deploy") == expected_images


@pytest.mark.parametrize("is_overlay", [False, True], ids=["edited", "overlay"])
def test_kustomization_overrides_both_images(tmp_path, is_overlay) -> None:
    kustomization = yaml.safe_load((ROOT / "deploy/kustomization.yaml").read_text())
    for image in kustomization["images"]:
        image |= {"newName": f"mirror.example:5000/{image['name'].rpartition('/')[2]}", "newTag": "v9"}
    if is_overlay:
        kustomization["resources"] = [os.path.relpath(ROOT / "deploy", tmp_path)]
    else:
        (ROOT / "deploy/stowage.yaml").copy_into(tmp_path)
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    assert list_kustomized_images(tmp_path) == {
        "extender": "mirror.example:5000/stowage:v9",
        "kube-scheduler": "mirror.example:5000/kube-scheduler:v9",
    }


def test_slurm_file_may_be_in_the_secret() -> None:
    path = "/etc/stowage-secret/topology.conf"
    objects = chart.render_chart({"secretName": "slurm", "settings": {"topology": {"slurmFile": path}}})
    assert path in chart.get_config_files(get_pod_template(objects))[chart.SETTINGS_PATH]


def test_observe_mode_runs_kube_scheduler_without_the_extender() -> None:
    objects = chart.render_chart({"mode": "observe"})
    config = get_scheduler_config(objects)
    assert config["profiles"] == [{"schedulerName": "stowage"}]
    assert "extenders" not in config
    assert "initContainers" not in get_pod_template(objects)["spec"]
    assert get_scheduler_container(objects)["livenessProbe"]["httpGet"]["port"] == "https"


@pytest.mark.parametrize("served_versions", [[], ["v1beta1"], ["v1", "v1beta1"]])
def test_namespace_policy_uses_the_newest_served_api_version(served_versions) -> None:
    group, kind = "admissionregistration.k8s.io", "MutatingAdmissionPolicy"
    objects = chart.render_chart(
        {}, *(f"--api-versions={group}/{version}/{kind}" for version in served_versions)
    )
    assert [obj["apiVersion"] for obj in objects if obj["kind"] == kind] == [
        f"{group}/{version}" for version in served_versions[:1]
    ]


def test_kustomize_component_opts_in_every_kind_except_daemonset(tmp_path) -> None:
    def build_workload_spec() -> JsonObject:
        return {"template": {"spec": {"containers": []}}}

    workloads = [
        ("v1", "Pod", {"containers": []}),
        ("apps/v1", "Deployment", build_workload_spec()),
        ("apps/v1", "StatefulSet", build_workload_spec()),
        ("apps/v1", "DaemonSet", build_workload_spec()),
        ("batch/v1", "Job", build_workload_spec()),
        ("batch/v1", "CronJob", {"jobTemplate": {"spec": build_workload_spec()}}),
    ]
    objects = [
        {"apiVersion": api_version, "kind": kind, "metadata": {"name": "w"}, "spec": spec}
        for api_version, kind, spec in workloads
    ]
    component = os.path.relpath(ROOT / "deploy/opt-in", tmp_path)
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
    (tmp_path / "kustomization.yaml").write_text(f"resources: [all.yaml]\ncomponents: [{component}]\n")

    patched = run_command(get_program_path("kubectl"), "kustomize", tmp_path).split("---\n")
    opted_in = {yaml.safe_load(text)["kind"] for text in patched if "schedulerName: stowage" in text}
    assert opted_in == {"Pod", "Deployment", "StatefulSet", "Job", "CronJob"}
