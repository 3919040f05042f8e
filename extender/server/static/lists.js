// The side panel's lists of decisions, groups and nodes.
import { createElement, createLink } from "./dom.js";
import { formatDomainCounts, formatDuration, formatNumber } from "./format.js";

const MAX_LISTED_NODES = 50;

function renderRow(route, title, status, subtitle) {
  return createElement("li", createLink("a", route, createElement("span.mono", title), status, subtitle));
}

const renderQualifiedName = (namespace, name) => [createElement("span.muted", `${namespace}/`), name];

export function renderDecisionRows({ decisions, time: now }) {
  return decisions.map(({ namespace, pod, node, waiting, reason, time }) => {
    const outcome = node
      ? createElement("span.mono", `→ ${node}`)
      : createElement(`span.small.${waiting ? "warning" : "muted"}`, waiting ? "waiting" : "rejected");
    const status = createElement("span", outcome, createElement("span.muted.small", ` · ${formatDuration(now - time)}`));
    const subtitle = reason && createElement("span.subtitle.muted.small", reason);
    return renderRow({ namespace, pod }, renderQualifiedName(namespace, pod), status, subtitle);
  });
}

export function renderGroupRows({ groups }) {
  return groups.map((group) =>
    renderRow(
      { namespace: group.namespace, group: group.name },
      renderQualifiedName(group.namespace, group.name),
      createElement(
        `span.small.${group.waiting ? "warning" : "muted"}`,
        `${formatNumber(group.placed)}${group.size === null ? "" : ` of ${formatNumber(group.size)}`} placed`,
      ),
      createElement("span.subtitle.muted.small", group.waitsFor ?? formatDomainCounts(group)),
    ),
  );
}

// `series` is "measured" or "predicted". `includedNames` is a Set of node names, or null for all nodes.
export function renderNodeRows(loadReport, resource, series, includedNames) {
  const percents = loadReport[resource][series];
  const getPercent = (index) => (series === "measured" && !loadReport.fresh[index] ? -1 : percents[index]);
  return [...loadReport.names.keys()]
    .filter((index) => !includedNames || includedNames.has(loadReport.names[index]))
    .sort((left, right) => getPercent(right) - getPercent(left))
    .slice(0, MAX_LISTED_NODES)
    .map((index) => {
      const [name, state, percent] = [loadReport.names[index], loadReport.states[index], getPercent(index)];
      const warning = state !== "ok" && createElement("span.warning", `${state} · `);
      return renderRow({ node: name }, name, createElement("span.small", warning, percent < 0 ? "?" : `${percent}%`));
    });
}
