"""Runs `stowage` commands, in this process or as a subprocess."""

import json
import re
import sys

from typer.testing import CliRunner

from extender.cli.app import app
from tests.support.processes import Process

_PAGE_URL_PATTERN = re.compile(r"(http://127\.0\.0\.1:\d+)/\n")


def run_stowage(*args):
    """Run a command in this process. A StowageError propagates, whereas `main` would print it and exit."""
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False, prog_name="stowage")
    assert result.exit_code == 0, result.output
    return result


def run_stowage_json(*args):
    return json.loads(run_stowage(*args, "-o", "json").stdout)


def start_page_command(log_path, *args):
    """Start a command that prints the web page's URL. Return its Process, with that URL as `url`."""

    def find_url():
        return _PAGE_URL_PATTERN.search(log_path.read_text())

    process = Process([sys.executable, "-m", "extender", *args], log_path, find_url)
    process.url = find_url()[1]
    return process


def start_demo(log_directory, *args):
    log_path = log_directory / "demo.log"
    return start_page_command(log_path, "serve", "--demo", "--port=0", "--metrics-port=0", *args)
