"""Child processes that log to a file and exit with the parent, port reservation, and polling."""

import atexit
import functools
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def wait_until[T](predicate: Callable[[], T], timeout: float = 30, description: str = "the condition") -> T:
    """Poll until `predicate` returns a truthy value, and return it. Raise TimeoutError after `timeout` s."""
    deadline = time.monotonic() + timeout
    interval = 0.02
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout:g} s waiting for {description}")
        time.sleep(interval)
        interval = min(interval * 1.3, 0.25)
    return result


def reserve_port() -> int:
    """Return a loopback port that stays reserved until exit, even while its server restarts.

    The socket stays bound but never listens. Linux then excludes the port from ephemeral allocation, while
    a server that sets SO_REUSEADDR (Go and asyncio servers do) can still bind it.
    """
    bound_socket = socket.socket()
    bound_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound_socket.bind(("127.0.0.1", 0))
    atexit.register(bound_socket.close)
    return bound_socket.getsockname()[1]


@functools.cache
def _get_process_group() -> int:
    """Return the ID of a process group that is killed when this process exits, even by SIGKILL.

    The group leader waits for EOF on a pipe from this process.
    """
    leader = subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0)
    atexit.register(leader.communicate)
    return leader.pid


class Process:
    """A child process. The constructor starts it and blocks until `is_ready` returns a truthy value."""

    def __init__(
        self, command: Sequence[object], log_path: Path, is_ready: Callable[[], object] = lambda: True
    ) -> None:
        self.command = [str(arg) for arg in command]
        self.log_path = log_path
        self._is_ready = is_ready
        self.start()

    def start(self) -> None:
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=_get_process_group(),
            )
        try:
            wait_until(self._check_ready, 90, f"{self.log_path.stem} to be ready")
        except BaseException as error:
            self.kill()
            error.add_note(f"Tail of {self.log_path}:\n{self.read_log()[-3000:]}")
            raise

    def _check_ready(self) -> object:
        if not self.is_running:
            raise RuntimeError(f"{self.log_path.stem} exited with status {self._child.returncode}")
        return self._is_ready()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    def read_log(self) -> str:
        """Return stdout and stderr, accumulated across restarts."""
        return self.log_path.read_text(errors="replace")

    def send_signal(self, signal_number: signal.Signals) -> None:
        self._child.send_signal(signal_number)

    def stop(self) -> int:
        """Send SIGTERM and return the exit status. After 15 s, send SIGKILL and return -9."""
        self._child.terminate()
        try:
            return self._child.wait(15)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._child.kill()
        return self._child.wait()

    def restart(self) -> None:
        """Stop the process if it is running, and run the same command again."""
        self.stop()
        self.start()
