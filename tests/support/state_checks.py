"""Invariants of the incrementally updated cache, checked over a random sequence of events."""

from collections import defaultdict

import numpy as np

from extender.cache.assumed_pods import ASSUMED_DOMAIN_TTL, ASSUMED_LOAD_TTL
from extender.cache.pod_info import NO_NODE, PodState
from extender.cache.view import ClusterView
from extender.scheduler.framework.cycle_state import CycleState
from extender.scheduler.framework.node_fit import estimate_feasible_nodes
from extender.scheduler.pipeline import run_required_filters
from tests.support.normalized_state import normalize_state
from tests.support.random_events import RandomEventGenerator


def check_random_events(seed, round_count, steps_per_round=60):
    generator = RandomEventGenerator(seed)
    cache = generator.cache
    for _ in range(round_count):
        for _ in range(steps_per_round):
            generator.run_step()
            _check_reservations(cache)
            _check_pod_states(cache)
            check_pods_by_node(cache)
        generator.deliver_events(len(generator.undelivered_events))
        _check_against_fresh_cache(generator)
    _check_schedulable_pods_are_requeued(generator)
    generator.advance_time(ASSUMED_DOMAIN_TTL + 1)
    assert normalize_state(cache) == normalize_state(generator.build_fresh_cache())

    while generator.api_objects:
        generator.delete_object()
    generator.deliver_events(len(generator.undelivered_events))
    generator.advance_time(ASSUMED_DOMAIN_TTL + 1)
    assert normalize_state(cache) == normalize_state(generator.build_fresh_cache())
    check_pods_by_node(cache)
    assert not cache.reservations.by_group
    assert not cache.failures.by_key
    assert not generator.scheduler.queue.by_uid
    assert not cache.load.predict(generator.now).correction.any()


def check_pods_by_node(cache):
    """Assert that the pods-by-node index equals a scan of every pod."""
    expected = defaultdict(set)
    for info in cache.pods.by_uid.values():
        expected[info.node_index].add(info)
    for node_index in range(cache.nodes.size):
        assert set(cache.pods.get_on_node(node_index)) == expected[node_index]


def _check_pod_states(cache):
    for info in cache.pods.by_uid.values():
        assert (info.state is PodState.BOUND) == bool(info.pod.node)
        assert (info.state is PodState.PENDING) == (info.node_index == NO_NODE)
        assert info.state is not PodState.ASSUMED_DOMAIN or info.pod.group


def _check_against_fresh_cache(generator):
    """No list contains unwatched or assumed pods, so they are replayed into the fresh cache first."""
    cache, fresh_cache = generator.cache, generator.build_fresh_cache()
    for uid, info in cache.pods.by_uid.items():
        if not info.is_watched:
            assert uid not in fresh_cache.pods.by_uid
            fresh_cache.assumed.register_pod(info.pod, generator.now)
        if info.is_assumed:
            age = 0 if info.counts_toward_load else ASSUMED_LOAD_TTL
            node_name = cache.nodes.get_name(info.node_index)
            fresh_cache.assumed.assume_pod(fresh_cache.pods.by_uid[uid], node_name, generator.now - age)
    fresh_cache.expire(generator.now)
    assert normalize_state(cache) == normalize_state(fresh_cache)


def _check_reservations(cache):
    expected = np.zeros(cache.nodes.size, np.int64)
    for key, reservation in cache.reservations.by_group.items():
        assert cache.groups.by_key[key].members
        assert cache.nodes.present[reservation.node_indexes].all()
        expected[reservation.node_indexes] += reservation.amounts["pods"]
    reserved = cache.reservations.get_reserved(None, -1, "pods", cache.nodes.size, required_only=False)
    assert (reserved == expected).all()


def _check_schedulable_pods_are_requeued(generator):
    for _ in range(4):
        generator.advance_time(ASSUMED_DOMAIN_TTL / 4)
        generator.advance_time(0)
    for queued in generator.scheduler.queue.get_waiting():
        pod, view = queued.info.pod, ClusterView(generator.cache, generator.now)
        state = CycleState(
            view, pod, estimate_feasible_nodes(view, pod), first_attempt=queued.info.first_attempt
        )
        assert pod.uid in generator.requeued_uids or not run_required_filters(state), queued.status
