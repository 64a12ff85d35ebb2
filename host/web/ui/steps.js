// A workflow's steps as a graph. Each is in the column after the last of those that it follows.

import { choose, chosen } from "./address.js";
import { h, svg } from "./dom.js";
import { count, counted, duration } from "./format.js";
import { addTime, emptyTally } from "./results.js";
import { badge, card, meter } from "./widgets.js";

/** The size of a step's box, and the gaps between boxes, in pixels. */
const BOX = { width: 224, height: 96, gapX: 44, gapY: 12 };

/** @typedef {Step & Tally & { state: string, running: number, column: number, x: number, y: number }} Box */

/** @param {Step & Tally & { running: number }} step @param {Box[]} earlier @param {App} app */
function stateOf({ tasks, succeeded, failed, running }, earlier, app) {
  const finished = succeeded + failed;
  if (finished === tasks && earlier.every(({ state }) => state === "succeeded")) {
    return failed > 0 ? "failed" : "succeeded";
  }
  if (app.state === "succeeded") return finished > 0 ? "succeeded" : "skipped";
  if (finished + running > 0 && !app.ending) return "running";
  if (finished > 0) return failed > 0 ? "failed" : "unfinished";
  if (earlier.some(({ state }) => state === "failed" || state === "skipped")) return "skipped";
  if (!app.ending) return "waiting";
  return earlier.every(({ state }) => state === "succeeded") ? "unfinished" : "skipped";
}

/** @param {Step[]} steps @param {Map<string, Tally>} tallies @param {Task[]} running @param {App} app */
function layOut(steps, tallies, running, app) {
  /** @type {Map<string, Box>} */
  const boxes = new Map();
  /** How many boxes each column has. @type {number[]} */
  const heights = [];
  const runningByStep = Map.groupBy(running, (task) => task.step);
  for (const step of steps) {
    const own = runningByStep.get(step.name) ?? [];
    const counts = { ...step, ...(tallies.get(step.name) ?? emptyTally()), running: own.length };
    own.forEach((task) => addTime(counts, task));
    const earlier = step.after.flatMap((name) => boxes.get(name) ?? []);
    const column = Math.max(0, ...earlier.map((box) => box.column + 1));
    const row = heights[column] ?? 0;
    heights[column] = row + 1;
    const [x, y] = [column * (BOX.width + BOX.gapX), row * (BOX.height + BOX.gapY)];
    boxes.set(step.name, { ...counts, state: stateOf(counts, earlier, app), column, x, y });
  }
  return boxes;
}

/** @param {Box} from @param {Box} to */
function edge(from, to) {
  const [x, middle, bend] = [from.x + BOX.width, BOX.height / 2, BOX.gapX / 2];
  const [fromY, toY] = [from.y + middle, to.y + middle];
  // An edge that passes a column runs in the gap below its own row, so that no box hides it.
  const lane = to.column - from.column > 1 ? from.y + BOX.height + BOX.gapY / 2 : undefined;
  /** @param {number} x @param {number} from @param {number} to */
  const curve = (x, from, to) => `C${x + bend} ${from} ${x + bend} ${to} ${x + BOX.gapX} ${to}`;
  const detour = lane ? `${curve(x, fromY, lane)}H${to.x - BOX.gapX}` : "";
  const arrow = "m-5 -4l5 4l-5 4";
  return svg("path", {
    d: `M${x} ${fromY}${detour}${curve(to.x - BOX.gapX, lane ?? fromY, toY)}${arrow}`,
  });
}

/** @param {Box} box */
function stepButton({ name, state, tasks, succeeded, failed, running, reused, start, end, x, y }) {
  const isChosen = chosen("step") === name;
  const others = Object.entries({ failed, running, reused }).filter(([, number]) => number > 0);
  const done =
    tasks === null ? "Not listed" : `${count(succeeded + failed)} of ${counted(tasks, "task")}`;
  return h(
    "button",
    {
      class: "step",
      title: name,
      "data-key": name,
      "aria-pressed": `${isChosen}`,
      style: `left: ${x}px; top: ${y}px; width: ${BOX.width}px; height: ${BOX.height}px`,
      onclick: () => choose({ step: isChosen ? "" : name, page: "" }),
    },
    h("span", "line", h("strong", {}, name), badge(state)),
    meter(tasks ?? 0, { succeeded, failed, running }),
    h("span", "line muted", h("span", {}, done), end >= start && duration(end - start)),
    h("span", "muted", others.map(([word, number]) => `${count(number)} ${word}`).join(", ")),
  );
}

/** @param {Step[]} steps @param {Map<string, Tally>} tallies @param {Task[]} running @param {App} app */
export function stepsCard(steps, tallies, running, app) {
  const byName = layOut(steps, tallies, running, app);
  const boxes = [...byName.values()];
  const edges = boxes.flatMap((to) =>
    to.after.flatMap((name) => byName.get(name) ?? []).map((from) => edge(from, to)),
  );
  const width = Math.max(...boxes.map(({ x }) => x)) + BOX.width;
  const height = Math.max(...boxes.map(({ y }) => y)) + BOX.height + BOX.gapY;
  const graph = h(
    "div",
    { class: "graph", style: `width: ${width}px; height: ${height}px` },
    svg("svg", { width, height, "aria-hidden": true }, ...edges),
    ...boxes.map(stepButton),
  );
  const tool = chosen("step")
    ? h("button", { class: "quiet", onclick: () => choose({ step: "", page: "" }) }, "All steps")
    : h("span", "muted", "Choose a step to see only its tasks");
  return card("Steps", [tool], h("div", "scroll pad", graph));
}
