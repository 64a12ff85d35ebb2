// The small parts that pages are made of. Each is a function from values to elements.

import { addressOf, choose, chosen } from "./address.js";
import { h } from "./dom.js";
import { count, size, vcores } from "./format.js";

/** @param {string} title @param {Child[]} tools @param {Child[]} body */
export function card(title, tools, ...body) {
  const header = h("header", "row", h("h2", {}, title), h("div", "row push", ...tools));
  return h("section", { class: "card", "aria-label": title, "data-key": title }, header, ...body);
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
export const link = (section, name, text = name, title = text) =>
  h("a", { href: addressOf(section, name), title }, text);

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

/** What stands in for a list that has nothing in it. @param {string} text */
export const empty = (text) => h("p", "empty", text);

/**
 * @template T
 * @param {Column<T>[]} columns @param {T[]} rows
 * @param {{ key: (row: T) => string | number, empty?: string }} options
 * A row's key lets it keep the focus when rows move. `empty` is what to say if there are none.
 */
export function table(columns, rows, options) {
  if (rows.length === 0) return empty(options.empty ?? "");
  const headings = columns.map(([text, , style]) =>
    h("th", style?.replace("mono", "") ?? {}, text),
  );
  /** @param {T} row */
  const cells = (row) => columns.map(([, cell, style]) => h("td", style ?? {}, cell(row)));
  const lines = rows.map((row) => h("tr", { "data-key": options.key(row) }, ...cells(row)));
  const head = h("thead", {}, h("tr", {}, ...headings));
  return h("div", "scroll", h("table", {}, head, h("tbody", {}, ...lines)));
}

/** Lists names and values, leaving out any name that has no value. @param {Record<string, Child>} values */
export function factList(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  const pairs = given.flatMap(([name, value]) => [
    h("dt", {}, name),
    h("dd", { "data-key": name }, value),
  ]);
  return h("dl", "facts pad", ...pairs);
}

/** @param {string[]} options @param {string} current @param {(option: string) => void} pick */
export function choices(options, current, pick) {
  /** @param {string} option */
  const button = (option) =>
    h(
      "button",
      { class: "quiet", "aria-pressed": `${option === current}`, onclick: () => pick(option) },
      option,
    );
  return h("div", { class: "row tight", role: "group" }, ...options.map(button));
}

/**
 * One page of `rows`, and the buttons that turn it.
 * @template T
 * @param {T[]} rows @param {number} length
 * @param {string} choice The name under which the address keeps the page's number.
 * @returns {[T[], Child]}
 */
export function paged(rows, length, choice) {
  const last = Math.max(1, Math.ceil(rows.length / length));
  const page = Math.min(last, Math.max(1, parseInt(chosen(choice)) || 1));
  const skipped = (page - 1) * length;
  const shown = rows.slice(skipped, skipped + length);
  const range = `${count(skipped + 1)}–${count(skipped + shown.length)} of ${count(rows.length)}`;
  /** @param {string} text @param {number} to */
  const button = (text, to) =>
    h("button", { disabled: to < 1 || to > last, onclick: () => choose({ [choice]: to }) }, text);
  const buttons = [button("Previous", page - 1), button("Next", page + 1)];
  return [shown, last > 1 && h("div", "row", h("span", "muted", range), ...buttons)];
}
