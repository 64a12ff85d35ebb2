// Text with a terminal's escape sequences in it. Colours and bold are shown, and the rest is dropped.

import { h } from "./dom.js";

/** A control sequence with its parameters and final letter, a command such as a link, or a short escape. */
// eslint-disable-next-line no-control-regex
const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)/g;
/** The class for each of a terminal's eight colours. Black and white follow the theme instead. */
const COLOURS = ["muted", "red", "green", "yellow", "blue", "magenta", "cyan", ""];

/** @typedef {{ colour: string, bold: boolean }} Style */

/** Applies the codes of a "select graphic rendition" sequence. @param {Style} style @param {number[]} codes */
function applyCodes(style, codes) {
  for (let at = 0; at < codes.length; at++) {
    const code = codes[at];
    if (code === 0) Object.assign(style, { colour: "", bold: false });
    else if (code === 1 || code === 22) style.bold = code === 1;
    else if ([3, 9].includes(Math.floor(code / 10)) && code !== 38) {
      style.colour = COLOURS[code % 10] ?? "";
    } else if (code === 38 || code === 48) {
      // A colour follows, as 5 and its number, or as 2 and its red, green and blue.
      const isNumbered = codes[at + 1] === 5;
      const isBasic = isNumbered && codes[at + 2] < 16;
      if (code === 38) style.colour = isBasic ? COLOURS[codes[at + 2] % 8] : "";
      at += isNumbered ? 2 : 4;
    }
  }
}

/** @param {string} text */
export function coloured(text) {
  const parts = new DocumentFragment();
  const style = { colour: "", bold: false };
  /** @param {string} part */
  function add(part) {
    const classes = `${style.colour} ${style.bold ? "bold" : ""}`.trim();
    if (part) parts.append(classes ? h("span", classes, part) : part);
  }
  let from = 0;
  for (const { 0: sequence, 1: codes, 2: letter, index } of text.matchAll(ESCAPE)) {
    add(text.slice(from, index));
    from = index + sequence.length;
    if (letter === "m") applyCodes(style, codes.split(";").map(Number));
  }
  add(text.slice(from));
  return parts;
}
