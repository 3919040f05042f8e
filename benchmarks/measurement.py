"""Timing, formatting and metric scraping for the benchmarks."""

import re
import subprocess
import sys
import time

import httpx


def format_milliseconds(seconds):
    return f"{seconds * 1000:.2f} ms"


def time_call(function, *args, **kwargs):
    """Return the duration of `function(*args, **kwargs)` in seconds."""
    started_at = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started_at


def time_command(*arguments):
    """Return the duration of `stowage ARGUMENTS` in seconds, including interpreter start-up."""
    command = [sys.executable, "-m", "extender", *arguments]
    return time_call(subprocess.run, command, check=True, capture_output=True)


def get_metric(stowage, series_name):
    """Scrape one value from a StowageProcess. `series_name` includes the labels, as /metrics prints them."""
    text = httpx.get(f"{stowage.metrics_url}/metrics", trust_env=False, timeout=60).text
    return float(re.search(rf"^{re.escape(series_name)} (\S+)", text, re.MULTILINE)[1])
