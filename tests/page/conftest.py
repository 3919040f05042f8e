import asyncio
import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from tests.support.in_process_server import InProcessServer

BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    if not (executable_path := next(filter(None, map(shutil.which, BROWSER_NAMES)), None)):
        pytest.fail(f"none of {', '.join(BROWSER_NAMES)} is on the PATH; install Chromium", pytrace=False)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


@pytest.fixture
def page(browser):
    """Fail the test on a script error, a Content Security Policy violation, or a non-loopback request."""
    page, errors = browser.new_page(viewport={"width": 1500, "height": 900}), []

    def check_console_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def check_request(request):
        if not request.url.startswith("http://127.0.0.1:"):
            errors.append(request.url)

    page.on("pageerror", errors.append)
    page.on("console", check_console_message)
    page.on("request", check_request)
    yield page
    page.close()
    assert not errors


class ThreadedServer:
    """Serves an ASGI application on a loopback port, in its own thread."""

    def __init__(self, app):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        self._server = uvicorn.Server(uvicorn.Config(app, ws="none", lifespan="off", log_config=None))
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._server.serve([listener])]
        )
        self._thread.start()

    def run_in_loop(self, function):
        """Call `function` on the server's event loop thread, which owns the cluster state."""

        async def call_function():
            return function()

        return asyncio.run_coroutine_threadsafe(call_function(), self._loop).result(30)

    def close(self):
        self._server.should_exit = True
        self._thread.join()
        self._loop.close()


@pytest.fixture
def start_server():
    """Return a function that serves an InMemoryCluster or any ASGI application."""
    servers = []

    def start_threaded_server(cluster_or_app):
        app = cluster_or_app if callable(cluster_or_app) else InProcessServer(cluster_or_app).app
        servers.append(ThreadedServer(app))
        return servers[-1]

    yield start_threaded_server
    for server in servers:
        server.close()
