// Renders the cluster as nested domains. Each node is one element, updated only when its displayed values change.
import { createElement, createGauge, createLink, setGaugeWidths } from "./dom.js";
import { formatCount } from "./format.js";

const MAX_LARGE_CARDS = 15;
const MAX_CARDS = 60;
const MAX_TILES = 1500;
const LOAD_STEP_COUNT = 12; // must match the data-load-step rules in map.css
const PLACEMENT_INDICATOR_SCALES = { cards: 1.12, tiles: 2, dots: 3.5 };
const FULL_SIZE_CORRECTION_PERCENT = 20; // of node capacity; the correction marker stops growing here
const UNSCHEDULABLE_STATES = ["cordoned", "down"];
const REDUCED_MOTION = matchMedia("(prefers-reduced-motion: reduce)");

export class ClusterMap {
  #root;
  #cells = new Map();
  #domains = [];
  #topologyJson = "";
  #scale = "";

  constructor(root, onNodeClick) {
    this.#root = root;
    root.addEventListener("click", (event) => {
      const name = event.target.closest(".node")?.dataset.name;
      if (name === undefined) return;
      event.preventDefault();
      onNodeClick(name);
    });
  }

  hasSameNodes(names) {
    return names.length === this.#cells.size && names.every((name) => this.#cells.has(name));
  }

  setTopology(rootDomain, nodeCount) {
    const topologyJson = JSON.stringify(rootDomain);
    if (topologyJson === this.#topologyJson) return;
    this.#topologyJson = topologyJson;
    this.#scale = nodeCount <= MAX_CARDS ? "cards" : nodeCount <= MAX_TILES ? "tiles" : "dots";
    this.#root.dataset.scale = this.#scale;
    this.#root.classList.toggle("large-cards", nodeCount <= MAX_LARGE_CARDS);
    this.#cells.clear();
    this.#domains = [];
    const { elements, cells } = this.#createDomainContents(rootDomain, "", true);
    this.#root.replaceChildren(...(cells.length ? elements : [createElement("p.empty", "The cluster has no nodes.")]));
  }

  // `series` is "measured" or "predicted".
  setLoad(loadReport, resource, series) {
    const { threshold, measured, predicted } = loadReport[resource];
    this.#root.style.setProperty("--threshold", `${threshold}%`);
    loadReport.names.forEach((name, index) => {
      const cell = this.#cells.get(name);
      if (!cell) return;
      const isFresh = loadReport.fresh[index];
      cell.percent = series === "predicted" ? predicted[index] : isFresh ? measured[index] : null;
      const unschedulableState = UNSCHEDULABLE_STATES.find((state) => state === loadReport.states[index]);
      this.#updateCell(cell, isFresh ? measured[index] : cell.percent, threshold, isFresh, unschedulableState);
    });
    for (const { cells, label, sizeText } of this.#domains) {
      const percents = cells.map((cell) => cell.percent).filter((percent) => percent !== null);
      const total = percents.reduce((sum, percent) => sum + percent, 0);
      const meanText = percents.length ? `${Math.round(total / percents.length)}%` : "";
      const text = [sizeText, meanText].filter(Boolean).join(" · ");
      if (label.textContent !== text) label.textContent = text;
    }
  }

  // Returns the names of the nodes whose lowercase topology path contains `text`.
  findNodes(text) {
    return [...this.#cells].filter(([, cell]) => cell.path.includes(text)).map(([name]) => name);
  }

  setHighlights({ highlighted = [], selected = [], dimOthers = false }) {
    const [highlightedNames, selectedNames] = [new Set(highlighted), new Set(selected)];
    this.#root.classList.toggle("dimmed", dimOthers);
    for (const [name, { element }] of this.#cells) {
      element.classList.toggle("highlighted", highlightedNames.has(name));
      element.classList.toggle("selected", selectedNames.has(name));
    }
  }

  scrollToNode(name) {
    this.#cells.get(name)?.element.scrollIntoView({ block: "nearest" });
  }

  animatePlacement(name) {
    const element = this.#cells.get(name)?.element;
    if (!element || REDUCED_MOTION.matches || element.querySelector(".placement-indicator")) return;
    // Only transform and opacity are animated, so the map is not repainted on each frame.
    const indicator = element.appendChild(createElement("i.placement-indicator"));
    const keyframes = { scale: [1, PLACEMENT_INDICATOR_SCALES[this.#scale]], opacity: [1, 0] };
    indicator.animate(keyframes, { duration: 1100, easing: "ease-out" }).onfinish = () => indicator.remove();
  }

  #createDomainContents(domain, path, isRoot = false) {
    const children = domain.children.map((child) => this.#createDomain(child, path, isRoot));
    const directCells = domain.nodes.map((name) => this.#createCell(name, path));
    const nestingClass = domain.children.some((child) => child.children.length) ? ".nested" : ".flat";
    const selector = `div.domains${isRoot ? ".top-level" : ""}${nestingClass}`;
    const elements = [
      children.length && createElement(selector, children.map((child) => child.element)),
      directCells.length && createElement("div.nodes", directCells.map((cell) => cell.element)),
    ];
    return { elements: elements.filter(Boolean), cells: [...children.flatMap((child) => child.cells), ...directCells] };
  }

  #createDomain(domain, parentPath, isTopLevel) {
    const { elements, cells } = this.#createDomainContents(domain, `${parentPath}/${domain.level}=${domain.name}`);
    const label = createElement("span");
    this.#domains.push({ cells, label, sizeText: isTopLevel && formatCount(cells.length, "node") });
    const heading = createElement("h2", createElement("span", domain.level), createElement("b", domain.name), label);
    heading.title = `${domain.level}=${domain.name}`;
    return { cells, element: createElement("div.domain", heading, elements) };
  }

  #createCell(name, parentPath) {
    const cell = { path: `${parentPath}/${name}`.toLowerCase(), renderKey: "", percent: null };
    if (this.#scale === "cards") {
      cell.utilization = createElement("span.utilization");
      cell.gauge = createGauge({ measured: 0, correction: 0 });
      cell.note = createElement("span.note");
      const children = [createElement("span.name", name), cell.utilization, cell.gauge, cell.note];
      cell.element = createLink("a.node.card", { node: name }, children);
    } else {
      cell.element = createElement("div.node.tile");
    }
    cell.element.dataset.name = name;
    this.#cells.set(name, cell);
    return cell;
  }

  #updateCell(cell, measured, threshold, isFresh, unschedulableState) {
    const { element, percent } = cell;
    const correction = percent - measured;
    const isOverloaded = isFresh && percent > threshold;
    const renderKey = [percent, correction, isOverloaded, isFresh, unschedulableState, threshold].join();
    if (renderKey === cell.renderKey) return;
    cell.renderKey = renderKey;
    const hasCorrection = correction >= 1;
    element.classList.toggle("overloaded", isOverloaded);
    element.classList.toggle("unschedulable", Boolean(unschedulableState));
    element.classList.toggle("no-sample", !isFresh);
    element.classList.toggle("has-correction", hasCorrection);
    const loadStep = `${Math.round(Math.min(percent / threshold, 1) * LOAD_STEP_COUNT)}`;
    if (element.dataset.loadStep !== loadStep) element.dataset.loadStep = loadStep;
    if (hasCorrection) {
      element.style.setProperty("--correction-size", Math.min(correction / FULL_SIZE_CORRECTION_PERCENT, 1));
    }
    const percentText = percent === null ? "?" : `${percent}%`;
    const note = unschedulableState ?? describeLoad({ isFresh, isOverloaded, measured, correction });
    element.title = `${element.dataset.name}: ${percentText}, ${note}`;
    if (cell.gauge) {
      cell.utilization.textContent = percentText;
      cell.note.textContent = note;
      setGaugeWidths(cell.gauge, [Math.min(measured, percent), correction]);
    }
  }
}

function describeLoad({ isFresh, isOverloaded, measured, correction }) {
  if (!isFresh) return "no usage sample";
  if (isOverloaded) return "▲ over threshold";
  if (!correction) return "as measured";
  return correction > 0 ? `${measured}% + ${correction}% recent` : `${measured}% − ${-correction}% removed`;
}
