"""Random API changes and webhook calls, with a lagging watch and a kube-scheduler that is ahead or behind."""

import copy
import itertools
import random
from collections import deque

import msgspec

from extender.cache.cluster_cache import ClusterCache
from extender.kube.event_handlers import build_event_handlers
from extender.model.api_writes import ConditionPatch
from extender.model.settings import Settings
from extender.model.usage_samples import NodeSample, PodSample
from extender.scheduler.gang.victims import Victims
from extender.scheduler.scheduler import Scheduler
from tests.support import objects
from tests.support.in_memory_cluster import START_TIME, convert_pod

_NODE_NAMES = [f"n{number}" for number in range(24)]
_GROUP_PLACEMENTS = [
    {"pack": "rack"},
    {"within": "rack"},
    {"within": "zone", "pack": "rack"},
    {"within": "cluster", "group-by": "app", "group-size": 3},
]
_PLACEMENTS = [
    None,
    None,
    *_GROUP_PLACEMENTS,
    {"pack": "host", "widen-after": "20s", "group-by": "app"},
    {"prefer": "n1*2, n[2-4]*1"},
    {"prefer": "rack=r1", "widen-after": "30s"},
    {"prefer": "n3", "within": "rack"},
    {"near": "app=a", "within": "host", "near-namespace": "one"},
    {"exclude": "zone=a"},
    {"pack": "shelf"},
    {"widen-after": "soon"},
]
_POD_SPEC_VARIANTS = [
    {},
    {},
    {"affinity": objects.build_preferred_pod_affinity("a", objects.ZONE)},
    {"affinity": objects.build_preferred_pod_affinity("b", kind="podAntiAffinity", namespaceSelector={})},
    {"topologySpreadConstraints": [objects.build_soft_spread_constraint("a")]},
    {"nodeSelector": {objects.ZONE: "b"}},
    {"schedulingGates": [{"name": "example.com/gate"}]},
]
_OWNERS = [
    ("Job", "j1"),
    ("Job", "j2"),
    ("ReplicaSet", "web-1"),
    ("ReplicaSet", "web-2"),
    ("StatefulSet", "s"),
]


class RandomEventGenerator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.now = START_TIME
        self.cache = ClusterCache(Settings())
        self.scheduler = Scheduler(self.cache)
        self.handlers = _index_handlers(self.cache)
        self.api_objects = {}  # the API server's store, by (kind, namespace, name)
        self.undelivered_events = deque()  # (is_deleted, manifest)
        self.requeued_uids = set()  # pods whose condition was patched since their last filter call
        self._stale_pods = deque(maxlen=8)  # copies that a lagging kube-scheduler may send again
        self._sequence = itertools.count(1)

    def run_step(self):
        weights = {
            self.put_node: 5,
            self.put_owner: 3,
            self.create_pod: 10,
            self.update_pod: 6,
            self.delete_object: 7,
            self.schedule_pod: 16,
            self.bind_pod_externally: 1,
            self.call_preempt: 1,
            self.record_usage: 2,
            self.deliver_events: 22,
            self.relist_objects: 0.3,
            self.advance_time: 6,
            self.change_leadership: 0.5,
        }
        self.rng.choices(list(weights), list(weights.values()))[0]()

    def build_fresh_cache(self):
        """Return the cache that a restart would build, listing `api_objects` in random order."""
        cache = ClusterCache(Settings())
        handlers = _index_handlers(cache)
        for manifest in self.rng.sample(list(self.api_objects.values()), len(self.api_objects)):
            handler = handlers[manifest["kind"]]
            handler.put(*_convert_manifest(handler, manifest), self.now)
        return cache

    def put_node(self):
        choice = self.rng.choice
        taint = {"key": "k", "effect": choice(["NoSchedule", "PreferNoSchedule"])}
        self._store_object(
            objects.build_node(
                choice(_NODE_NAMES),
                choice([2, 4]),
                zone=choice("ab"),
                rack=choice(["r1", "r2", None]),
                gpus=choice([0] * 9 + [2]),
                taints=choice([[]] * 5 + [[taint]]),
            )
        )

    def put_owner(self):
        (kind, name), size = self.rng.choice(_OWNERS), self.rng.randrange(6)
        spec = {"replicas": size, "parallelism": size}
        self._store_object({"kind": kind, "metadata": {"name": name, "uid": name}, "spec": spec})

    def create_pod(self):
        choice = self.rng.choice
        owner = choice([None, *_OWNERS])
        # Seeding by owner makes most of an owner's pods identical, as a shared template would.
        uses_template = owner and self.rng.random() < 0.7
        template_rng = random.Random(str(owner)) if uses_template else self.rng
        manifest = objects.build_pod(
            f"p{self.rng.randrange(20)}",
            template_rng.choice(["500m", 1, 2]),
            namespace=choice(["one", "one", "two"]),
            owner=owner,
            gpus=choice([0] * 9 + [1]),
            labels={"app": template_rng.choice("ab"), "pod-template-hash": owner[1][-1] if owner else ""},
            placement=template_rng.choice(_GROUP_PLACEMENTS if uses_template else _PLACEMENTS),
            priority=choice([0, 0, 0, 10]),
            **template_rng.choice(_POD_SPEC_VARIANTS),
        )
        if _get_key(manifest) in self.api_objects:
            self.delete_object(_get_key(manifest))
        manifest["metadata"] |= {"uid": f"u{next(self._sequence)}", "creationTimestamp": self._timestamp}
        self._store_object(manifest | {"status": {}})

    def update_pod(self):
        if not (pod := self._choose_pod(lambda pod: True)):
            return
        metadata, status, choice = pod["metadata"], pod["status"], self.rng.choice
        match self.rng.randrange(6):
            case 0:
                metadata["labels"]["app"] = choice("ab")
            case 1:
                template = objects.build_pod_template(placement=choice(_PLACEMENTS))
                metadata["annotations"] = template["metadata"]["annotations"]
            case 2:
                metadata["deletionTimestamp"] = self._timestamp
            case 3:
                pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = choice(["100m", "3"])
            case 4 if "nodeName" in pod["spec"]:
                status["phase"] = choice(["Succeeded", "Failed"])
            case _ if "nodeName" in pod["spec"]:
                status["containerStatuses"] = [{"state": {"running": {"startedAt": self._timestamp}}}]
            case _:
                pod["spec"].pop("schedulingGates", None)
        self._store_object(pod)

    def delete_object(self, key=None):
        if self.api_objects:
            manifest = self.api_objects.pop(key or self.rng.choice(list(self.api_objects)))
            self.undelivered_events.append((True, manifest))

    def schedule_pod(self):
        is_stale = self._stale_pods and self.rng.random() < 0.15
        pod = self.rng.choice(self._stale_pods) if is_stale else self._choose_pod(_is_schedulable)
        if not (pod and (candidates := self._sample_node_names())):
            return
        self.requeued_uids.discard(pod["metadata"]["uid"])
        shortlist = self.rng.random() < 0.9
        node_names = self.scheduler.schedule(
            convert_pod(pod), candidates, self.now, shortlist=shortlist
        ).node_names
        assert {*node_names} <= {*candidates}
        if is_stale:
            return
        self._stale_pods.append(copy.deepcopy(pod))
        outcome = self.rng.random()
        if node_names and outcome < 0.6:
            self._bind_pod(pod, self.rng.choice(node_names))
        elif outcome < 0.8:
            message = f"binding rejected ({next(self._sequence)})" if node_names else "stowage: rejected"
            pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": message}]
            self._store_object(pod)

    def bind_pod_externally(self):
        """Bind a pod without a filter call, possibly to a node that does not exist."""
        if pod := self._choose_pod(_is_schedulable):
            self._bind_pod(pod, self.rng.choice([*_NODE_NAMES, *(f"absent-{number}" for number in range(9))]))

    def call_preempt(self):
        if pod := self._choose_pod(_is_schedulable):
            uids = list(self.cache.pods.by_uid)
            candidates = {
                name: Victims(self.rng.sample(uids, min(len(uids), 2))) for name in self._sample_node_names()
            }
            accepted = self.scheduler.filter_preemption_candidates(convert_pod(pod), candidates, self.now)
            assert {*accepted} <= {*candidates}

    def record_usage(self):
        node_samples = [
            NodeSample(name, self.now, self.rng.random() * 4, 2**30) for name in self._sample_node_names()
        ]
        self.cache.record_node_samples(node_samples, self.now)
        pod_samples = [PodSample("one", f"p{number}", self.now, 0.3, 2**20) for number in range(20)]
        self.cache.record_pod_samples(pod_samples, self.now)

    def deliver_events(self, count=None):
        for _ in range(min(count or self.rng.randrange(4), len(self.undelivered_events))):
            is_deleted, manifest = self.undelivered_events.popleft()
            handler = self.handlers[manifest["kind"]]
            (handler.remove if is_deleted else handler.put)(*_convert_manifest(handler, manifest), self.now)

    def relist_objects(self):
        self.undelivered_events.clear()
        for kind, handler in self.handlers.items():
            listed = dict(
                _convert_manifest(handler, manifest)
                for manifest in self.api_objects.values()
                if manifest["kind"] == kind
            )
            for key in [key for key in handler.get_known_keys() if key not in listed]:
                handler.remove(key, None, self.now)
            for key, value in listed.items():
                handler.put(key, value, self.now)

    def advance_time(self, seconds=None):
        self.now += self.rng.choice([0.05, 0.05, 1, 3, 30, 70]) if seconds is None else seconds
        self.scheduler.tick(self.now)
        while self.scheduler.queue.recheck_next(self.now):
            pass
        writes = self.scheduler.pending_writes
        self.requeued_uids |= {write.pod.uid for write in writes if isinstance(write, ConditionPatch)}
        writes.clear()

    def change_leadership(self):
        self.rng.choice([self.scheduler.on_started_leading, self.scheduler.on_stopped_leading])(self.now)

    @property
    def _timestamp(self):
        return objects.format_timestamp(self.now)

    def _bind_pod(self, pod, node_name):
        pod["spec"]["nodeName"] = node_name
        pod["status"]["conditions"] = [
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": self._timestamp}
        ]
        self._store_object(pod)

    def _sample_node_names(self):
        return [name for kind, _, name in self.api_objects if kind == "Node" and self.rng.random() < 0.8]

    def _choose_pod(self, predicate):
        pods = [
            manifest
            for manifest in self.api_objects.values()
            if manifest["kind"] == "Pod" and predicate(manifest)
        ]
        return copy.deepcopy(self.rng.choice(pods)) if pods else None

    def _store_object(self, manifest):
        manifest["metadata"]["resourceVersion"] = str(next(self._sequence))
        self.api_objects[_get_key(manifest)] = manifest
        self.undelivered_events.append((False, manifest))


def _index_handlers(cache):
    return {handler.kind: handler for handler in build_event_handlers(cache)}


def _get_key(manifest):
    return manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"]


def _convert_manifest(handler, manifest):
    return handler.convert(msgspec.convert(manifest, handler.api_type))


def _is_schedulable(pod):
    return not (
        {"nodeName", "schedulingGates"} & pod["spec"].keys() or "deletionTimestamp" in pod["metadata"]
    )
