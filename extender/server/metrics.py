"""Prometheus metrics. Label values come from fixed lists or topology level names, never from tenants."""

import collections
from collections.abc import Iterator, Mapping
from typing import SupportsFloat

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from extender.controller.service import Service
from extender.scheduler.decision_log import DecisionRecord

_LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)
_OUTCOMES = ("refused", "chosen", "ranked")  # indexed by shortlist size: 0, 1, or more


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self.registry = registry = CollectorRegistry()
        self.latency = Histogram(
            "stowage_call_duration_seconds",
            "Webhook request latency.",
            ["verb"],
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )
        self.errors = Counter(
            "stowage_call_errors", "Webhook requests that returned an error.", ["verb"], registry=registry
        )
        self._decision_counts = dict.fromkeys(_OUTCOMES, 0)
        self._rejection_counts: collections.Counter[str] = collections.Counter()
        self._locality_counts: collections.Counter[str] = collections.Counter()
        ProcessCollector(registry=registry)
        registry.register(self)

    def record_decision(self, record: DecisionRecord) -> None:
        self._decision_counts[_OUTCOMES[min(record.shortlist_size, 2)]] += 1
        for reason, count in zip(record.reasons[1:], record.rejected_counts[1:], strict=True):
            self._rejection_counts[reason.rule] += count
        if record.locality_level:
            self._locality_counts[record.locality_level] += 1

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_decision_metrics()
        yield from self._collect_cache_metrics()
        yield from self._collect_load_metrics()
        yield from self._collect_health_metrics()

    def _collect_decision_metrics(self) -> Iterator[Metric]:
        yield _build_counter_family(
            "stowage_decisions",
            "Scheduling decisions by outcome: one node returned, several ranked, or all rejected.",
            "outcome",
            self._decision_counts,
        )
        yield _build_counter_family(
            "stowage_rejections", "Candidate nodes rejected, by rule.", "rule", self._rejection_counts
        )
        yield _build_counter_family(
            "stowage_locality",
            "Pods with a locality preference, by the lowest level shared with their targets or group.",
            "level",
            self._locality_counts,
        )
        queued_pods = self._service.scheduler.queue.get_waiting()
        yield _build_gauge_family(
            "stowage_waiting_pods",
            "Pods in the unschedulable queue, by the rule that rejected them.",
            "rule",
            dict(collections.Counter(queued.status.reason.rule for queued in queued_pods)),
        )
        if observer := self._service.observer:
            yield CounterMetricFamily(
                "stowage_observed_bindings", "Pod bindings seen in observe mode.", observer.binding_count
            )
            yield CounterMetricFamily(
                "stowage_observed_avoidable_bindings",
                "Observed bindings to an overloaded node while a less loaded node had capacity.",
                observer.avoidable_count,
            )

    def _collect_cache_metrics(self) -> Iterator[Metric]:
        cache = self._service.cache
        yield _build_gauge("stowage_nodes", "Nodes in the cache.", len(cache.nodes.indexes))
        yield _build_gauge("stowage_pods", "Non-terminated pods in the cache.", len(cache.pods.by_uid))
        yield _build_gauge("stowage_holds", "Groups with a reservation.", len(cache.reservations.by_group))

    def _collect_load_metrics(self) -> Iterator[Metric]:
        service, cache = self._service, self._service.cache
        now, present = service.clock(), cache.nodes.present
        prediction = cache.load.predict(now)
        yield _build_gauge(
            "stowage_nodes_without_readings",
            "Nodes with no fresh usage sample.",
            np.count_nonzero(present & ~prediction.fresh),
        )
        yield _build_gauge(
            "stowage_placing_by_requests",
            "1 while no node has a fresh usage sample, so nodes are scored by requests.",
            prediction.by_requests,
        )
        sampled_at = cache.load.sampled_at[present & (cache.load.sampled_at > 0)]
        yield _build_gauge_family(
            "stowage_reading_age_seconds",
            "Age of the nodes' latest usage samples.",
            "of",
            {"median": now - np.median(sampled_at), "oldest": now - sampled_at.min()}
            if len(sampled_at)
            else {},
        )
        yield _build_gauge_family(
            "stowage_prediction_error_ratio",
            "Mean absolute error between predicted load and the next usage sample, relative to capacity.",
            "resource",
            service.backend.poller.prediction_error,
        )
        yield CounterMetricFamily(
            "stowage_load_polls", "Polls of the usage source.", service.backend.poller.poll_count
        )

    def _collect_health_metrics(self) -> Iterator[Metric]:
        service, reflectors = self._service, self._service.backend.reflectors
        yield _build_gauge("stowage_ready", "1 once the cluster cache has synced.", service.is_ready)
        yield _build_gauge(
            "stowage_leading",
            "1 while this replica's kube-scheduler holds and renews the lease.",
            service.leadership.is_leading and not service.leadership.is_lease_expired,
        )
        yield _build_gauge_family(
            "stowage_watch_up",
            "1 while the watch is synced and connected.",
            "kind",
            {
                reflector.handler.kind: reflector.synced.is_set() and not reflector.health.last_error
                for reflector in reflectors
            },
        )
        yield _build_counter_family(
            "stowage_watch_lists",
            "Full lists of the resource.",
            "kind",
            {reflector.handler.kind: reflector.list_count for reflector in reflectors},
        )
        yield _build_counter_family(
            "stowage_background_failures",
            "Failed requests of background tasks.",
            "task",
            {health.name: health.failure_count for health in service.backend.task_healths},
        )
        yield CounterMetricFamily(
            "stowage_background_restarts",
            "Restarts of background tasks after a crash.",
            service.supervisor.restart_count,
        )


def _build_gauge(name: str, help_text: str, value: SupportsFloat) -> Metric:
    return GaugeMetricFamily(name, help_text, float(value))


def _build_gauge_family(name: str, help_text: str, label: str, values: Mapping[str, SupportsFloat]) -> Metric:
    return _add_samples(GaugeMetricFamily(name, help_text, labels=[label]), values)


def _build_counter_family(
    name: str, help_text: str, label: str, values: Mapping[str, SupportsFloat]
) -> Metric:
    return _add_samples(CounterMetricFamily(name, help_text, labels=[label]), values)


def _add_samples(
    family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, SupportsFloat]
) -> Metric:
    for label_value, value in values.items():
        family.add_metric([label_value], float(value))
    return family
