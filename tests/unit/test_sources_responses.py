"""Invalid and very large responses from Prometheus and metrics-server."""

import asyncio
import json
import math
from itertools import pairwise

import msgspec
import pytest
import uvloop

from extender.kube.client import Client, Page
from extender.model.settings import parse_settings
from extender.usage_sources.json_lists import iterate_elements
from extender.usage_sources.metrics_server import MetricsServerSource
from extender.usage_sources.prometheus import PrometheusSource
from extender.usage_sources.queries import Queries
from extender.util.errors import InputError, StowageError
from tests.support.in_memory_cluster import InMemoryCluster, convert_node
from tests.support.objects import build_node, build_node_metrics
from tests.support.usage_servers import FakeServer, Response, build_vector, fetch_samples, write_kubeconfig


def create_source(server, nodes=None, **settings):
    load = {"source": "prometheus", "prometheus": {"url": server.url, **settings}}
    cache = InMemoryCluster(nodes or [build_node("a")], {"load": load}).cache
    return PrometheusSource(cache.settings.load.prometheus, cache.nodes), cache


@pytest.mark.parametrize(
    ("response", "error"),
    [
        (Response(status=302, headers=[("Location", "/login")]), "status 302; check .*prometheus.url"),
        (Response(status=503), "status 503"),
        ("<html>", "not the expected JSON list"),
        ({"status": "error"}, "not the expected JSON list"),
        ({"data": {"resultType": "vector", "result": [{"metric": {}}]}}, "not the expected JSON list"),
        (build_vector(), "no series for any node .* node-exporter"),
        (build_vector(*[({"node": "a"}, 1)] * 50_001), "more than 50000 series"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_invalid_response_raises_an_error_that_names_the_fix(response, error):
    with FakeServer(response) as server, pytest.raises(StowageError, match=error):
        fetch_samples(create_source(server)[0])


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-5000", "1e300", "many"])
def test_invalid_value_is_nan_and_invalid_timestamp_drops_the_sample(value):
    def respond(request):
        return build_vector(
            ({"node": "a"}, 100 if "timestamp" in request.path else value), ({"node": "b"}, value)
        )

    with FakeServer(respond) as server:
        [sample] = fetch_samples(create_source(server, [build_node("a"), build_node("b")])[0]).values()
    assert (sample.node, sample.time) == ("a", 100)
    assert all(map(math.isnan, (sample.cpu, sample.memory, sample.swap)))


def test_address_shared_by_two_nodes_matches_neither_until_one_is_removed(caplog):
    caplog.set_level("INFO")
    nodes = [build_node(name, addresses=[("InternalIP", "192.0.2.1")]) for name in "ab"]
    with FakeServer(build_vector(({"instance": "192.0.2.1:9100"}, 1), ({"node": "c"}, 1))) as server:
        source, cache = create_source(server, nodes)
        cache.put_node(convert_node(build_node("c")))
        assert set(fetch_samples(source)) == {"c"}
        cache.remove_node("a")
        assert set(fetch_samples(source)) == {"b", "c"}
    warning, recovery_message = caplog.messages
    assert "'192.0.2.1:9100'" in warning
    assert "matches a node again" in recovery_message


def test_url_path_query_and_user_are_used_and_the_password_is_not_in_errors():
    with FakeServer(Response(status=500)) as server:
        url = server.url.replace("//", "//me:secret@") + "/thanos/?dedup=true"
        with pytest.raises(StowageError) as error:
            fetch_samples(create_source(server, url=url)[0])
    assert "secret" not in str(error.value)
    assert server.requests[0].path.startswith("/thanos/api/v1/query?dedup=true&query=")
    assert server.requests[0].headers["Authorization"] == "Basic bWU6c2VjcmV0"


@pytest.mark.parametrize("content", [None, "", "secret\nsecret"], ids=["missing", "empty", "two lines"])
def test_error_names_an_invalid_token_file_without_its_content(tmp_path, content):
    if content is not None:
        (tmp_path / "token").write_text(content)
    with FakeServer(build_vector()) as server, pytest.raises(StowageError, match="tokenFile") as error:
        fetch_samples(create_source(server, tokenFile=str(tmp_path / "token"))[0])
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"url": "http://localhost:99999"}, "invalid host or port"),
        ({"url": "http://[::1"}, "invalid host or port"),
        ({"url": "http:///api"}, "invalid host or port"),
        ({"url": "http://me:secret@localhost", "tokenFile": "token"}, "keep only one"),
    ],
)
def test_invalid_url_is_rejected_when_settings_are_parsed(settings, error):
    with pytest.raises(InputError, match=error):
        parse_settings({"load": {"prometheus": settings}})


def test_headers_are_sent_with_the_token_and_replace_default_headers(tmp_path):
    (tmp_path / "token").write_text("abc")
    headers = {"X-Scope-OrgID": "a|b", "user-agent": "custom", "X-Number": 0}
    with FakeServer(build_vector(({"node": "a"}, 1))) as server:
        fetch_samples(create_source(server, headers=headers, tokenFile=str(tmp_path / "token"))[0])
    for name, value in (headers | {"Authorization": "Bearer abc"}).items():
        assert [request.headers.get_all(name) for request in server.requests] == [[str(value)]] * 4


def test_authorization_header_is_sent_when_there_are_no_other_credentials():
    with FakeServer(build_vector(({"node": "a"}, 1))) as server:
        fetch_samples(create_source(server, headers={"Authorization": "ApiKey abc"})[0])
    assert server.requests[0].headers["Authorization"] == "ApiKey abc"


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"headers": "X-Key: secret"}, "expected a mapping"),
        ({"headers": [{"name": "X-Key", "value": "secret"}]}, "expected a mapping"),
        ({"headers": {"X-Key:secret": None}}, "invalid character ':' after 'X-Key'"),
        ({"headers": {"X-Key\n": "secret"}}, "invalid character"),
        ({"headers": {"": "secret"}}, "name must be a string"),
        ({"headers": {7: "secret"}}, "name must be a string"),
        ({"headers": {"X-Key": "secret\r\nX-Other: 1"}}, "'X-Key' is not one line"),
        ({"headers": {"X-Key": "secret\n"}}, "is not one line"),
        ({"headers": {"X-Key": "secret\xa0"}}, "printable ASCII"),
        ({"headers": {"X-Key": "secret" * 2000}}, "longer than 8192"),
        ({"headers": {"X-Key": None}}, "is empty"),
        *(({"headers": {"X-Key": value}}, "in quotes") for value in (1.1, True, 2**53, ["secret"])),
        ({"headers": {"X-Key": "secret", "x-key": "secret"}}, "duplicate header"),
        ({"headers": {f"X-{index}": "secret" for index in range(65)}}, "at most 64"),
        *(({"headers": {name: "secret"}}, "reserved") for name in ("HOST", "Content-Length", "te")),
        ({"headers": {"authorization": "secret"}, "tokenFile": "token"}, "tokenFile is set"),
        ({"headers": {"Authorization": "secret"}, "url": "http://me:secret@localhost"}, "url has cred"),
    ],
)
def test_invalid_header_is_rejected_without_its_value(settings, error):
    with pytest.raises(InputError, match=error) as raised:
        parse_settings({"load": {"prometheus": settings}})
    assert "secret" not in str(raised.value)


def test_header_values_are_absent_from_server_errors_and_from_repr():
    response = Response({"error": "limit of 1000 series for tenant secret-b (key 1)"}, 422)
    with FakeServer(response) as server:
        source, cache = create_source(server, headers={"X-Scope-OrgID": "secret-a|secret-b", "X-Key": 1})
        with pytest.raises(StowageError) as raised:
            fetch_samples(source)
    assert "limit of 1000 series for tenant *** (key ***)" in str(raised.value)
    assert "secret" not in repr(cache.settings)


def test_every_default_query_has_a_setting():
    assert set(parse_settings({}).load.prometheus.queries.model_dump()) == set(Queries._fields)


def test_invalid_metrics_item_is_skipped(tmp_path):
    async def fetch_node_names(url):
        async with Client(write_kubeconfig(tmp_path, server=url)) as client:
            return [sample.node for sample in await MetricsServerSource(client).fetch_node_samples()]

    items = [7, build_node_metrics("a", 1) | {"timestamp": "0001-01-01T00:00:00"}, build_node_metrics("b", 1)]
    with FakeServer({"items": items}) as server:
        assert uvloop.run(fetch_node_names(server.url)) == ["b"]


async def decode_items(text):
    """Return the document's items, and the maximum number decoded without yielding to the event loop."""
    items, item_counts = [], [0]

    async def record_progress():
        while True:
            item_counts.append(len(items))
            await asyncio.sleep(0)

    recorder = asyncio.create_task(record_progress())
    async for element in iterate_elements(
        bytearray(text.encode()), "items", msgspec.json.Decoder(Page), lambda page: page.items
    ):
        items.append(msgspec.json.decode(element))
    recorder.cancel()
    return items, max(after - before for before, after in pairwise([*item_counts, len(items)]))


@pytest.mark.parametrize("layout", [{"separators": (",", ":")}, {"indent": 2}], ids=["compact", "indented"])
def test_long_list_is_decoded_completely_in_bounded_batches(layout):
    items = [{"id": index, "text": '},{"id":', "parts": [{"a": 1}, {"a": 2}]} for index in range(10_000)]
    decoded, max_batch_size = uvloop.run(
        decode_items(json.dumps({"kind": "List", "items": items, "more": [1]}, **layout))
    )
    assert decoded == items
    assert max_batch_size <= 200


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"items": [{"id": 1}] * 10_000})[:-20],
        json.dumps({"items": [{"id": [{"id": 1}] * 10_000}]}),
        json.dumps({"items": [1] * 200_000}),
    ],
    ids=["truncated", "split inside an object", "no split point"],
)
def test_long_list_without_valid_split_points_is_rejected(text):
    with pytest.raises(StowageError, match="not the expected JSON list"):
        uvloop.run(decode_items(text))
