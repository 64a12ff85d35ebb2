// The small parts that pages are made of. Each is a function from values to elements.

import { h } from "./dom.js";
import { count, size, vcores } from "./format.js";

/** @param {string} title @param {Child[]} tools @param {Child[]} body */
export function card(title, tools, ...body) {
  const header = h("header", "row", h("h2", {}, title), h("div", "row push", ...tools));
  return h("section", { class: "card", "aria-label": title }, header, ...body);
}

/** @param {string} label @param {string} value @param {string} rest @param {Child} [below] */
export function tile(label, value, rest, below) {
  const figure = h("strong", {}, value, h("small", "muted", ` ${rest}`));
  return h("div", "card tile", h("span", "muted", label), figure, below);
}

/** @param {Resource} used @param {Resource} capacity */
export function usageTiles(used, capacity) {
  /** @param {string} label @param {keyof Resource} key @param {(value: number) => string} show */
  const usageTile = (label, key, show) =>
    tile(
      label,
      show(used[key]),
      `of ${show(capacity[key])}`,
      meter(capacity[key], { accent: used[key] }),
    );
  return [
    usageTile("Vcores", "millicores", vcores),
    usageTile("Memory", "memory", size),
    usageTile("Disk", "disk", size),
  ];
}

/** @param {string} state */
export const badge = (state, tone = state) => h("span", `badge ${tone}`, state);

/** A legend's entry. @param {string} tone @param {string} text */
export const legendKey = (tone, text) => h("span", `key ${tone}`, h("span", "muted", text));

/** @param {string} tone @param {string} title @param {string} text */
export const notice = (tone, title, text) =>
  h("div", `card notice ${tone}`, h("h2", {}, title), h("p", {}, text));

/** @param {"apps" | "nodes"} section @param {string} name */
export const link = (section, name, text = name) =>
  h("a", { href: `#/${section}/${encodeURIComponent(name)}`, title: text }, text);

/**
 * A bar of parts, one after another, each named by its colour's class.
 * @param {number} whole @param {Record<string, number>} parts @param {number} [mark]
 */
export function meter(whole, parts, mark) {
  let left = whole;
  /** @param {number} value */
  const percent = (value) => `${(100 * Math.min(value, whole)) / (whole || 1)}%`;
  const bars = Object.entries(parts).map(([tone, value]) => {
    const shown = Math.min(value, left);
    left -= shown;
    return h("i", { class: tone, style: `width: ${percent(shown)}` });
  });
  const tick = !!mark && h("b", { style: `left: ${percent(mark)}` });
  return h("div", { class: "meter", "aria-hidden": true }, ...bars, tick);
}

/** @param {Node} bar @param {string} text */
export const gauge = (bar, text) => h("div", "gauge", bar, h("span", "muted", text));

/** @param {App["tasks"]} tasks */
export const progress = ({ total, succeeded, failed, running }) =>
  meter(total, { succeeded, failed, running });

/**
 * @template T
 * @param {Array<[heading: string, cell: (row: T) => Child, style?: string]>} columns
 * @param {T[]} rows @param {string} empty What to say if there are none.
 */
export function table(columns, rows, empty) {
  if (rows.length === 0) return h("p", "empty", empty);
  const headings = columns.map(([text, , style]) =>
    h("th", style?.replace("mono", "") ?? {}, text),
  );
  /** @param {T} row */
  const line = (row) =>
    h("tr", {}, ...columns.map(([, cell, style]) => h("td", style ?? {}, cell(row))));
  const head = h("thead", {}, h("tr", {}, ...headings));
  return h("div", "scroll", h("table", {}, head, h("tbody", {}, ...rows.map(line))));
}

/** Lists names and values, leaving out any name that has no value. @param {Record<string, Child>} values */
export function factList(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    "facts pad",
    ...given.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {string[]} options @param {string} chosen @param {(option: string) => void} choose */
export function choices(options, chosen, choose) {
  /** @param {string} option */
  const button = (option) =>
    h(
      "button",
      { class: "quiet", "aria-pressed": `${option === chosen}`, onclick: () => choose(option) },
      option,
    );
  return h("div", { class: "row tight", role: "group" }, ...options.map(button));
}

/**
 * One page of `rows`, and the buttons that turn it.
 * @template T
 * @param {T[]} rows @param {number} length @param {number} page @param {(page: number) => void} turn
 * @returns {[T[], Child]}
 */
export function paged(rows, length, page, turn) {
  const last = Math.max(0, Math.ceil(rows.length / length) - 1);
  const at = Math.min(page, last);
  const shown = rows.slice(at * length, (at + 1) * length);
  const range = `${count(at * length + 1)}–${count(at * length + shown.length)} of ${count(rows.length)}`;
  const previous = h("button", { disabled: at === 0, onclick: () => turn(at - 1) }, "Previous");
  const next = h("button", { disabled: at === last, onclick: () => turn(at + 1) }, "Next");
  return [shown, last > 0 && h("div", "row", h("span", "muted", range), previous, next)];
}
