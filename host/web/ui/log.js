// What an application or one of its tasks prints, as it prints it.

import { ApiError, errorText, request } from "./api.js";
import { h, update } from "./dom.js";
import { taskName } from "./format.js";
import { card } from "./widgets.js";

/** The page keeps this many characters of a log, and drops the earlier ones. */
const MAX_SHOWN_CHARS = 100_000;
/** Reading a log stops after this many characters, so that a flood cannot occupy the tab. */
const MAX_READ_CHARS = 20_000_000;
/** The whole log takes a pass over every result, so with more tasks the user must ask for it. */
const MAX_TASKS_TO_OPEN_AT_ONCE = 10_000;
const RETRY_MS = 5000;

export class LogViewer {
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

  /**
   * Starts the log, on a new page and after a retry.
   * @param {number} tasks How many tasks the application has.
   */
  begin(tasks) {
    if (this.#task || tasks <= MAX_TASKS_TO_OPEN_AT_ONCE) this.#restart();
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
    let shouldRetry = false;
    const note = await this.#read(signal).catch((error) => {
      shouldRetry = !(error instanceof ApiError) || error.status === 503;
      return errorText(error);
    });
    if (signal.aborted) return;
    update(this.#note, note);
    this.#isOpen = shouldRetry;
    if (shouldRetry) setTimeout(() => signal.aborted || this.#restart(), RETRY_MS);
  }

  /** Shows the log until it stops, and returns a note on why it did. @param {AbortSignal} signal */
  async #read(signal) {
    const query = new URLSearchParams({ follow: "true" });
    if (this.#task) query.set("task", `${this.#task.index}`);
    if (this.#task?.step) query.set("step", this.#task.step);
    const { body } = await request(`${this.app}/log?${query}`, { signal });
    update(this.#text);
    update(this.#note, "Following");
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let [text, total] = ["", 0];
    while (total < MAX_READ_CHARS) {
      const piece = (await reader?.read())?.value;
      if (piece === undefined)
        return total > MAX_SHOWN_CHARS ? "The end of it; `creel logs` has it all" : "";
      [text, total] = [(text + piece).slice(-MAX_SHOWN_CHARS), total + piece.length];
      this.#show(text, signal);
    }
    await reader?.cancel();
    return "Too long to follow here; `creel logs` has it all";
  }

  /** Shows `text`, at most once in each frame. @param {string} text @param {AbortSignal} signal */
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
