// Building elements, and bringing the page in line with them. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";

function build(create, spec, parts) {
  const [tag, ...classes] = spec.split(".");
  const element = create(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false) continue;
    if (part.constructor !== Object) element.append(part);
    else {
      for (const [name, value] of Object.entries(part)) {
        if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
      }
    }
  }
  return element;
}

/** `h("td.number", {title: "…"}, "text", child)`: a plain object holds attributes. */
export const h = (spec, ...parts) => build((tag) => document.createElement(tag), spec, parts);
export const svg = (spec, ...parts) => build((tag) => document.createElementNS(SVG, tag), spec, parts);

/** Give `old` the children of `fresh`, touching only what differs: focus and selection stay. */
export function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (present.nodeName !== node.nodeName) present.replaceWith(node);
    else if (node.nodeType === Node.TEXT_NODE) {
      if (present.data !== node.data) present.data = node.data;
    } else if (!present.isEqualNode(node)) {
      copyAttributes(present, node);
      morph(present, node);
    }
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function copyAttributes(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}
