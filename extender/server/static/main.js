// Polls the API and updates the page. The URL fragment holds the open detail view, so it can be linked to.
import { renderGroupDetail, renderNodeDetail, renderNotFound, renderPodDetail } from "./details.js";
import { createElement, createLink, updateChildren } from "./dom.js";
import { formatNumber } from "./format.js";
import { renderDecisionRows, renderGroupRows, renderNodeRows } from "./lists.js";
import { ClusterMap } from "./map.js";

const MIN_POLL_INTERVAL_MS = 1500;
const MAX_POLL_INTERVAL_MS = 10000;
// The poll interval is this multiple of the last refresh's duration, so a busy extender is polled less often.
const POLL_BACKOFF_FACTOR = 8;
const REQUEST_TIMEOUT_MS = 20000;
const TOPOLOGY_TTL_MS = 30000; // node labels can change while the node names stay the same
const SEARCH_DEBOUNCE_MS = 150;
const LIST_LIMIT = 60;

const getElement = (id) => document.getElementById(id);
const getRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const getFormValue = (formId, name) => getElement(formId).elements[name].value;
const getResource = () => getFormValue("view", "resource");
const getSeries = () => getFormValue("view", "series");
const getSearchText = () => getElement("search").value.trim().toLowerCase();

const map = new ClusterMap(getElement("map"), (node) => {
  const { namespace, pod } = getRoute();
  location.hash = new URLSearchParams(pod ? { namespace: namespace ?? "default", pod, node } : { node });
});
let loadReport = null;
let topologyFetchedAt = -Infinity;
let decisionsFetchedAt = Infinity;
let panelGeneration = 0;

// An HTTP 4xx response.
class ClientError extends Error {}

async function fetchReport(path, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value));
  const response = await fetch(`api/${path}?${query}`, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  const body = await response.json();
  if (!response.ok) throw new (response.status < 500 ? ClientError : Error)(body.detail ?? response.statusText);
  return body;
}

async function refreshMap() {
  const report = await fetchReport("load");
  if (!map.hasSameNodes(report.names) || performance.now() > topologyFetchedAt + TOPOLOGY_TTL_MS) {
    map.setTopology((await fetchReport("topology")).root, report.names.length);
    topologyFetchedAt = performance.now();
  }
  loadReport = report;
  renderLoad();
  const totals = {
    nodes: report.names.length,
    pods: report.pods,
    waiting: report.waiting,
    overloaded: report.states.filter((state) => state === "overloaded").length,
    "without a sample": report.fresh.filter((isFresh) => !isFresh).length,
  };
  const renderTotal = ([title, count]) =>
    createElement("div", createElement("dt", title), createElement("dd", formatNumber(count)));
  updateChildren(getElement("totals"), Object.entries(totals).map(renderTotal));
}

function renderLoad() {
  const resource = getResource();
  map.setLoad(loadReport, resource, getSeries());
  getElement("threshold").textContent = `${loadReport[resource].threshold}%`;
}

async function fetchDetail({ namespace = "default", pod, group, node }) {
  try {
    if (pod) {
      return renderPodDetail(await fetchReport("explain", { namespace, pod, node }), { namespace, pod }, getResource());
    }
    if (group) {
      const { groups } = await fetchReport("groups", { namespace, search: group });
      const summary = groups.find(({ name }) => name === group);
      return summary ? renderGroupDetail(summary) : renderNotFound(group, "The group no longer has any pods.");
    }
    if (!node) return null;
    const { nodes } = await fetchReport("nodes", { places: node });
    const summary = nodes.find(({ name }) => name === node);
    return summary ? renderNodeDetail(summary) : renderNotFound(node, "Node not found.");
  } catch (error) {
    if (!(error instanceof ClientError)) throw error;
    const message = pod ? "The pod no longer exists, and its decision record has expired." : error.message;
    return renderNotFound(pod ?? group ?? node, message);
  }
}

async function fetchRows(listName, search, matchingNodes) {
  if (listName === "nodes") {
    return renderNodeRows(loadReport, getResource(), getSeries(), matchingNodes && new Set(matchingNodes));
  }
  if (listName === "groups") return renderGroupRows(await fetchReport("groups", { search, limit: LIST_LIMIT }));
  const report = await fetchReport("decisions", { search, limit: LIST_LIMIT });
  for (const { node, time } of report.decisions) if (node && time > decisionsFetchedAt) map.animatePlacement(node);
  decisionsFetchedAt = report.time;
  return renderDecisionRows(report);
}

async function refreshPanel({ isUserAction }) {
  const generation = ++panelGeneration;
  const search = getSearchText();
  const matchingNodes = search ? map.findNodes(search) : null;
  const [detail, rows] = await Promise.all([
    fetchDetail(getRoute()),
    fetchRows(getFormValue("tabs", "list"), search, matchingNodes),
  ]);
  if (generation !== panelGeneration) return;

  const closeLink = createLink("a.close", {}, "×");
  closeLink.ariaLabel = "Close";
  getElement("detail").hidden = !detail;
  updateChildren(getElement("detail"), detail ? [closeLink, ...detail.elements] : []);
  map.setHighlights(detail?.highlights ?? (matchingNodes?.length ? { highlighted: matchingNodes, dimOthers: true } : {}));
  if (isUserAction && detail && !getRoute().node) {
    map.scrollToNode(detail.highlights.selected?.[0] ?? detail.highlights.highlighted?.[0]);
  }

  // A poll must not reorder the rows under the pointer, and the focused row must keep the focus.
  const list = getElement("list");
  if (!isUserAction && list.querySelector("a:hover")) return;
  const focusedHash = list.querySelector("a:focus")?.hash;
  for (const row of rows) if (row.firstChild.hash === location.hash) row.firstChild.ariaCurrent = "true";
  updateChildren(list, rows.length ? rows : [createElement("li.empty", search ? "No matches." : "No entries yet.")]);
  if (focusedHash) {
    [...list.querySelectorAll("a")].find((link) => link.hash === focusedHash)?.focus({ preventScroll: true });
  }
}

// Runs `refresh`, then shows its error or the load report's notes in the banner.
async function runRefresh(refresh) {
  let notes;
  try {
    await refresh();
    notes = loadReport?.notes ?? [];
  } catch (error) {
    notes = [`A request to the extender failed, so this page may be stale. Retrying. (${error.message})`];
  }
  getElement("banner").textContent = notes.join(" ");
  getElement("banner").hidden = !notes.length;
}

async function pollReports() {
  const startedAt = performance.now();
  if (!document.hidden) await runRefresh(() => refreshMap().then(() => refreshPanel({ isUserAction: false })));
  const interval = (performance.now() - startedAt) * POLL_BACKOFF_FACTOR;
  setTimeout(pollReports, Math.min(Math.max(MIN_POLL_INTERVAL_MS, interval), MAX_POLL_INTERVAL_MS));
}

const handleUserAction = () => loadReport && runRefresh(() => refreshPanel({ isUserAction: true }));
let debounceTimer;
addEventListener("hashchange", handleUserAction);
getElement("tabs").addEventListener("change", handleUserAction);
getElement("view").addEventListener("change", () => {
  if (loadReport) renderLoad();
  handleUserAction();
});
getElement("search").addEventListener("input", () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(handleUserAction, SEARCH_DEBOUNCE_MS);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape") location.hash = "";
  if (event.key === "/" && document.activeElement !== getElement("search")) {
    event.preventDefault();
    getElement("search").focus();
  }
});
pollReports();
