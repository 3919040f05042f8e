"""Runs Helm and renders the chart."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

import yaml

from tests.support.api import JsonObject
from tests.support.programs import ROOT, get_program_path

CHART_DIRECTORY = ROOT / "charts" / "stowage"
# No image is published. This domain is reserved, so no third party can serve an image under it.
IMAGE_REPOSITORY = "example.com/stowage"
KUBERNETES_VERSION = "v1.34.3"
SETTINGS_PATH = "/etc/stowage/settings.yaml"
SCHEDULER_CONFIG_PATH = "/etc/stowage/scheduler-config.yaml"


class CommandError(Exception):
    pass


def run_command(*command: object, stdin: str | None = None, env: dict[str, str] | None = None) -> str:
    """Run `command` in the project root and return its stdout. Raise CommandError on a non-zero exit."""
    argv = [str(arg) for arg in command]
    result = subprocess.run(argv, cwd=ROOT, env=env, input=stdin, capture_output=True, text=True, timeout=900)
    if result.returncode:
        raise CommandError(f"{' '.join(argv)}\n{result.stdout}{result.stderr}")
    return result.stdout


def run_helm(*args: object, values: JsonObject | None = None) -> str:
    """Run a Helm command that accepts `--values`. `image.repository` defaults to IMAGE_REPOSITORY."""
    document = yaml.safe_dump({"image": {"repository": IMAGE_REPOSITORY}, **(values or {})})
    return run_command(get_program_path("helm"), *args, "--values=-", stdin=document)


def render_chart_text(values: JsonObject | None = None, *args: str, version: str = KUBERNETES_VERSION) -> str:
    options = ["--namespace=stowage", f"--kube-version={version}", "--skip-tests", *args]
    return run_helm("template", "stowage", CHART_DIRECTORY, *options, values=values)


def render_chart(
    values: JsonObject | None = None, *args: str, version: str = KUBERNETES_VERSION
) -> list[JsonObject]:
    return [obj for obj in yaml.safe_load_all(render_chart_text(values, *args, version=version)) if obj]


def get_single_object(objects: Iterable[JsonObject], kind: str) -> JsonObject:
    [obj] = [obj for obj in objects if obj["kind"] == kind]
    return obj


def get_pod_template(objects: Iterable[JsonObject]) -> JsonObject:
    return get_single_object(objects, "Deployment")["spec"]["template"]


def get_containers(pod_spec: JsonObject) -> dict[str, JsonObject]:
    all_containers = pod_spec.get("initContainers", []) + pod_spec["containers"]
    return {container["name"]: container for container in all_containers}


def get_config_files(pod: JsonObject) -> dict[str, str]:
    """Return the text of each file that downward API volumes project into the extender, by absolute path."""
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    files = {}
    for mount in get_containers(pod["spec"])["extender"]["volumeMounts"]:
        for item in volumes[mount["name"]].get("downwardAPI", {}).get("items", ()):
            key = re.fullmatch(r"metadata\.annotations\['(.+)'\]", item["fieldRef"]["fieldPath"])[1]
            files[f"{mount['mountPath']}/{item['path']}"] = pod["metadata"]["annotations"][key]
    return files


def write_config_files(files: dict[str, str], root: Path) -> Path:
    """Write `files` under `root`, and rebase the paths in their text. Return the settings file's path."""
    for path, text in files.items():
        output_path = root / path.lstrip("/")
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_text(re.sub("/etc/(slurm|stowage)/", lambda match: f"{root}{match[0]}", text))
    return root / SETTINGS_PATH.lstrip("/")
