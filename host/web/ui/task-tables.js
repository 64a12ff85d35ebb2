// Tables of tasks: those that are running, those that have finished, and failures by cause.

import { choose, chosen } from "./address.js";
import { h } from "./dom.js";
import { abbreviator, compact, count, duration, itemName, size, taskName } from "./format.js";
import { logButton } from "./log.js";
import { MAX_TASKS } from "./results.js";
import { badge, card, choices, link, paged, table } from "./widgets.js";

const PAGE_SIZE = 12;
const ITEM_LENGTH = 44;
/** Besides these, the table of finished tasks can show those that failed with one cause. */
const VIEWS = ["In order", "Failed", "Slowest"];

/** @param {Task} task */
function stateBadge({ state, phase, cached }) {
  if (cached) return badge("reused", state);
  return badge(state === "running" && phase && phase !== "executing" ? phase : state, state);
}

/** The columns that say what each of `rows` is and how it stands. @param {Task[]} rows @returns {Column<Task>[]} */
export function itemColumns(rows) {
  const shorten = abbreviator(rows.map(itemName), ITEM_LENGTH);
  return [
    ["Item", (task) => h("span", { title: itemName(task) }, shorten(itemName(task))), "name"],
    ["State", stateBadge],
  ];
}

/** @type {Column<Task>} */
const NODE_COLUMN = ["Node", (task) => link("nodes", task.node), "minor"];

/** @type {Column<Task>[]} */
export const USAGE_COLUMNS = [
  ["Fuel", (task) => compact(task.fuel), "number minor"],
  ["Memory", (task) => size(task.peak_memory), "number minor"],
  ["Time", (task) => duration(task.seconds * 1000), "number"],
];

/** @param {Task[]} tasks The longest come first. @param {Map<string, number>} medians */
export function runningCard(tasks, medians) {
  const [rows, pager] = paged(tasks, PAGE_SIZE, "running");
  /** @param {Task} task */
  function median({ step }) {
    const seconds = medians.get(step ?? "");
    return seconds === undefined ? "–" : duration(1000 * seconds);
  }
  const body = table(
    [
      ["Task", logButton],
      ...itemColumns(rows),
      NODE_COLUMN,
      ...USAGE_COLUMNS,
      ["Median", median, "number minor"],
    ],
    rows,
    { key: taskName },
  );
  return card("Running tasks", [pager], body);
}

/** @param {string} show */
const chooseView = (show) => choose({ show: show === VIEWS[0] ? "" : show, page: "" });

/** @param {Task[]} failed */
export function failuresCard(failed) {
  const causes = [...Map.groupBy(failed, (task) => task.cause ?? "")];
  causes.sort((a, b) => b[1].length - a[1].length);
  const body = table(
    [
      [
        "Cause",
        ([cause]) => h("button", { class: "link", onclick: () => chooseView(cause) }, cause),
      ],
      ["Tasks", ([, tasks]) => count(tasks.length), "number"],
      ["Nodes", ([, tasks]) => count(new Set(tasks.map((task) => task.node)).size), "number minor"],
      ["First", ([, [task]]) => logButton(task)],
      ["What it said", ([, [task]]) => task.message, "prose muted"],
    ],
    causes,
    { key: ([cause]) => cause },
  );
  return card("Failures by cause", [], body);
}

/** @param {Task[]} tasks @param {string} view */
function select(tasks, view) {
  if (view === "In order") return tasks;
  if (view === "Slowest") return tasks.toSorted((a, b) => b.seconds - a.seconds);
  return tasks.filter(({ cause }) => cause && (view === "Failed" || cause === view));
}

/** @param {Task[]} tasks @param {boolean} isCut Whether more have finished than are kept. */
export function finishedCard(tasks, isCut) {
  const view = chosen("show") || VIEWS[0];
  const [rows, pager] = paged(select(tasks, view), PAGE_SIZE, "page");
  const body = table(
    [
      ["Task", logButton],
      ...itemColumns(rows),
      ["Cause", (task) => task.cause, "minor"],
      NODE_COLUMN,
      ["Exit", (task) => task.exit_code, "number minor"],
      ["Attempts", (task) => task.attempts, "number minor"],
      ...USAGE_COLUMNS,
    ],
    rows,
    { key: taskName, empty: "No task has failed like that." },
  );
  const views = choices([...new Set([...VIEWS, view])], view, chooseView);
  const title = isCut ? `The first ${count(MAX_TASKS)} to finish` : "Finished tasks";
  return card(title, [views, pager], body);
}
