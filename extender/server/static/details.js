// The side panel's detail views. Each returns its elements, and the nodes to highlight on the map.
import { createElement, createGauge, createLink, createTable } from "./dom.js";
import {
  computePercent,
  formatBytes,
  formatCores,
  formatCount,
  formatDomainCounts,
  formatDuration,
  formatNumber,
  formatPercent,
  formatScore,
} from "./format.js";

const TERM_TITLES = {
  cpu: "CPU",
  memory: "Memory",
  swap: "Swap",
  cpuSpeed: "Speed",
  cpuType: "Type",
  images: "Images",
};
const USAGE_TITLES = {
  capacity: "Capacity",
  requested: "Requested",
  measured: "Measured",
  correction: "Correction",
  predicted: "Predicted",
};
const MAX_LISTED_NAMES = 12;

export function renderPodDetail(report, route, resource) {
  const { decision, whyNot: nodeExplanation, remedy: hint, until: retryAt, time: now } = report;
  const retryText = retryAt > now ? ` Next retry in ${formatDuration(retryAt - now)}.` : "";
  const elements = [
    createElement("h2", report.pod),
    createElement("p", report.summary),
    hint && createElement("p.callout.waiting", hint + retryText),
    report.reservation && createElement("p.callout", `Reserved for its group: ${formatReservation(report.reservation)}.`),
    ...report.blockedBy.map((other) =>
      createElement("p.callout", `Reserved for ${other.namespace}/${other.group}: ${formatReservation(other)}.`),
    ),
    ...report.notes.map((note) => createElement("p.muted.small", note)),
    nodeExplanation &&
      createElement("p.callout", createElement("b", nodeExplanation.name), `: ${nodeExplanation.reason}.`),
    ...(decision ? [...renderFilterCounts(decision, now), ...renderTopNodes(decision, route, resource)] : []),
    decision && createElement("p.muted.small", "Click a node to see why it was not chosen."),
  ];
  const reservedNodes = [report.reservation, ...report.blockedBy].flatMap((reservation) => reservation?.nodes ?? []);
  const highlighted = [...(decision?.best ?? []).map((node) => node.name), ...reservedNodes, nodeExplanation?.name];
  return { elements, highlights: { highlighted, selected: [report.node ?? decision?.chosen] } };
}

function renderFilterCounts(decision, now) {
  let remainingCount = decision.nodes;
  const buildRow = (label, value) => [
    label,
    createGauge({ measured: computePercent(remainingCount, decision.nodes) }),
    value,
  ];
  const rows = [buildRow("in the cluster", formatNumber(remainingCount))];
  for (const rejection of decision.removed) {
    remainingCount -= rejection.nodes;
    rows.push(buildRow(rejection.reason, `−${formatNumber(rejection.nodes)}`));
  }
  rows.push(buildRow(createElement("b", "feasible"), createElement("b", formatNumber(decision.left))));
  return [
    createElement("h3", `Nodes at decision time, ${formatDuration(now - decision.time)} ago`),
    createTable("table.filter-counts", null, rows),
    decision.shortlisted > 1 &&
      createElement(
        "p.muted.small",
        `Stowage returned ${formatCount(decision.shortlisted, "node")}, and left the final choice to kube-scheduler.`,
      ),
  ];
}

function renderTopNodes({ best: topNodes, expected: podUsage, byRequests }, route, resource) {
  if (!topNodes.length) return [];
  const createNodeLink = (node) => createLink("a.mono", { ...route, node: node.name }, node.name);
  const hasDistances = topNodes.some((node) => node.tier !== null);
  const loadRows = topNodes.map((node) => {
    const [capacity, predicted] = [node.capacity[resource], node.predicted[resource]];
    const measured = Math.min(node.measured?.[resource] ?? predicted, predicted);
    return [
      createNodeLink(node),
      createGauge({
        measured: computePercent(measured, capacity),
        correction: computePercent(predicted - measured, capacity),
        "pod-usage": computePercent(podUsage[resource], capacity),
      }),
      node.measured ? formatPercent(node.measured[resource], capacity) : "?",
      formatPercent(predicted, capacity),
      formatPercent(predicted + podUsage[resource], capacity),
    ];
  });
  const terms = Object.keys(TERM_TITLES).filter((term) => topNodes.some((node) => node.terms[term]));
  const scoreRows = topNodes.map((node) => [
    createNodeLink(node),
    ...terms.map((term) => formatScore(node.terms[term])),
    formatScore(node.priority),
    ...(hasDistances ? [node.distance ?? "∞"] : []),
  ]);
  const scoreHeader = ["", ...terms.map((term) => TERM_TITLES[term]), "Total", ...(hasDistances ? ["Distance"] : [])];
  const loadTable = createTable("table", ["", "", "Measured", "Predicted", "With pod"], loadRows);
  const scoreTable = createTable("table", scoreHeader, scoreRows);
  for (const table of [loadTable, scoreTable]) table.rows[1].classList.add("chosen");
  const usageText = `Expected usage: ${formatCores(podUsage.cpu)} CPU, ${formatBytes(podUsage.memory)} memory.`;
  const fallbackText = byRequests ? " No node had a fresh usage sample, so nodes were scored by requests." : "";
  return [
    createElement("h3", `${TERM_TITLES[resource]} load of the top nodes`),
    loadTable,
    createElement("h3", "Priority"),
    scoreTable,
    createElement("p.muted.small", usageText + fallbackText),
  ];
}

export function renderGroupDetail(group) {
  const { hold: reservation, waitsFor: unschedulableReason } = group;
  const properties = {
    Size: group.size === null ? "unknown" : formatNumber(group.size),
    Placed: formatNumber(group.placed),
    Waiting: formatNumber(group.waiting),
    "Recent failures": formatNumber(group.failed),
    Domains: formatDomainCounts(group),
    Nodes: formatNames(group.nodes),
    Reservation: reservation && formatReservation(reservation),
    "Avoided nodes": formatNames(group.avoided),
  };
  const elements = [
    createElement("h2", `${group.namespace}/${group.name}`),
    unschedulableReason && createElement("p.callout.waiting", `Unschedulable: ${unschedulableReason}.`),
    createTable("table.properties", null, Object.entries(properties).filter(([, value]) => value)),
  ];
  const highlighted = [...group.nodes, ...(reservation?.nodes ?? [])];
  return { elements, highlights: { highlighted, dimOthers: highlighted.length > 0 } };
}

export function renderNodeDetail(node) {
  const formatUsage = (usage) => (usage ? [formatCores(usage.cpu), formatBytes(usage.memory)] : ["?", "?"]);
  const ageText = node.readingAge === null ? "no usage sample" : `sampled ${formatDuration(node.readingAge)} ago`;
  const rows = Object.entries(USAGE_TITLES).map(([field, title]) => [title, ...formatUsage(node[field])]);
  const elements = [
    createElement("h2", node.name),
    createElement("p.muted", [node.path, node.state, formatCount(node.pods, "pod"), ageText].join(" · ")),
    createTable("table", ["", "Cores", "Memory"], rows),
  ];
  return { elements, highlights: { selected: [node.name] } };
}

export function renderNotFound(name, message) {
  return { elements: [createElement("h2", name), createElement("p.muted", message)], highlights: {} };
}

function formatReservation({ kind, pods, nodes, secondsLeft }) {
  return `${formatCount(pods, "pod")} on ${formatNames(nodes)}, expires in ${formatDuration(secondsLeft)} (${kind})`;
}

function formatNames(names) {
  const omittedCount = names.length - MAX_LISTED_NAMES;
  const suffix = omittedCount > 0 ? ` and ${formatNumber(omittedCount)} more` : "";
  return names.slice(0, MAX_LISTED_NAMES).join(", ") + suffix;
}
