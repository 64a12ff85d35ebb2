// The part of an application's page that is about its tasks. It reads them, and decides when each of
// its cards is drawn.

import { chosen, onChoice } from "./address.js";
import { get } from "./api.js";
import { h, update } from "./dom.js";
import { openLog } from "./log.js";
import { MAX_TASKS, Results } from "./results.js";
import { stepsCard } from "./steps.js";
import { failuresCard, finishedCard, runningCard } from "./task-tables.js";
import { Timeline } from "./timeline.js";

/** Drawing slows as tasks add up, so the next drawing waits this many times as long as one took. */
const REDRAW_PAUSE_FACTOR = 10;

export class TaskCards {
  #results = new Results();
  /** @type {Task[]} */
  #running = [];
  /** @type {Step[]} */
  #steps = [];
  /** @type {Map<string, number>} */
  #medians = new Map();
  /** The version of the results that is drawn, and when it may be drawn again. */
  #drawn = { version: 0, hasRunning: false, nextAt: 0 };
  #live = h("div", "stack");
  #finished = h("div", "stack");

  /** @param {App} app Its page keeps this current. @param {AbortSignal} signal */
  constructor(app, signal) {
    this.app = app;
    this.signal = signal;
    this.timeline = new Timeline(signal, openLog);
    this.elements = [this.#live, this.timeline.element, this.#finished];
    onChoice(signal, () => {
      this.#drawFinished();
      this.#drawLive();
    });
  }

  async refresh() {
    const { app, signal } = this;
    const isListed = this.#steps.length > 0 && this.#steps.every(({ tasks }) => tasks !== null);
    if (!isListed) this.#steps = await get(`apps/${app.id}/steps`, signal);
    await this.#results.refresh(app, signal, () => this.#drawWhenDue());
    this.#running = app.ending ? [] : await get(`apps/${app.id}/running`, signal);
    this.#drawWhenDue();
    this.#drawLive();
  }

  /** @param {Task[]} tasks */
  #ofChosenStep(tasks) {
    const step = chosen("step");
    return step ? tasks.filter((task) => task.step === step) : tasks;
  }

  #drawLive() {
    const running = this.#ofChosenStep(this.#running);
    const isWorkflow = this.#steps.some(({ name }) => name);
    update(
      this.#live,
      isWorkflow && stepsCard(this.#steps, this.#results.tallies, this.#running, this.app),
      running.length > 0 && runningCard(running, this.#medians),
    );
  }

  #drawWhenDue() {
    const { version, hasRunning, nextAt } = this.#drawn;
    const hasChanged = version !== this.#results.version || hasRunning || this.#running.length > 0;
    if (hasChanged && performance.now() >= nextAt) this.#drawFinished();
  }

  #drawFinished() {
    const start = performance.now();
    const { tasks: all, version } = this.#results;
    const positions = new Map(this.#steps.map(({ name }, position) => [name, position]));
    /** @param {Task} task */
    const position = ({ step }) => positions.get(step ?? "") ?? 0;
    all.sort((a, b) => (a.step === b.step ? a.index - b.index : position(a) - position(b)));
    const tasks = this.#ofChosenStep(all);
    const failed = tasks.filter((task) => task.cause);
    const hasRunning = this.#running.length > 0;
    if (hasRunning) this.#medians = this.#results.medians();
    this.timeline.show(tasks.concat(this.#ofChosenStep(this.#running)));
    update(
      this.#finished,
      failed.length > 0 && failuresCard(failed),
      tasks.length > 0 && finishedCard(tasks, all.length === MAX_TASKS),
    );
    const nextAt = start + REDRAW_PAUSE_FACTOR * (performance.now() - start);
    this.#drawn = { version, hasRunning, nextAt };
  }
}
