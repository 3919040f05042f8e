"""Logs the hosts of the Slurm topology file that match no node, whenever that set changes."""

import asyncio
import logging

from extender.cache.node_table import NodeTable
from extender.topology.slurm import describe_unmatched_hosts

log = logging.getLogger("stowage")

# Polling, so that a burst of node events causes one topology rebuild and at most one log line.
_CHECK_INTERVAL_SECONDS = 30.0


async def log_unmatched_hosts(nodes: NodeTable) -> None:
    """Run until cancelled. `nodes` must be synced, or every host would be reported."""
    logged_hosts: list[str] = []
    while True:
        if (hosts := nodes.topology.tree.unmatched_slurm_hosts) != logged_hosts:
            if hosts:
                log.warning("%s", describe_unmatched_hosts(hosts))
            else:
                log.info("Every host in the Slurm file now matches a node.")
            logged_hosts = hosts
        await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
