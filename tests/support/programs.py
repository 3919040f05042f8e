"""The Kubernetes binaries, installed from conda-forge into `.tools/` on first use.

`python -m tests.support.programs` installs them and prints their directory.
"""

import asyncio
import fcntl
import functools
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS_DIRECTORY = ROOT / ".tools"
KUBERNETES_VERSION = os.environ.get("STOWAGE_KUBERNETES") or "1.34"
PREFIX = TOOLS_DIRECTORY / "env"
PACKAGES = (
    f"kubernetes-server {KUBERNETES_VERSION}.*",
    f"kubernetes-client {KUBERNETES_VERSION}.*",
    "etcd",
    "kubernetes-helm",
    "kubernetes-kind",
    "prometheus",
    "actionlint",
)


@functools.cache
def get_program_path(name: str) -> Path:
    """Return the path of binary `name`, such as `kube-apiserver` or `helm`. Install PACKAGES if needed."""
    if not (PREFIX / "bin" / name).exists() or not _is_installed():
        # Use a subprocess, so that the installer's threads don't remain in the test process.
        install = subprocess.run(
            [sys.executable, "-m", "tests.support.programs"], cwd=ROOT, capture_output=True, text=True
        )
        if install.returncode:
            raise RuntimeError(f"{name} is required, and could not be installed:\n{install.stderr}")
    path = PREFIX / "bin" / name
    if not path.exists():
        raise RuntimeError(
            f"{path} is not provided by {', '.join(PACKAGES)}. To reinstall, delete {TOOLS_DIRECTORY}."
        )
    return path


def _is_installed() -> bool:
    stamp_file = PREFIX / "installed"
    return stamp_file.exists() and stamp_file.read_text() == repr(PACKAGES)


async def _install_packages() -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, PREFIX, show_progress=False)
    (PREFIX / "installed").write_text(repr(PACKAGES))


def main() -> None:
    TOOLS_DIRECTORY.mkdir(exist_ok=True)
    with (TOOLS_DIRECTORY / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest-xdist workers run this concurrently
        if not _is_installed():
            try:
                asyncio.run(_install_packages())
            except Exception as error:
                sys.exit(f"Could not install {', '.join(PACKAGES)} from conda-forge: {error}")
    print(PREFIX / "bin")


if __name__ == "__main__":
    main()
