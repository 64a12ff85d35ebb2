// An application's finished tasks: its timeline, its failures by cause, and a table of them all.
// Each refresh reads only what is new in the journal.

import { get } from "./api.js";
import { h, update } from "./dom.js";
import { count, duration, size, taskName } from "./format.js";
import { Timeline } from "./timeline.js";
import { badge, card, choices, link, paged, table } from "./widgets.js";

/** More tasks than this would make the tab slow, so later ones are not read. */
const MAX_TASKS = 500_000;
const PAGE_SIZE = 12;
/** Drawing slows as tasks add up, so the next drawing waits this many times as long as one took. */
const REDRAW_PAUSE_FACTOR = 10;
const VIEWS = ["In order", "Failed", "Slowest"];

export class FinishedTasks {
  /** @type {Task[]} */
  #tasks = [];
  #next = 0;
  /** How many of the tasks are drawn, and when more may be. */
  #shown = 0;
  #nextDrawAt = 0;
  /** The table shows one of `VIEWS`, or the tasks that failed with one cause. */
  #view = VIEWS[0];
  #page = 0;
  #failures = h("div", "stack");
  #table = h("div", "stack");

  /** @param {string} app @param {AbortSignal} signal @param {(task: TaskName) => void} openLog */
  constructor(app, signal, openLog) {
    this.app = app;
    this.signal = signal;
    this.openLog = openLog;
    this.timeline = new Timeline(signal, openLog);
    this.elements = [this.timeline.element, this.#failures, this.#table];
  }

  /** Starts again from the first result, since a retry takes back the earlier failures. */
  reset() {
    [this.#tasks, this.#next] = [[], 0];
    this.#show();
  }

  /** Reads the new results. @param {number} batches How many batches the journal holds. */
  async refresh(batches) {
    for (let more = this.#next < batches; more && this.#tasks.length < MAX_TASKS;) {
      /** @type {{ tasks: Task[], next: number, more: boolean }} */
      const page = await get(`${this.app}/results?from=${this.#next}`, this.signal);
      page.tasks.forEach((task) => this.#tasks.push(task));
      [this.#next, more] = [page.next, page.more];
      if (this.#tasks.length > 2 * this.#shown) this.#show();
    }
    const start = performance.now();
    if (this.#tasks.length > this.#shown && start >= this.#nextDrawAt) {
      this.#show();
      this.#nextDrawAt = start + REDRAW_PAUSE_FACTOR * (performance.now() - start);
    }
  }

  #show() {
    this.#shown = this.#tasks.length;
    this.#tasks.sort((a, b) =>
      a.step === b.step ? a.index - b.index : (a.step ?? "") < (b.step ?? "") ? -1 : 1,
    );
    this.timeline.show(this.#tasks);
    this.#showFailures();
    this.#showTable();
  }

  /** @param {string} view */
  #choose(view, page = 0) {
    [this.#view, this.#page] = [view, page];
    this.#showTable();
  }

  #showFailures() {
    const failed = this.#tasks.filter((task) => task.cause);
    const causes = [...Map.groupBy(failed, (task) => task.cause ?? "")];
    causes.sort((a, b) => b[1].length - a[1].length);
    const body = table(
      [
        [
          "Cause",
          ([cause]) => h("button", { class: "link", onclick: () => this.#choose(cause) }, cause),
        ],
        ["Tasks", ([, tasks]) => count(tasks.length), "number"],
        ["Nodes", ([, tasks]) => count(new Set(tasks.map((task) => task.node)).size), "number"],
        ["First", ([, [task]]) => this.logButton(task)],
        ["What it said", ([, [task]]) => task.message, "prose muted"],
      ],
      causes,
      "",
    );
    update(this.#failures, failed.length > 0 && card("Failures by cause", [], body));
  }

  #selected() {
    if (this.#view === "In order") return this.#tasks;
    if (this.#view === "Slowest") return this.#tasks.toSorted((a, b) => b.seconds - a.seconds);
    return this.#tasks.filter(
      ({ cause }) => cause && (this.#view === "Failed" || cause === this.#view),
    );
  }

  #showTable() {
    const [rows, pager] = paged(this.#selected(), PAGE_SIZE, this.#page, (page) =>
      this.#choose(this.#view, page),
    );
    const body = table(
      [
        ["Task", (task) => this.logButton(task)],
        ["Item", (task) => task.item],
        ["State", (task) => badge(task.state)],
        ["Cause", (task) => task.cause],
        ["Node", (task) => link("nodes", task.node)],
        ["Exit", (task) => task.exit_code, "number"],
        ["Attempts", (task) => task.attempts, "number"],
        ["Memory", (task) => size(task.peak_memory), "number"],
        ["Took", (task) => duration(task.seconds * 1000), "number"],
      ],
      rows,
      "No task has failed.",
    );
    const views = choices([...new Set([...VIEWS, this.#view])], this.#view, (view) =>
      this.#choose(view),
    );
    const title =
      this.#tasks.length < MAX_TASKS
        ? "Finished tasks"
        : `The first ${count(this.#tasks.length)} to finish`;
    update(this.#table, this.#tasks.length > 0 && card(title, [views, pager], body));
  }

  /** @param {Task} task */
  logButton(task) {
    return h(
      "button",
      { class: "link", title: "Show its log", onclick: () => this.openLog(task) },
      taskName(task),
    );
  }
}
