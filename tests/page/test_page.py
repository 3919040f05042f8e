"""The web page, in Chromium."""

import json
import re
from itertools import pairwise

import pytest
from playwright.sync_api import expect
from starlette.responses import HTMLResponse

from tests.support import objects
from tests.support.commands import start_demo, start_page_command
from tests.support.in_memory_cluster import InMemoryCluster
from tests.support.in_process_server import InProcessServer

MARKUP = '<img src="x" id="injected">'
# The colour is drawn on a canvas to convert it to sRGB: a computed colour can be in any colour space.
GET_LIGHTNESS_SCRIPT = """node => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  canvas.fillStyle = getComputedStyle(node).backgroundColor;
  canvas.fillRect(0, 0, 1, 1);
  const [red, green, blue] = canvas.getImageData(0, 0, 1, 1).data;
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}"""


@pytest.fixture
def cluster():
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 2, "a/r2": 1, "b/r3": 2}))
    for name, cores in {"a-r1-0": 2, "a-r1-1": 7.5, "a-r2-0": 4, "b-r3-0": 1}.items():
        cluster.record_node_usage(name, cores, memory=16)
    return cluster


def locate_node(page, name):
    return page.locator(f'.node[data-name="{name}"]')


def get_node_names(locator):
    return sorted(locator.evaluate_all("nodes => nodes.map(node => node.dataset.name)"))


def test_nodes_are_nested_in_domains_and_show_their_state_as_text(page, start_server, cluster):
    page.goto(start_server(cluster).url)
    expect(locate_node(page, "a-r1-1")).to_contain_text("over threshold")
    expect(locate_node(page, "b-r3-1")).to_contain_text("no usage sample")
    rack = page.locator('.domain:has(> [title="zone=a"]) .domain:has(> [title="rack=r1"])')
    assert get_node_names(rack.locator(".node")) == ["a-r1-0", "a-r1-1"]


def test_placement_adds_a_correction_that_decays(page, start_server, cluster):
    server = start_server(cluster)
    page.goto(server.url)
    card = locate_node(page, "a-r1-0")
    expect(card.locator(".utilization")).to_have_text("25%")
    server.run_in_loop(
        lambda: cluster.schedule_pod(objects.build_pod("web", 2, placement={"prefer": "a-r1-0"}))
    )
    expect(card).to_contain_text("25% + 25% recent")
    expect(page.locator("#list")).to_contain_text("default/web→ a-r1-0")
    page.get_by_label("Measured").check()
    expect(card.locator(".utilization")).to_have_text("25%")
    page.get_by_label("Memory").check()
    expect(card.locator(".utilization")).to_have_text("50%")
    page.get_by_label("CPU").check()
    page.get_by_label("Predicted").check()
    server.run_in_loop(lambda: cluster.advance_time(cluster.cache.settings.load.decay * 0.2))
    expect(card).to_contain_text("25% + 20% recent")


def test_decision_shows_the_image_term_and_a_deferred_final_choice(page, start_server, cluster):
    node = objects.build_node("cached", zone="a", rack="r1")
    node["status"]["images"] = [{"names": ["example.com/app:latest"], "sizeBytes": 2 * 10**9}]
    cluster.put_node(node)
    cluster.record_node_usage("cached", 1)
    cluster.schedule_pod(
        objects.build_pod("web", resourceClaims=[{"name": "gpu"}], placement={"prefer": "zone=a"})
    )
    page.goto(start_server(cluster).url)
    page.get_by_role("link", name="default/web").click()
    detail = page.locator("#detail")
    expect(detail.locator("th:text-is('Images')")).to_be_visible()
    expect(detail).to_contain_text("Stowage returned 3 nodes, and left the final choice to kube-scheduler.")


def test_decision_links_to_its_explanation_and_per_node_results(page, start_server, cluster):
    cluster.schedule_pod(objects.build_pod("web", placement={"prefer": "rack=r1"}))
    page.goto(start_server(cluster).url)
    page.get_by_role("link", name="default/web").click()
    detail = page.locator("#detail")
    expect(detail).to_contain_text("The pod is bound to a-r1-0")
    assert get_node_names(page.locator(".selected")) == ["a-r1-0"]
    locate_node(page, "b-r3-0").click()
    expect(detail).to_contain_text("b-r3-0: farther from the pod's prefer or near targets")
    page.reload()
    expect(detail).to_contain_text("b-r3-0: farther from the pod's prefer or near targets")
    page.keyboard.press("Escape")
    expect(detail).to_be_hidden()
    locate_node(page, "b-r3-0").press("Enter")
    expect(detail).to_contain_text("/b/r3/b-r3-0")


def test_group_detail_highlights_its_nodes(page, start_server, cluster):
    members = [
        objects.build_pod(f"m{index}", 5, owner=("Job", "train"), placement={"prefer": "zone=b"})
        for index in range(2)
    ]
    placed_nodes = sorted(map(cluster.schedule_pod, members))
    page.goto(start_server(cluster).url)
    page.get_by_label("Groups", exact=True).check()
    page.get_by_role("link", name="Job/train").click()
    expect(page.locator("#detail")).to_contain_text("Job/train")
    assert get_node_names(page.locator(".dimmed .highlighted")) == placed_nodes


def test_search_matches_pods_and_locations(page, start_server, cluster):
    for name in ("web", "db"):
        cluster.schedule_pod(objects.build_pod(name))
    page.goto(start_server(cluster).url)
    expect(page.locator("#list a")).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.type("WEB")
    expect(page.locator("#list a")).to_have_text([re.compile("default/web")])
    page.get_by_label("Search").fill("rack=r3")
    expect(page.locator(".highlighted")).to_have_count(2)
    assert get_node_names(page.locator(".highlighted")) == ["b-r3-0", "b-r3-1"]


def test_names_and_annotations_are_not_parsed_as_html(page, start_server, cluster):
    cluster.put_node(objects.build_node(MARKUP, zone=MARKUP))
    cluster.schedule_pod(objects.build_pod(MARKUP, placement={"prefer": MARKUP}))
    page.goto(start_server(cluster).url)
    page.locator("#list a").click()
    for selector in ("#map h2", "#map .name", "#list", "#detail h2", "#detail .callout"):
        expect(page.locator(selector, has_text=MARKUP)).to_have_count(1)
    expect(page.locator("#injected")).to_have_count(0)


def test_map_updates_when_a_node_is_added(page, start_server):
    server = start_server(cluster := InMemoryCluster())
    page.goto(server.url)
    expect(page.locator("#map")).to_have_text("The cluster has no nodes.")
    server.run_in_loop(lambda: cluster.put_node(objects.build_node("first")))
    expect(locate_node(page, "first")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("scored by requests")


def test_banner_is_shown_until_the_extender_is_ready(page, start_server, cluster):
    server = InProcessServer(cluster)
    server.service.is_ready = False
    page.goto(start_server(server.app).url)
    expect(page.get_by_role("status")).to_contain_text("cluster cache has not synced")
    server.service.is_ready = True
    expect(page.get_by_role("status")).to_be_hidden()
    expect(page.locator(".node")).to_have_count(5)


@pytest.mark.parametrize(("scheme", "is_high_load_lighter"), [("light", False), ("dark", True)])
def test_load_is_distinguishable_without_hue(page, start_server, scheme, is_high_load_lighter):
    cluster = InMemoryCluster(objects.build_racks({"a/r1": 100}))
    for index, cores in enumerate((0, 1.5, 3, 4.5, 6, 8)):
        cluster.record_node_usage(f"a-r1-{index}", cores)
    page.emulate_media(color_scheme=scheme)
    page.goto(start_server(cluster).url)
    expect(locate_node(page, "a-r1-5")).to_have_css("background-image", re.compile("gradient"))
    expect(locate_node(page, "a-r1-6")).to_have_css("border-top-style", "dashed")
    lightness = [locate_node(page, f"a-r1-{index}").evaluate(GET_LIGHTNESS_SCRIPT) for index in range(5)]
    steps = [after - before for before, after in pairwise(lightness)]
    assert all(step > 15 if is_high_load_lighter else step < -15 for step in steps), lightness


def test_cross_origin_page_cannot_post_to_webhooks(page, start_server, cluster):
    cluster.create_pod(objects.build_pod("p"))
    target_url, body = (
        start_server(cluster).url,
        json.dumps({"Pod": cluster.pods["p"], "NodeNames": ["a-r1-0"]}),
    )
    script = "([url, body]) => fetch(url + 'filter', {method: 'POST', mode: 'no-cors', body}).then(() => 0)"
    for origin, expected_count in ((start_server(HTMLResponse("<p>Another site")).url, 0), (target_url, 1)):
        page.goto(origin)
        page.evaluate(script, [target_url, body])
        assert len(cluster.scheduler.decision_log.by_uid) == expected_count


def test_map_of_5000_nodes_is_updated_without_recreating_elements(page, tmp_path):
    demo = start_demo(tmp_path, "--demo-nodes=5000")
    ui = start_page_command(tmp_path / "ui.log", "ui", "--no-browser", "--url", demo.url)
    try:
        page.goto(ui.url)
        expect(page.locator(".node")).to_have_count(5000)
        first_node, pod_count = (
            locate_node(page, "std-0001").element_handle(),
            page.locator("#totals dd").nth(1),
        )
        expect(pod_count).not_to_have_text(pod_count.inner_text())
        expect(page.locator(".node.has-correction").first).to_be_attached()
        assert first_node.evaluate("node => node.isConnected")
        locate_node(page, "gpu-5000").click()
        expect(page.locator("#detail")).to_contain_text("cordoned")
    finally:
        ui.stop()
        demo.stop()
