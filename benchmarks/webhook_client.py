"""Times webhook calls over one keep-alive connection, as kube-scheduler makes them."""

import http.client
import itertools
import random
import time

import msgspec

from benchmarks.realistic_objects import build_node, build_pending_pod, build_uid, format_node_name


class WebhookClient:
    """Each `time_*` method returns the calls' latencies in seconds."""

    def __init__(self, port, node_count):
        self._connection = http.client.HTTPConnection("127.0.0.1", port)
        self._pod_numbers = itertools.count()
        self.node_names = [format_node_name(index) for index in range(node_count)]

    def post(self, verb, request):
        """Return the call's latency in seconds, excluding the encoding of `request`."""
        body = msgspec.json.encode(request)
        started_at = time.perf_counter()
        self._connection.request("POST", f"/{verb}", body)
        response = self._connection.getresponse()
        response_body = response.read()
        latency = time.perf_counter() - started_at
        assert response.status == 200, response_body
        assert b'"Error"' not in response_body[:100], response_body
        return latency

    def time_calls_with_node_names(self, verb, pod_kind, call_count):
        # kube-scheduler's node order differs from call to call.
        random.shuffle(self.node_names)
        return self._time_calls(verb, pod_kind, call_count, {"NodeNames": self.node_names})

    def time_calls_with_node_objects(self, verb, call_count):
        node_list = {"items": [build_node(index) for index in range(len(self.node_names))]}
        return self._time_calls(
            verb, "bare", call_count, {"Nodes": msgspec.Raw(msgspec.json.encode(node_list))}
        )

    def time_preempt_calls(self, call_count):
        victims = {
            name: {"Pods": [{"UID": build_uid(index)}], "NumPDBViolations": 0}
            for index, name in enumerate(self.node_names)
        }
        return self._time_calls("preempt", "prefer", call_count, {"NodeNameToMetaVictims": victims})

    def time_filter_calls_until(self, is_done, interval=0.005):
        """Filter bare pods sequentially, sleeping `interval` seconds after each, until `is_done()`."""
        latencies = []
        while not is_done():
            latencies += self.time_calls_with_node_names("filter", "bare", 1)
            time.sleep(interval)
        return latencies

    def _time_calls(self, verb, pod_kind, call_count, request_fields):
        return [
            self.post(verb, {"Pod": self._build_unique_pod(pod_kind, index), **request_fields})
            for index in range(call_count)
        ]

    def _build_unique_pod(self, pod_kind, index):
        pod = build_pending_pod(pod_kind, index)
        pod["metadata"]["name"] = pod["metadata"]["uid"] = f"call-{next(self._pod_numbers)}"
        return pod
