"""Leadership transitions, with a scripted lease and a mock Scheduler."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from unittest.mock import create_autospec

import pytest

from extender.controller import leadership as leadership_module
from extender.controller import supervisor as supervisor_module
from extender.controller.leadership import Leadership
from extender.controller.supervisor import Supervisor
from extender.kube.client import ApiError
from extender.scheduler.scheduler import Scheduler

THIS_HOST = socket.gethostname()
OTHER_HOST = f"not-{THIS_HOST}"


@pytest.fixture(autouse=True)
def _remove_delays(monkeypatch):
    monkeypatch.setattr(leadership_module, "_LEASE_POLL_SECONDS", 0)
    monkeypatch.setattr(supervisor_module, "_RESTART_DELAY_SECONDS", 0)


class LeadershipHarness:
    """Also acts as the API client. `holder` is the hostname in the lease, or the ApiError to raise."""

    def __init__(self, **options):
        self.now, self.holder = 1000.0, OTHER_HOST
        self.scheduler = create_autospec(Scheduler, instance=True)
        self.leadership = Leadership(self.scheduler, lambda: self.now, **options)
        self.supervisor = Supervisor()
        self.is_writing, self.writer_error = False, None

    async def request(self, *_, **__):
        if isinstance(self.holder, ApiError):
            raise self.holder
        return json.dumps({"spec": {"holderIdentity": f"{self.holder}_1"}})

    async def run_writer(self):
        if error := self.writer_error:
            self.writer_error = None
            raise error
        self.is_writing = True
        try:
            await asyncio.Event().wait()
        finally:
            self.is_writing = False

    async def set_holder(self, holder):
        self.holder = holder
        await run_pending_tasks()

    @asynccontextmanager
    async def run_tasks(self, lease_path="/lease"):
        task_functions = {
            "lease": lambda: self.leadership.follow_lease(self, lease_path),
            "writer": lambda: self.leadership.run_while_leading(self.run_writer),
        }
        tasks = [
            asyncio.create_task(self.supervisor.supervise_task(name, task_function))
            for name, task_function in task_functions.items()
        ]
        await run_pending_tasks()
        yield
        for task in tasks:
            task.cancel()
        _, pending = await asyncio.wait(tasks, timeout=10)
        assert not pending
        assert not self.is_writing


async def run_pending_tasks():
    for _ in range(50):
        await asyncio.sleep(0)


def test_leader_task_runs_only_while_the_lease_is_held():
    async def run_scenario():
        async with harness.run_tasks():
            for _ in range(2):
                assert not harness.is_writing
                await harness.set_holder(THIS_HOST)
                assert harness.is_writing
                await harness.set_holder(OTHER_HOST)

    harness = LeadershipHarness()
    asyncio.run(run_scenario())
    assert [call[0] for call in harness.scheduler.method_calls] == [
        "on_started_leading",
        "on_stopped_leading",
    ] * 2
    assert harness.supervisor.restart_count == 0


def test_call_to_a_standby_restores_state_once_per_term_and_starts_no_writes():
    harness = LeadershipHarness()
    for gap_seconds, expected_count in ((0, 1), (9, 1), (9, 1), (11, 2)):
        harness.now += gap_seconds
        harness.leadership.record_scheduler_call()
        assert harness.scheduler.on_started_leading.call_count == expected_count
    assert not harness.leadership.is_leading
    assert not harness.leadership.can_write


def test_unreadable_lease_means_leading_only_after_a_new_call():
    async def run_scenario():
        harness.leadership.record_scheduler_call()
        async with harness.run_tasks():
            await harness.set_holder(ApiError("forbidden", 403))
            assert not harness.is_writing
            harness.leadership.record_scheduler_call()
            await run_pending_tasks()
            assert harness.is_writing

    harness = LeadershipHarness()
    asyncio.run(run_scenario())
    assert harness.leadership.lease_health.last_error == "forbidden"


@pytest.mark.parametrize("lease_path", ["/lease", None])
def test_crash_in_on_started_leading_is_retried(lease_path):
    async def run_scenario():
        async with harness.run_tasks(lease_path):
            await harness.set_holder(THIS_HOST)
            assert harness.is_writing

    harness = LeadershipHarness()
    harness.scheduler.on_started_leading.side_effect = [RuntimeError("injected"), None]
    asyncio.run(run_scenario())
    assert harness.scheduler.on_started_leading.call_count == 2


@pytest.mark.parametrize("error_type", [RuntimeError, asyncio.CancelledError])
def test_crashed_leader_task_is_counted_and_restarted(error_type):
    async def run_scenario():
        async with harness.run_tasks(None):
            assert harness.is_writing

    harness = LeadershipHarness()
    harness.writer_error = error_type("injected")
    asyncio.run(run_scenario())
    assert harness.supervisor.restart_count == 1


def test_observe_mode_follows_the_lease_and_never_writes():
    async def run_scenario():
        async with harness.run_tasks():
            await harness.set_holder(THIS_HOST)
            assert harness.leadership.is_leading
            assert not harness.is_writing

    harness = LeadershipHarness(observe=True)
    asyncio.run(run_scenario())
    harness.scheduler.on_started_leading.assert_not_called()


def test_built_in_cluster_leads_without_restoring_state():
    harness = LeadershipHarness(is_leading=True)
    harness.leadership.record_scheduler_call()
    assert harness.leadership.can_write
    harness.scheduler.on_started_leading.assert_not_called()
