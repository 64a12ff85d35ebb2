// What an application or one of its tasks prints, as it prints it.

import { describe, Refusal, request } from "./api.js";
import { h, update } from "./dom.js";
import { taskName } from "./format.js";
import { card } from "./widgets.js";

/** Characters on the page. Earlier ones scroll off. */
const SHOWN = 100_000;
/** Characters that are read of one log, so that a flood cannot occupy the tab. */
const READ = 20_000_000;
/** A log of everything takes a pass over every result, so past this many tasks it must be asked for. */
const UNASKED_TASKS = 10_000;
const RETRY_MS = 5000;

export class Log {
  #text = h("pre", { class: "log", tabindex: 0 });
  #note = h("span", "muted");
  #field = h("input", {
    class: "short",
    placeholder: "Task",
    "aria-label": "Task whose log to show",
  });
  #reading = new AbortController();
  /** Whether a log is wanted, and has not been read to its end. */
  #isOpen = false;
  #frame = 0;
  /** @type {TaskName | undefined} */
  #task;

  /** @param {string} app @param {AbortSignal} signal */
  constructor(app, signal) {
    this.app = app;
    this.signal = signal;
    const everything = h("button", { class: "quiet", onclick: () => this.open() }, "Everything");
    this.element = card("Log", [this.#note, this.#field, everything], this.#text);
    this.#field.onchange = () => {
      const [, step, index] = this.#field.value.trim().match(/^(.*?)\s*(\d+)$/) ?? [];
      this.open(index ? { step, index: Number(index) } : undefined);
    };
    // A browser has few connections to one server, so a hidden tab gives its own up.
    document.addEventListener("visibilitychange", () => this.#isOpen && this.#restart(), {
      signal,
    });
  }

  /** For a new page, and after a retry. @param {number} tasks How many the application has. */
  begin(tasks) {
    if (this.#task || tasks <= UNASKED_TASKS) this.#restart();
    else update(this.#text, "Choose a task, or Everything.");
  }

  /** @param {TaskName} [task] */
  open(task) {
    this.#task = task;
    update(this.#text);
    this.#field.value = task ? taskName(task) : "";
    this.#restart();
    this.element.scrollIntoView({ block: "nearest" });
  }

  async #restart() {
    this.#isOpen = true;
    this.#reading.abort();
    this.#reading = new AbortController();
    if (document.hidden) return;
    const signal = AbortSignal.any([this.signal, this.#reading.signal]);
    let mayMend = false;
    const note = await this.#read(signal).catch((error) => {
      mayMend = !(error instanceof Refusal) || error.status === 503;
      return describe(error);
    });
    if (signal.aborted) return;
    update(this.#note, note);
    this.#isOpen = mayMend;
    if (mayMend) setTimeout(() => signal.aborted || this.#restart(), RETRY_MS);
  }

  /** Returns what to say of a log that has stopped. @param {AbortSignal} signal */
  async #read(signal) {
    const query = new URLSearchParams({ follow: "true" });
    if (this.#task) query.set("task", `${this.#task.index}`);
    if (this.#task?.step) query.set("step", this.#task.step);
    const { body } = await request(`${this.app}/log?${query}`, { signal });
    update(this.#text);
    update(this.#note, "Following");
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let [text, total] = ["", 0];
    while (total < READ) {
      const piece = (await reader?.read())?.value;
      if (piece === undefined) return total > SHOWN ? "The end of it; `creel logs` has it all" : "";
      [text, total] = [(text + piece).slice(-SHOWN), total + piece.length];
      this.#show(text, signal);
    }
    await reader?.cancel();
    return "Too long to follow here; `creel logs` has it all";
  }

  /** Lays out at most once a frame. @param {string} text @param {AbortSignal} signal */
  #show(text, signal) {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      if (signal.aborted) return;
      const box = this.#text;
      const isAtEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
      update(box, text);
      if (isAtEnd) box.scrollTop = box.scrollHeight;
    });
  }
}
