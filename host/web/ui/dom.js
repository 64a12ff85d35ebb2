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

/**
 * Gives `parent` these children by changing only what differs, so that focus, selection and
 * scrolling survive an update.
 * @param {Element} parent @param {Child[]} children
 */
export function update(parent, ...children) {
  const [stale, fresh] = [[...parent.childNodes], nodes(children)];
  stale.slice(fresh.length).forEach((node) => node.remove());
  fresh.forEach((node, position) => {
    const old = stale[position];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) morph(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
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
