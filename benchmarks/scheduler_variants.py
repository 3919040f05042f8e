"""The scheduler configurations under comparison. Each is named `stowage` and scores every node."""

import sys
from contextlib import ExitStack, contextmanager

from benchmarks.noop_extender import NOOP_VARIANTS
from tests.support.control_plane import probe_url
from tests.support.processes import Process, reserve_port

# no-extender is Stowage's scheduler profile without the extender; default-scheduler is the default profile.
BASELINE_VARIANTS = (*NOOP_VARIANTS, "no-extender", "default-scheduler")


def _remove_extender(config):
    del config["extenders"]


def _use_default_profile(config):
    _remove_extender(config)
    config["profiles"] = [{"schedulerName": "stowage"}]


_CONFIG_EDITS = frozendict({"no-extender": _remove_extender, "default-scheduler": _use_default_profile})


@contextmanager
def run_variant(variant, control_plane, node_count):
    """Start the variant's extender, if any, and yield a function that starts its kube-scheduler.

    Both processes are killed when the block exits.
    """
    with ExitStack() as cleanup:
        port = 0
        if variant == "stowage":
            extender = control_plane.start_stowage()
            port = extender.port
            cleanup.callback(extender.kill)
        elif variant in NOOP_VARIANTS:
            port = reserve_port()
            command = [sys.executable, "-m", "benchmarks.noop_extender", variant, port, node_count]
            log_path = control_plane.directory / "noop-extender.log"
            extender = Process(command, log_path, lambda: probe_url(f"http://127.0.0.1:{port}"))
            cleanup.callback(extender.kill)
        yield lambda: cleanup.callback(control_plane.start_scheduler(port, _CONFIG_EDITS.get(variant)).kill)
