"""The package works outside the checkout, from a wheel and from git."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
import yaml

from extender.model.settings import parse_settings
from tests.support.objects import build_node, build_pod

ROOT = Path(__file__).parents[2]


def run_command(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, **options
    ).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install_provides_a_working_command(source, tmp_path):
    pip = sys.executable, "-m", "pip"
    offline_flags = "--no-deps", "--no-build-isolation", "--no-index"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run_command(*pip, "wheel", *offline_flags, "--wheel-dir", tmp_path, ROOT)
        [package] = tmp_path.glob("*.whl")
    target = tmp_path / "installed"
    run_command(*pip, "install", *offline_flags, "--target", target, package)
    (tmp_path / "pod.yaml").write_text(yaml.safe_dump(build_pod("web")))
    (tmp_path / "nodes.yaml").write_text(yaml.safe_dump(build_node("only")))
    subprocess_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert run_command(
        sys.executable, "-c", "import extender; print(extender.__file__)", **subprocess_options
    ).startswith(str(target))
    assert "would be scheduled on only" in run_command(
        target / "bin/stowage", "rank", "pod.yaml", "--snapshot", "nodes.yaml", **subprocess_options
    )
    assert list(target.glob("extender/server/**/index.html"))


def test_requirements_file_pins_every_dependency():
    text = (ROOT / "requirements.txt").read_text().replace("_", "-")
    pins = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", text, re.MULTILINE))
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        name = re.match(r"[\w.-]+", requirement)[0]
        assert pins[name] == distribution(name).version


def test_example_in_settings_documentation_is_valid():
    [example] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/settings.md").read_text(), re.DOTALL)
    assert parse_settings(yaml.safe_load(example)).load.thresholds.cpu == 0.7
