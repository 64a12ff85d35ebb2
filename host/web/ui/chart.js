// A chart of values over time. Pointing at it reads off the values at that moment.

import { h, svg, update } from "./dom.js";
import { timestamp } from "./format.js";
import { card, legendKey } from "./widgets.js";

/** A chart spans at least this long, so that a new cluster's few samples are not stretched across it. */
const MIN_SPAN_MS = 30_000;

/** A value that is not known is NaN. @typedef {{ label: string, tone: string, filled?: boolean, values: number[] }} Series */

/**
 * Divides the positions of the known values into the stretches that a line may join.
 * @param {number[]} values @param {boolean[]} gaps
 */
function stretches(values, gaps) {
  /** @type {number[][]} */
  const found = [];
  values.forEach((value, position) => {
    if (gaps[position] || Number.isNaN(values[position - 1])) found.push([]);
    if (!Number.isNaN(value)) found.at(-1)?.push(position);
  });
  return found.filter((stretch) => stretch.length > 0);
}

export class Chart {
  #legend = h("div", "row");
  #plot = h("div", "plot");
  /** How far across the pointer is, from 0 to 1. @type {number | undefined} */
  #pointer;
  /** @type {number[]} */
  #times = [];
  /** Whether there is a gap before each time. @type {boolean[]} */
  #gaps = [];
  /** @type {Series[]} */
  #series = [];

  /** @param {string} title @param {(value: number) => string} format */
  constructor(title, format) {
    this.title = title;
    this.format = format;
    this.element = card(title, [this.#legend], this.#plot);
    this.#plot.onpointermove = ({ clientX }) => {
      const { left, width } = this.#plot.getBoundingClientRect();
      this.#point((clientX - left) / width);
    };
    this.#plot.onpointerleave = () => this.#point(undefined);
  }

  /** @param {number[]} times There must be at least one. @param {boolean[]} gaps @param {Series[]} series */
  show(times, gaps, series) {
    [this.#times, this.#gaps, this.#series] = [times, gaps, series];
    this.#draw();
  }

  /** @param {number | undefined} across */
  #point(across) {
    this.#pointer = across;
    if (this.#times.length > 0) this.#draw();
  }

  #draw() {
    const [times, series, pointer] = [this.#times, this.#series, this.#pointer];
    const end = times[times.length - 1];
    const start = Math.min(times[0], end - MIN_SPAN_MS);
    const ceiling = Math.max(1, ...series.flatMap(({ values }) => values.filter(Number.isFinite)));
    const xs = times.map((time) => (100 * (time - start)) / (end - start));
    const found = xs.findIndex((x) => x >= 100 * (pointer ?? 1));
    const at = found < 0 ? xs.length - 1 : found;

    const paths = series.flatMap(({ tone, filled, values }) =>
      stretches(values, this.#gaps).flatMap((stretch) => {
        const points = stretch.map(
          (i) => `${xs[i].toFixed(2)} ${(100 - (100 * values[i]) / ceiling).toFixed(1)}`,
        );
        const line = `M${points.join("L")}`;
        const area = `${line}V100H${xs[stretch[0]]}Z`;
        return [
          filled && svg("path", { class: `area ${tone}`, d: area }),
          svg("path", { class: tone, d: line }),
        ];
      }),
    );
    const cursor = pointer === undefined ? "" : `M${xs[at]} 0V100`;
    const grid = svg("path", { class: "grid", d: `M0 0H100M0 50H100M0 100H100${cursor}` });
    const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
    update(
      this.#plot,
      h("span", "ceiling", this.format(ceiling)),
      svg("svg", { ...frame, "aria-label": `${this.title} over time` }, grid, ...paths),
      h("div", "axis", h("span", {}, timestamp(start)), h("span", {}, timestamp(times[at]))),
    );
    const named = series.filter(({ label }) => label).reverse();
    update(
      this.#legend,
      ...named.map(({ label, tone, values }) =>
        legendKey(tone, `${Number.isNaN(values[at]) ? "–" : this.format(values[at])} ${label}`),
      ),
    );
  }
}
