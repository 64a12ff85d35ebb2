// The keyboard's shortcuts.

import { byId } from "./dom.js";
import { switchTheme } from "./theme.js";

/** The page that each key opens when it follows `g`. @type {Record<string, string>} */
const PAGES = { o: "#/", a: "#/apps", q: "#/queues", n: "#/nodes" };

const keysDialog = () => /** @type {HTMLDialogElement} */ (byId("keys"));
const showKeys = () => keysDialog().showModal();

/** Moves the focus to the first link or button of another row. @param {number} step */
function moveRow(step) {
  const rows = [...document.querySelectorAll("tbody tr:has(a, button)")];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  /** @type {HTMLElement | null | undefined} */
  const target = rows[Math.max(0, at + step)]?.querySelector("a, button");
  target?.focus();
}

function search() {
  const focus = () => document.getElementById("search")?.focus();
  if (document.getElementById("search")) return focus();
  addEventListener("hashchange", focus, { once: true });
  location.hash = PAGES.a;
}

export function initShortcuts() {
  /** @type {Record<string, () => void>} */
  const actions = {
    j: () => moveRow(1),
    k: () => moveRow(-1),
    t: switchTheme,
    "/": search,
    "?": showKeys,
  };
  let previous = "";
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (target instanceof HTMLInputElement) {
      if (key === "Escape") byId("page").focus({ preventScroll: true });
      return;
    }
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]"))
      return;
    if (previous === "g" && key in PAGES) location.hash = PAGES[key];
    else if (key in actions) {
      event.preventDefault();
      actions[key]();
    }
    previous = key;
  });
  byId("show-keys").onclick = showKeys;
  byId("close-keys").onclick = () => keysDialog().close();
}
