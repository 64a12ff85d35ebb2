// Making and updating elements. Text only ever becomes text nodes: nothing here parses markup.

/**
 * Makes an HTML element.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string | Record<string, unknown>} attributes A string is the class. `on...` is a handler.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[T]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  fill(element, typeof attributes === "string" ? { class: attributes } : attributes, children);
  return element;
}

/** @param {string} tag @param {Record<string, unknown>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  fill(element, attributes, children);
  return element;
}

/** @param {Element} element @param {Record<string, unknown>} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) Object.assign(element, { [name]: value });
    else if (value !== false && value !== undefined) set(element, name, String(value));
  }
  element.append(...nodes(children));
}

/** Sets an attribute. The content security policy allows a style to be set only as a property.
 * @param {Element} element @param {string} name @param {string} value */
function set(element, name, value) {
  if (name === "style" && element instanceof HTMLElement) element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Child[]} children @returns {Node[]} */
function nodes(children) {
  return children
    .filter((child) => child !== false && child !== null && child !== undefined && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** Whether the user has selected any text in `node`. @param {Node} node */
export function holdsSelection(node) {
  const selection = getSelection();
  return !!selection && !selection.isCollapsed && node.contains(selection.anchorNode);
}

/**
 * Gives `parent` these children by changing only what differs, so that focus, selection and
 * scrolling survive an update. A child with a `data-key` is matched with the old one that has that
 * key, wherever it is. The others are matched in order.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, ...children) {
  const byKey = Map.groupBy(parent.childNodes, keyOf);
  const wanted = nodes(children).map((fresh) => {
    const old = byKey.get(keyOf(fresh))?.shift();
    if (old?.nodeName !== fresh.nodeName) return fresh;
    if (old instanceof Element && fresh instanceof Element) morph(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  });
  const kept = new Set(wanted);
  [...parent.childNodes].forEach((node) => kept.has(node) || node.remove());
  let next = parent.firstChild;
  for (const node of wanted) {
    // A node that is moved loses the focus and the selection, so the others move around it.
    const isInUse = node.contains(document.activeElement) || holdsSelection(node);
    if (node === next || isInUse) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Element} old @param {Element} fresh */
function morph(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
  update(old, ...fresh.childNodes);
}

/** Returns an element of index.html. @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}
