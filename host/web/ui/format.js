// Numbers, sizes and times as people read them.

const plainFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const compactFormat = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
});

/** @param {number} value */
export const count = (value) => plainFormat.format(value);

/** @param {number} value */
export const compact = (value) => compactFormat.format(value).replace("B", "G");

/** @param {number} millicores */
export const vcores = (millicores) => plainFormat.format(millicores / 1000);

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const value = bytes / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${Number(value.toFixed(value < 100 ? 1 : 0))} ${unit}`;
}

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {Resource} amount */
export function resource({ millicores, memory }) {
  if (millicores + memory === 0) return "–";
  return `${counted(millicores / 1000, "vcore")}, ${size(memory)}`;
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999) return `${Number(Math.max(0, ms).toPrecision(3))} ms`;
  if (ms < 10_000) return `${(ms / 1000).toFixed(1)} s`;
  const seconds = Math.floor(ms / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (minutes === 0) return `${seconds} s`;
  if (hours === 0) return `${minutes} min ${seconds % 60} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

/** @param {App} app */
export const elapsed = ({ opened, ending }) => duration((ending?.at ?? Date.now()) - opened);

/** Formats a time, with the date unless that is today's. @param {number} at */
export function timestamp(at) {
  const date = new Date(at);
  const time = date.toLocaleTimeString([], { hourCycle: "h23" });
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString([], { month: "short", day: "numeric" })} ${time}`;
}

/** @param {TaskName} task */
export const taskName = ({ step, index }) => (step ? `${step} ${index}` : `${index}`);

/** Names a task's item with its values. An item that is only its values is not repeated. @param {Task} task */
export function itemName({ item, values = {} }) {
  const named = Object.entries(values).map(([name, value]) => `${name}=${value}`);
  const words = (/** @type {string} */ text) => text.split(" ").sort().join(" ");
  const isOwn = words(Object.values(values).join(" ")) !== words(item);
  return [...(isOwn ? [item] : []), ...named].join(" ");
}

/**
 * Returns a function that shortens any of `texts` to about `length` characters, and keeps what tells
 * it from the others: first the start that they all share is left out, and then the middle.
 * @param {string[]} texts @param {number} length
 * @returns {(text: string) => string}
 */
export function abbreviator(texts, length) {
  const [first = [], ...others] = [...new Set(texts)].map((text) => [...text]);
  const differs = first.findIndex((letter, at) => others.some((other) => other[at] !== letter));
  const shared = first.slice(0, differs < 0 ? first.length : differs);
  // The last folder or word that they share the start of is kept whole, unless it is long.
  const start = Math.max(shared.lastIndexOf("/"), shared.length - Math.floor(length / 2), 0);
  return (text) => {
    let letters = [...text];
    if (letters.length > length && start > 0) letters = ["…", ...letters.slice(start)];
    const tail = Math.floor(length / 3);
    if (letters.length > length) letters.splice(length - tail, letters.length - length, "…");
    return letters.join("");
  };
}
