// Strings are only inserted as text nodes, so tenant-controlled names cannot inject markup.
// `selector` is a tag name followed by class names, as in "p.muted.small".
export function createElement(selector, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  element.className = classNames.join(" ");
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export function createLink(selector, route, ...children) {
  return Object.assign(createElement(selector, ...children), { href: `#${new URLSearchParams(route)}` });
}

export function createTable(selector, header, rows) {
  const createRow = (cellTag, cells) => createElement("tr", cells.map((cell) => createElement(cellTag, cell)));
  return createElement(selector, header && createRow("th", header), rows.map((cells) => createRow("td", cells)));
}

// `segments` maps each segment's class name to its width in percent.
export function createGauge(segments) {
  const gauge = createElement("span.gauge", Object.keys(segments).map((className) => createElement(`i.${className}`)));
  setGaugeWidths(gauge, Object.values(segments));
  return gauge;
}

export function setGaugeWidths(gauge, widths) {
  widths.forEach((width, index) => (gauge.children[index].style.width = `${Math.max(width, 0)}%`));
}

// Replaces only the children that differ, so a refresh preserves the focus and the text selection.
export function updateChildren(parent, children) {
  const newChildren = children.flat().filter(Boolean);
  newChildren.forEach((newChild, index) => {
    const oldChild = parent.children[index];
    if (!oldChild) parent.append(newChild);
    else if (!oldChild.isEqualNode(newChild)) oldChild.replaceWith(newChild);
  });
  while (parent.children.length > newChildren.length) parent.lastElementChild.remove();
}
