// The end of what an application's tasks have printed, or one task has.
//
// A browser has only six connections to a server, for all its tabs. So a log is polled, and never
// holds one open.

import { choose, chosen, onChoice } from "./address.js";
import { coloured } from "./ansi.js";
import { errorText, get, hasStatus } from "./api.js";
import { h, holdsSelection, update } from "./dom.js";
import { itemName, size, taskName } from "./format.js";
import { Poll } from "./polling.js";
import { badge, card, empty, link } from "./widgets.js";

/** Shows a task's log on its application's page. @param {TaskName} task */
export function openLog(task) {
  choose({ log: taskName(task) });
  document.getElementById("log")?.scrollIntoView();
}

/** @param {Task} task */
export function logButton(task) {
  const onclick = () => openLog(task);
  return h("button", { class: "link", title: "Show its log", onclick }, taskName(task));
}

/** A box that stays scrolled to its end while it grows. @param {Node} content */
const tail = (content) => h("div", { class: "tail", tabindex: 0 }, content);

/** @param {LogExcerpt} excerpt @param {boolean} isAlone @param {App} app */
function excerptSection(excerpt, isAlone, app) {
  const { task } = excerpt;
  const name = task ? `Task ${taskName(task)}` : "The master";
  const streams = /** @type {const} */ (["stdout", "stderr"]).map((which) => {
    const { skipped, text } = excerpt[which];
    if (!text && !skipped) return false;
    const rest = isAlone ? "`creel logs` has it all" : "choose the task for more";
    const note = skipped > 0 && `, after its first ${size(skipped)}; ${rest}`;
    const lines = h("pre", `log ${which}`, coloured(text));
    const label = h("p", "muted", which, note);
    return h("div", { class: "stream", "data-key": which }, label, isAlone ? tail(lines) : lines);
  });
  const isUnfinished = task?.state === "waiting" && !!app.ending;
  let silence = "It has printed nothing.";
  if (isUnfinished)
    silence = `It has no log, since it never finished: the application is ${app.state}.`;
  else if (task?.state === "waiting") silence = "It has not started.";
  const heading = h(
    "div",
    "row",
    task && !isAlone ? h("h3", {}, "Task ", logButton(task)) : h("h3", {}, name),
    task && badge(isUnfinished ? "unfinished" : task.state),
    task?.node && link("nodes", task.node),
    task && h("span", "muted whole", itemName(task)),
  );
  return h(
    "article",
    { "data-key": name, "aria-label": name },
    heading,
    task?.message && h("p", "failed whole", coloured(task.message)),
    ...streams,
    !streams.some(Boolean) && h("p", "muted", silence),
  );
}

export class LogViewer {
  #body = h("div", "excerpts");
  #note = h("span", "muted");
  #field = h("input", {
    class: "short",
    placeholder: "Task",
    "aria-label": "Task whose log to show",
  });
  /** The task and the step whose logs are wanted, as the address names them. @type {string | undefined} */
  #choice;

  /** @param {App} app Its page keeps this current. @param {AbortSignal} signal */
  constructor(app, signal) {
    this.app = app;
    this.poll = new Poll(signal);
    const all = h("button", { class: "quiet", onclick: () => choose({ log: "" }) }, "All tasks");
    this.element = card("Log", [this.#note, this.#field, all], this.#body);
    this.element.id = "log";
    this.#field.onchange = () => choose({ log: this.#field.value.trim() });
    onChoice(signal, () => this.#open());
    this.#open();
  }

  #open() {
    const [task, step] = [chosen("log"), chosen("step")];
    const choice = task || `step ${step}`;
    if (choice === this.#choice) return;
    [this.#choice, this.#field.value] = [choice, task];
    update(this.#body);
    /** What is shown changes only when this does. It is unset while more may be printed. @type {string | undefined} */
    let shownVersion;
    let isFirst = true;
    this.poll.restart(async (signal) => {
      const { ending, journal, opened } = this.app;
      const version = ending ? `${ending.at} ${journal}` : `${opened}`;
      if (version === shownVersion) return;
      const { content, isFinal } = await this.#read(task, step, signal);
      if (holdsSelection(this.#body)) return update(this.#note, "Paused while text is selected");
      update(this.#note, !ending && !isFinal && "Following");
      update(this.#body, content);
      if (isFirst && task) this.element.scrollIntoView();
      [shownVersion, isFirst] = [ending || isFinal ? version : undefined, false];
    });
  }

  /** @param {string} task @param {string} chosenStep @param {AbortSignal} signal */
  async #read(task, chosenStep, signal) {
    /** @param {string} text */
    const say = (text) => ({ content: empty(text), isFinal: false });
    const [, named, index] = task.match(/^(.*?)\s*(\d+)$/s) ?? [];
    const howToName = "Name a task by its number, after its step if it has one.";
    if (task && !index) return say(howToName);
    const step = index && (named || chosenStep);
    const query = new URLSearchParams({ ...(index && { task: index }), ...(step && { step }) });
    /** @type {LogExcerpt[]} */
    let excerpts;
    try {
      excerpts = await get(`apps/${this.app.id}/excerpts?${query}`, signal);
    } catch (error) {
      if (hasStatus(error, 400) && !step) return say(howToName);
      if (hasStatus(error, 400, 404)) return say(errorText(error));
      throw error;
    }
    if (chosenStep && !task) excerpts = excerpts.filter((it) => it.task?.step === chosenStep);
    if (excerpts.length === 0) return say("No recent task has printed anything.");
    const isProgram = this.app.kind === "program";
    const isAlone = !!task || isProgram;
    const sections = h("div", {}, ...excerpts.map((it) => excerptSection(it, isAlone, this.app)));
    const hasEnded = ["succeeded", "failed"].includes(excerpts[0].task?.state ?? "");
    return {
      content: isAlone ? sections : tail(sections),
      isFinal: !!task && !isProgram && hasEnded,
    };
  }
}
