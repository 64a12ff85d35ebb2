// One application: how it stands and why, its attempts, its tasks, its outputs and its log.

import { actionButtons } from "../actions.js";
import { get } from "../api.js";
import { h, update } from "../dom.js";
import { compact, count, counted, duration, elapsed, resource, timestamp } from "../format.js";
import { LogViewer } from "../log.js";
import { outputsCard } from "../outputs.js";
import { poll } from "../polling.js";
import { TaskCards } from "../tasks.js";
import { badge, card, factList, legendKey, link, notice, progress, table } from "../widgets.js";

/** @param {AppDetail} app */
function heading(app) {
  return [
    h("h1", {}, app.name),
    badge(app.state),
    h("span", "mono muted", app.id),
    h("div", "row push", ...actionButtons(app)),
  ];
}

/** @param {AppDetail} app */
function notices({ reasons, activity, ending, state }) {
  return [
    reasons.length > 0 && notice("waiting", "Why it waits", reasons.join("\n")),
    activity && notice("running", "Busy", activity),
    ending?.message && notice(state, `Exit code ${ending.exit_code}`, ending.message),
  ];
}

/** @param {App} app */
function progressCard({ tasks, ending, tracking, held, containers, fuel }) {
  const legend = [
    legendKey("succeeded", `${count(tasks.succeeded)} succeeded`),
    legendKey("failed", `${count(tasks.failed)} failed`),
    !ending && legendKey("running", `${count(tasks.running)} running`),
    tasks.paused > 0 && legendKey("paused", `${count(tasks.paused)} paused`),
    legendKey("muted", `${count(tasks.waiting)} ${ending ? "unfinished" : "waiting"}`),
  ];
  const done = `${count(tasks.succeeded + tasks.failed)} of ${counted(tasks.total, "task")}`;
  return card(
    "Progress",
    [h("span", "muted", done)],
    h("div", "stack pad", progress(tasks), h("div", "row", ...legend)),
    factList({
      "Master says": tracking,
      Holds: containers > 0 && `${resource(held)} in ${counted(containers, "container")}`,
      Fuel: compact(fuel),
    }),
  );
}

/** @param {App} app */
function aboutCard(app) {
  const waited = app.started
    ? `of which it waited ${duration(app.started - app.opened)}`
    : "all of it waiting";
  const about = factList({
    User: app.user,
    Queue: `${app.queue}, at priority ${app.priority}`,
    Kind: app.kind,
    Submitted: timestamp(app.submitted),
    Retried: app.opened !== app.submitted && timestamp(app.opened),
    Elapsed: `${elapsed(app)}, ${waited}`,
    "Kept until": app.ending && timestamp(app.ending.expires),
  });
  return card("About", [], about);
}

/** @param {Attempt[]} attempts */
function attemptsCard(attempts) {
  const body = table(
    [
      ["#", (attempt) => attempt.number],
      ["Node", (attempt) => link("nodes", attempt.node), "whole"],
      ["Started", (attempt) => timestamp(attempt.started), "minor"],
      ["Outcome", (attempt) => (attempt.ended ? attempt.message : badge("running")), "prose"],
    ],
    attempts.toReversed(),
    { key: (attempt) => attempt.number, empty: "None has started." },
  );
  return card("Attempts", [], body);
}

/** @type {Page} */
export function appPage(signal, id) {
  const [head, notes, summary] = [h("div", "row"), h("div", "stack"), h("div", "columns")];
  const cards = h("div", "stack");
  /** The cards share this one object, which each refresh overwrites. */
  const app = /** @type {AppDetail} */ ({});
  poll(signal, async () => {
    Object.assign(app, await get(`apps/${id}`, signal));
    update(head, ...heading(app));
    update(notes, ...notices(app));
    update(summary, progressCard(app), aboutCard(app), attemptsCard(app.history));
    if (cards.hasChildNodes()) return;
    const tasks = new TaskCards(app, signal);
    cards.append(...tasks.elements, outputsCard(app, signal), new LogViewer(app, signal).element);
    poll(signal, () => tasks.refresh());
  });
  return [head, notes, summary, cards];
}
