// What a user may do to an application: kill it, retry it, and change its priority. Each asks first.

import { errorText, request, send } from "./api.js";
import { h, update } from "./dom.js";

/**
 * Opens a dialog, which closes once `act` has succeeded.
 * @param {{ title: string, text: string, fields?: Child[], verb: string, tone?: string }} question
 * @param {() => Promise<unknown>} act
 */
function ask({ title, text, fields = [], verb, tone }, act) {
  const problem = h("p", "failed whole");
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    act().then(
      () => dialog.close(),
      (error) => update(problem, errorText(error)),
    );
  }
  const cancel = h(
    "button",
    { class: "push", type: "button", onclick: () => dialog.close() },
    "Cancel",
  );
  const buttons = h("div", "row", cancel, h("button", { class: tone }, verb));
  const parts = [h("h2", {}, title), h("p", "muted", text), ...fields, problem, buttons];
  const form = h("form", { class: "stack", onsubmit }, ...parts);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} label @param {HTMLInputElement} input */
const field = (label, input) => h("label", "line", label, input);

/** @param {App} app */
function kill({ id }) {
  const text = "Its running tasks end now. The results of those that have finished are kept.";
  ask({ title: `Kill ${id}?`, text, verb: "Kill it", tone: "danger" }, () =>
    request(`apps/${id}/kill`, { method: "POST" }),
  );
}

/** @param {App} app */
function retry({ id }) {
  const [memory, timeout] = ["2GiB", "10m"].map((example) =>
    h("input", { placeholder: `As before, or like ${example}` }),
  );
  const text = "Its failed and unfinished tasks run again, with the files as they were submitted.";
  const fields = [field("Memory", memory), field("Timeout", timeout)];
  ask({ title: `Retry ${id}?`, text, fields, verb: "Retry it" }, () =>
    send("POST", `apps/${id}/retry`, {
      memory: memory.value.trim() || null,
      timeout: timeout.value.trim() || null,
    }),
  );
}

/** @param {App} app */
function changePriority({ id, priority }) {
  const range = { min: -(2 ** 31), max: 2 ** 31 - 1 };
  const input = h("input", { type: "number", required: true, value: priority, ...range });
  const text = "Within its queue, an application with a higher priority is served first.";
  ask(
    { title: `Priority of ${id}`, text, fields: [field("Priority", input)], verb: "Set it" },
    () => send("PUT", `apps/${id}/priority`, { priority: input.valueAsNumber }),
  );
}

/** The buttons for what this user may do to it now. @param {AppDetail} app */
export function actionButtons(app) {
  /** @param {string} text @param {(app: App) => void} action @param {string} [tone] */
  const button = (text, action, tone) =>
    h("button", { class: tone, "data-key": text, onclick: () => action(app) }, text);
  if (!app.may_modify || app.state === "succeeded") return [];
  if (app.ending) return [button("Retry", retry)];
  return [button("Priority", changePriority), button("Kill", kill, "danger")];
}
