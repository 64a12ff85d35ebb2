// One application: how it stands and why, its attempts, its tasks and its log.

import { errorText, get, poll, request } from "../api.js";
import { h, update } from "../dom.js";
import { compact, count, duration, elapsed, resource, timestamp } from "../format.js";
import { LogViewer } from "../log.js";
import { FinishedTasks } from "../tasks.js";
import { badge, card, factList, legendKey, link, notice, progress, table } from "../widgets.js";

/**
 * Finding which tasks run means listing them all and asking the nodes, so it is done seldom, and
 * only for small applications.
 */
const RUNNING_LIST = { maxTasks: 2000, maxShown: 40, intervalMs: 4000 };

/** @param {string} path @param {App} app */
function confirmKill(path, app) {
  const problem = h("p", "failed");
  const kill = () =>
    request(`${path}/kill`, { method: "POST" }).then(
      () => dialog.close(),
      (error) => update(problem, errorText(error)),
    );
  const cancel = h("button", { class: "push", onclick: () => dialog.close() }, "Cancel");
  const dialog = h(
    "dialog",
    { "aria-label": `Kill ${app.id}`, onclose: () => dialog.remove() },
    h("h2", {}, `Kill ${app.id}?`),
    h("p", "muted", "Its running tasks end now. The results of those that have finished are kept."),
    problem,
    h("div", "row", cancel, h("button", { class: "danger", onclick: kill }, "Kill it")),
  );
  document.body.append(dialog);
  dialog.showModal();
}

/** @param {string} path @param {App} app */
function heading(path, app) {
  const kill = h("button", { class: "danger push", onclick: () => confirmKill(path, app) }, "Kill");
  return [
    h("h1", {}, app.name),
    badge(app.state),
    h("span", "mono muted", app.id),
    !app.ending && kill,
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

/** @param {App} app @param {Child[]} running */
function progressCard({ tasks, tracking, held, containers, fuel }, running) {
  const states = /** @type {const} */ (["succeeded", "failed", "running", "waiting"]);
  const legend = states.map((state) =>
    legendKey(state === "waiting" ? "muted" : state, `${count(tasks[state])} ${state}`),
  );
  if (tasks.paused > 0) legend.push(legendKey("waiting", `${count(tasks.paused)} paused`));
  const done = `${count(tasks.succeeded + tasks.failed)} of ${count(tasks.total)} tasks`;
  return card(
    "Progress",
    [h("span", "muted", done)],
    h("div", "stack pad", progress(tasks), h("div", "row", ...legend)),
    factList({
      "Master says": tracking,
      Holds:
        containers > 0 &&
        `${resource(held)} in ${count(containers)} container${containers > 1 ? "s" : ""}`,
      "Running now": running.length > 0 && h("div", "row", ...running),
      Fuel: compact(fuel),
    }),
  );
}

/** @param {App} app */
function aboutCard(app) {
  const about = factList({
    User: app.user,
    Queue: `${app.queue}, at priority ${app.priority}`,
    Kind: app.kind,
    Submitted: timestamp(app.submitted),
    Elapsed:
      elapsed(app) +
      (app.started ? `, of which it waited ${duration(app.started - app.submitted)}` : ""),
    "Kept until": app.ending && timestamp(app.ending.expires),
  });
  return card("About", [], about);
}

/** @param {Attempt[]} attempts */
function attemptsCard(attempts) {
  const body = table(
    [
      ["#", (attempt) => attempt.number],
      ["Node", (attempt) => link("nodes", attempt.node)],
      ["Started", (attempt) => timestamp(attempt.started)],
      ["Outcome", (attempt) => (attempt.ended ? attempt.message : badge("running")), "prose"],
    ],
    attempts.toReversed(),
    "None has started.",
  );
  return card("Attempts", [], body);
}

/** @type {Page} */
export function appPage(signal, id) {
  const path = `apps/${id}`;
  const [head, notes, summary] = [h("div", "row"), h("div", "stack"), h("div", "columns")];
  const log = new LogViewer(path, signal);
  const tasks = new FinishedTasks(path, signal, (task) => log.open(task));
  /** @type {AppDetail | undefined} */
  let known;
  /** @type {Task[]} */
  let running = [];

  poll(signal, async () => {
    /** @type {AppDetail} */
    const app = await get(path, signal);
    const isFirst = !known;
    const wasRetried = known?.ending && known.ending.at !== app.ending?.at;
    known = app;
    if (wasRetried) tasks.reset();
    if (isFirst || wasRetried) log.begin(app.tasks.total);
    if (isFirst) poll(signal, findRunning, RUNNING_LIST.intervalMs);
    update(head, ...heading(path, app));
    update(notes, ...notices(app));
    const logButtons = app.tasks.running > 0 ? running.map((task) => tasks.logButton(task)) : [];
    update(summary, progressCard(app, logButtons), aboutCard(app), attemptsCard(app.history));
    await tasks.refresh(app.journal);
  });

  async function findRunning() {
    const isWorthIt =
      known?.kind === "tasks" &&
      known.tasks.running > 0 &&
      known.tasks.total <= RUNNING_LIST.maxTasks;
    /** @type {Task[]} */
    const all = isWorthIt ? await get(`${path}/tasks`, signal) : [];
    running = all.filter(({ state }) => state === "running").slice(0, RUNNING_LIST.maxShown);
  }

  return [head, notes, summary, ...tasks.elements, log.element];
}
