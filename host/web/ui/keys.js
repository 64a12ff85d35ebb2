// The keyboard's shortcuts, and the choice of light or dark.

import { byId } from "./dom.js";

/** What follows `g`. @type {Record<string, string>} */
const PLACES = { o: "#/", a: "#/apps", q: "#/queues", n: "#/nodes" };
const THEME = "creel-theme";
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** @param {string | null} theme `null` follows the system. */
function setTheme(theme) {
  document.documentElement.dataset.theme = theme ?? (prefersDark.matches ? "dark" : "light");
  dispatchEvent(new Event("theme"));
}

function switchTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem(THEME, theme);
  setTheme(theme);
}

function showKeys() {
  /** @type {HTMLDialogElement} */ (byId("keys")).showModal();
}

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
  location.hash = PLACES.a;
}

export function listen() {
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
    if (previous === "g" && key in PLACES) location.hash = PLACES[key];
    else if (key in actions) {
      event.preventDefault();
      actions[key]();
    }
    previous = key;
  });
  byId("theme").onclick = switchTheme;
  byId("show-keys").onclick = showKeys;
  prefersDark.onchange = () => setTheme(localStorage.getItem(THEME));
  setTheme(localStorage.getItem(THEME));
}
