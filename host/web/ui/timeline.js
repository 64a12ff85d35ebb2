// When each task ran, on a band for each node. It is a canvas, so 100,000 tasks cost no elements.

import { h, update } from "./dom.js";
import { abbreviator, count, duration, taskName, timestamp } from "./format.js";
import { card, legendKey, link } from "./widgets.js";

/** The busiest nodes get a band each. */
const MAX_BANDS = 40;
/** Tasks that run at once on one node get a lane each, up to this many. */
const MAX_LANES = 64;
const BAND_GAP = 8;
const NODE_NAME_LENGTH = 20;
/** Failures are drawn last, so that one among thousands still shows. */
const STATES = ["succeeded", "running", "paused", "failed"];

/** @typedef {{ start: number, end: number, task: Task }} Run */
/** @typedef {{ node: string, lanes: Run[][], top: number, height: number }} Band */

/** @param {Run[]} runs @returns {Run[][]} */
function packIntoLanes(runs) {
  /** @type {Run[][]} */
  const lanes = [];
  runs.sort((a, b) => a.start - b.start);
  for (const [position, run] of runs.entries()) {
    // Starts are rounded down to a millisecond, so an overlap of up to that much is ignored.
    const free = lanes.find((lane) => lane[lane.length - 1].end - 1 <= run.start);
    if (free) free.push(run);
    else if (lanes.length < MAX_LANES) lanes.push([run]);
    else lanes[position % MAX_LANES].push(run);
  }
  return lanes;
}

export class Timeline {
  #canvas = h("canvas", { role: "img", "aria-label": "When each task ran, by node" });
  #names = h("div");
  #axis = h("div", "axis");
  #readout = h("span", "muted");
  #keys = STATES.map((state) => legendKey(state, state));
  /** @type {Band[]} */
  #bands = [];
  #start = 0;
  #end = 0;

  /** @param {AbortSignal} signal @param {(task: Task) => void} open */
  constructor(signal, open) {
    const body = h("div", "timeline", this.#names, this.#canvas, this.#axis);
    this.element = card("Timeline", [this.#readout, ...this.#keys], body);
    this.element.hidden = true;
    this.#canvas.onpointermove = (event) => {
      const task = this.#taskAt(event);
      this.#canvas.style.cursor = task ? "pointer" : "";
      update(
        this.#readout,
        task && `Task ${taskName(task)}: ${task.state}, ${duration(task.seconds * 1000)}`,
      );
    };
    this.#canvas.onclick = (event) => {
      const task = this.#taskAt(event);
      if (task) open(task);
    };
    addEventListener("resize", () => this.#draw(), { signal });
    addEventListener("theme", () => this.#draw(), { signal });
  }

  /** @param {Task[]} tasks */
  show(tasks) {
    const runs = tasks.flatMap((task) =>
      task.started && !task.cached
        ? { start: task.started, end: task.started + task.seconds * 1000, task }
        : [],
    );
    this.#start = runs.reduce((first, run) => Math.min(first, run.start), Infinity);
    this.#end = runs.reduce((last, run) => Math.max(last, run.end), this.#start + 1);
    const byNode = [...Map.groupBy(runs, (run) => run.task.node)];
    const busiest = byNode.sort((a, b) => b[1].length - a[1].length).slice(0, MAX_BANDS);
    busiest.sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
    let top = 0;
    this.#bands = busiest.map(([node, runs]) => {
      const lanes = packIntoLanes(runs);
      const band = {
        node,
        lanes,
        top,
        height: Math.max(20, Math.min(9 * lanes.length, MAX_LANES)),
      };
      top += band.height + BAND_GAP;
      return band;
    });
    this.element.hidden = runs.length === 0;
    if (runs.length === 0) return;

    const shorten = abbreviator(
      busiest.map(([node]) => node),
      NODE_NAME_LENGTH,
    );
    /** @param {Band} band */
    const name = ({ node, height }) =>
      h(
        "div",
        { class: "band", "data-key": node, style: `height: ${height + BAND_GAP}px` },
        link("nodes", node, shorten(node), node),
      );
    update(this.#names, ...this.#bands.map(name));
    const left =
      byNode.length > MAX_BANDS
        ? `, on the busiest ${MAX_BANDS} of ${count(byNode.length)} nodes`
        : "";
    const marks = [
      timestamp(this.#start),
      duration(this.#end - this.#start) + left,
      timestamp(this.#end),
    ];
    update(this.#axis, ...marks.map((mark) => h("span", {}, mark)));
    this.#canvas.style.height = `${top}px`;
    this.#draw();
  }

  #draw() {
    const canvas = this.#canvas;
    const [width, scale] = [canvas.clientWidth, devicePixelRatio];
    [canvas.width, canvas.height] = [width * scale, canvas.clientHeight * scale];
    const context = canvas.getContext("2d");
    if (!context) return;
    context.setTransform(scale, 0, 0, scale, 0, (scale * BAND_GAP) / 2);
    for (const [position, state] of STATES.entries()) {
      context.fillStyle = getComputedStyle(this.#keys[position]).color;
      context.globalAlpha = state === "failed" ? 1 : 0.6;
      for (const { lanes, top, height } of this.#bands) {
        const pitch = height / lanes.length;
        for (const [row, lane] of lanes.entries()) {
          for (const [x, length] of this.#strokes(lane, state, width)) {
            context.fillRect(x, top + row * pitch, length, pitch > 3 ? pitch - 1 : pitch);
          }
        }
      }
    }
  }

  /** Yields the stretches of pixels that a lane's tasks in one state cover, each pixel once.
   * @param {Run[]} lane @param {string} state @param {number} width */
  *#strokes(lane, state, width) {
    const perMs = (width - 1) / (this.#end - this.#start);
    let covered = 0;
    for (const { start, end, task } of lane) {
      const first = Math.floor((start - this.#start) * perMs);
      const [from, to] = [
        Math.max(covered, first),
        Math.max(first + 1, Math.floor((end - this.#start) * perMs)),
      ];
      if (task.state !== state || to <= from) continue;
      yield [from, to - from > 3 ? to - from - 1 : to - from];
      covered = to;
    }
  }

  /** Returns the task under the pointer. A failed task within two pixels wins, since those are
   * what people aim for.
   * @param {MouseEvent} event */
  #taskAt({ offsetX, offsetY }) {
    const y = offsetY - BAND_GAP / 2;
    const band = this.#bands.find(({ top, height }) => y >= top && y < top + height);
    const lane = band?.lanes[Math.floor(((y - band.top) / band.height) * band.lanes.length)] ?? [];
    const pixel = (this.#end - this.#start) / this.#canvas.clientWidth;
    const time = this.#start + offsetX * pixel;
    const near = lane.filter(
      ({ start, end }) => start - 2 * pixel <= time && time <= end + 2 * pixel,
    );
    return (near.find(({ task }) => task.cause) ?? near[0])?.task;
  }
}
