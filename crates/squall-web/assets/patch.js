// Makes an element show new HTML while keeping its nodes, so that focus, selection, scrolling and input survive.

/**
 * The attributes that the server last gave each of its nodes. What a reader or a script has added since, such as
 * `open` or a tooltip, is not listed here, and so is left alone.
 * @type {WeakMap<Node, Map<string, string>>}
 */
const served = new WeakMap();

/** @param {Node} node */
function attributesOf(node) {
  return new Map(node instanceof Element ? [...node.attributes].map(({ name, value }) => [name, value]) : []);
}

/**
 * Marks a node and all that is in it as the server's.
 * @param {Node} node
 */
export function adopt(node) {
  served.set(node, attributesOf(node));
  node.childNodes.forEach(adopt);
  return node;
}

/**
 * What two nodes share if one may stand for the other. A row without an id is known by its first link.
 * @param {Node} node
 */
function keyOf(node) {
  if (!(node instanceof Element)) {
    return node.nodeName;
  }
  const link = node.matches("tr, li") ? node.querySelector("a") : node;
  const name = node.id || link?.getAttribute("href") || node.getAttribute("name") || node.getAttribute("value");
  return `${node.nodeName} ${name ?? ""}`;
}

/**
 * Whether a node has the focus or some of the selection, both of which it would lose if it were moved.
 * @param {Node} node
 */
function isHeld(node) {
  const selection = getSelection();
  return [document.activeElement, selection?.anchorNode, selection?.focusNode].some((held) => node.contains(held ?? null));
}

/**
 * Replaces only the part of a text that differs, so that a selection in the rest stays.
 * @param {CharacterData} node
 * @param {string} text
 */
function patchText(node, text) {
  const old = node.data;
  if (old === text) {
    return;
  }
  const shorter = Math.min(old.length, text.length);
  let head = 0;
  while (head < shorter && old[head] === text[head]) {
    head++;
  }
  let tail = 0;
  while (head + tail < shorter && old.at(-1 - tail) === text.at(-1 - tail)) {
    tail++;
  }
  node.replaceData(head, old.length - head - tail, text.slice(head, text.length - tail));
}

/**
 * @param {Element} element
 * @param {Element} wanted
 */
function patchAttributes(element, wanted) {
  const before = served.get(element) ?? new Map();
  const after = attributesOf(wanted);
  for (const name of before.keys()) {
    // The browser may have opened a fold before the page was adopted, to show the target of a link.
    if (!after.has(name) && name !== "open") {
      element.removeAttribute(name);
    }
  }
  for (const [name, value] of after) {
    if (before.get(name) !== value) {
      element.setAttribute(name, value);
    }
  }
  served.set(element, after);
}

/**
 * Gives `parent` the children of `wanted`, which is used up.
 * @param {Element} parent
 * @param {Node} wanted
 */
export function patch(parent, wanted) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of [...parent.childNodes].filter((node) => served.has(node))) {
    const key = keyOf(node);
    const alike = spare.get(key) ?? [];
    alike.push(node);
    spare.set(key, alike);
  }
  const pairs = [...wanted.childNodes].map((model) => ({ model, node: spare.get(keyOf(model))?.shift() }));
  [...spare.values()].flat().forEach((node) => node.remove());

  /** @type {ChildNode | null} */
  let place = parent.firstChild;
  for (const { model, node } of pairs) {
    // An element is not moved just to pass white space, or something that a script added.
    while (place && (!served.has(place) || (node instanceof Element && !(place instanceof Element)))) {
      place = place.nextSibling;
    }
    if (!node) {
      parent.insertBefore(adopt(model), place);
      continue;
    }
    const liesAhead = () => place && place.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (node === place || (isHeld(node) && liesAhead())) {
      place = node.nextSibling;
    } else {
      parent.insertBefore(node, place);
    }
    if (node instanceof Element && model instanceof Element) {
      patchAttributes(node, model);
      patch(node, model);
    } else if (node instanceof CharacterData) {
      patchText(node, model.nodeValue ?? "");
    }
  }
}
