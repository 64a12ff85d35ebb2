// An application's finished tasks, as data. Each refresh reads only what is new in the journal.

import { get } from "./api.js";
import { taskName } from "./format.js";

/** More tasks than this would make the tab slow, so later ones are not kept. */
export const MAX_TASKS = 500_000;

/** @returns {Tally} */
export const emptyTally = () => ({ succeeded: 0, failed: 0, reused: 0, start: Infinity, end: 0 });

/** Widens a tally's time to take in a task. @param {Tally} tally @param {Task} task */
export function addTime(tally, { started, seconds, cached }) {
  if (!started || cached) return;
  tally.start = Math.min(tally.start, started);
  tally.end = Math.max(tally.end, started + 1000 * seconds);
}

export class Results {
  /** @type {Task[]} */
  tasks = [];
  /** By the name of the step. These count the tasks that are not kept, too. @type {Map<string, Tally>} */
  tallies = new Map();
  /** This grows whenever the tasks change. */
  version = 0;
  #next = 0;
  #opened = 0;
  /** The kept results of named steps, by the task's name. @type {Map<string, Task>} */
  #byName = new Map();

  /**
   * @param {App} app @param {AbortSignal} signal
   * @param {() => void} onProgress It is called after each page of a long read.
   */
  async refresh(app, signal, onProgress) {
    // A retry takes back the earlier failures.
    if (this.#opened !== app.opened) {
      [this.tasks, this.tallies, this.#byName] = [[], new Map(), new Map()];
      [this.#next, this.#opened] = [0, app.opened];
      this.version++;
    }
    // One program has a result for each attempt, and only the last is the task's.
    const isProgram = app.kind === "program";
    if (isProgram && !app.ending) return;
    const isWanted = () => this.tasks.length < MAX_TASKS || !this.tallies.has("");
    for (let more = this.#next < app.journal; more && isWanted();) {
      /** @type {{ tasks: Task[], next: number, more: boolean }} */
      const page = await get(`apps/${app.id}/results?from=${this.#next}`, signal);
      page.tasks.forEach((task) => this.#add(task));
      if (isProgram) this.tasks = this.tasks.slice(-1);
      [this.#next, more] = [page.next, page.more];
      if (more) onProgress();
    }
  }

  /** @param {Task} task */
  #add(task) {
    const tally = this.tallies.get(task.step ?? "") ?? emptyTally();
    this.tallies.set(task.step ?? "", tally);
    /** @param {Task} task @param {number} by */
    function count({ state, cached }, by) {
      tally[state === "failed" ? "failed" : "succeeded"] += by;
      tally.reused += cached ? by : 0;
    }
    count(task, 1);
    addTime(tally, task);
    // A map whose output was lost runs again, and its new result replaces the old one.
    const earlier = this.#byName.get(taskName(task));
    if (earlier) {
      count(earlier, -1);
      Object.assign(earlier, task);
    } else if (this.tasks.length < MAX_TASKS) {
      this.tasks.push(task);
      if (task.step) this.#byName.set(taskName(task), task);
    } else return;
    this.version++;
  }

  /** Returns, by the name of the step, the median seconds of its tasks that succeeded. */
  medians() {
    const succeeded = this.tasks.filter(({ state }) => state === "succeeded");
    const steps = [...Map.groupBy(succeeded, (task) => task.step ?? "")];
    /** @param {Task[]} tasks */
    const median = (tasks) =>
      Float64Array.from(tasks, (it) => it.seconds).sort()[tasks.length >> 1];
    return new Map(steps.map(([step, tasks]) => [step, median(tasks)]));
  }
}
