// The list of applications. The manager does the searching, so only one page is ever held here.

import { choose, chosen, onChoice } from "../address.js";
import { get } from "../api.js";
import { h, update } from "../dom.js";
import { compact, count, elapsed, timestamp, vcores } from "../format.js";
import { Poll } from "../polling.js";
import { badge, choices, gauge, link, progress, table } from "../widgets.js";

const PAGE_SIZE = 50;
const STATES = ["all", "accepted", "running", "succeeded", "failed", "killed"];
const TYPING_PAUSE_MS = 150;
/** To find a rare word, the manager reads every application, so a search is seldom repeated. */
const SEARCH_INTERVAL_MS = 10_000;

/** @param {App} app */
function tasks({ tasks }) {
  const show = tasks.total < 1e6 ? count : compact;
  return gauge(progress(tasks), `${show(tasks.succeeded + tasks.failed)} of ${show(tasks.total)}`);
}

/** @param {App[]} apps @param {string} empty */
export function appTable(apps, empty) {
  return table(
    [
      ["Name", (app) => link("apps", app.id, app.name || app.id), "name"],
      ["Id", (app) => app.id, "mono muted minor"],
      ["User", (app) => app.user, "minor"],
      ["Queue", (app) => app.queue, "minor"],
      ["State", (app) => badge(app.state)],
      ["Tasks", tasks, "wide"],
      ["Vcores", (app) => (app.containers ? vcores(app.held.millicores) : "–"), "number minor"],
      ["Submitted", (app) => timestamp(app.submitted), "number minor"],
      ["Elapsed", elapsed, "number minor"],
    ],
    apps,
    { key: (app) => app.id, empty },
  );
}

/** The address keeps the last id of each newer page, so that the pages can be turned back. */
const newerPages = () => chosen("before").split(" ").filter(Boolean);

/** @param {App[]} apps There is one more than a page holds, if an older page exists. */
function pageButtons(apps) {
  /** @param {string[]} newer */
  const turn = (newer) => choose({ before: newer.join(" ") });
  const newer = () => turn(newerPages().slice(0, -1));
  const older = () => turn([...newerPages(), apps[PAGE_SIZE - 1].id]);
  return [
    h("button", { disabled: newerPages().length === 0, onclick: newer }, "Newer"),
    h("button", { disabled: apps.length <= PAGE_SIZE, onclick: older }, "Older"),
  ];
}

function filters() {
  const queue = chosen("queue");
  const onclick = () => choose({ queue: "", before: "" });
  return [
    choices(STATES, chosen("state") || "all", (state) =>
      choose({ state: state === "all" ? "" : state, before: "" }),
    ),
    queue && h("button", { title: "Show every queue", onclick }, `Queue ${queue} ×`),
  ];
}

/** @type {Page} */
export function appsPage(signal) {
  const [tools, list, pager] = [h("div", "row"), h("div", "card"), h("div", "row push")];
  const label = "Search by name, id, user or queue";
  const field = h("input", {
    id: "search",
    type: "search",
    placeholder: label,
    "aria-label": label,
  });
  const poll = new Poll(signal);
  let typing = 0;

  function load() {
    const search = chosen("search");
    if (!typing) field.value = search;
    update(tools, ...filters());
    const given = {
      search,
      state: chosen("state"),
      queue: chosen("queue"),
      before: newerPages().at(-1) ?? "",
    };
    const query = new URLSearchParams(Object.entries(given).filter(([, value]) => value));
    const empty = `There is no ${query.size > 0 ? "such " : ""}application that you may view.`;
    /** @param {AbortSignal} signal */
    async function refresh(signal) {
      /** @type {App[]} */
      const apps = await get(`apps?limit=${PAGE_SIZE + 1}&${query}`, signal);
      update(list, appTable(apps.slice(0, PAGE_SIZE), empty));
      update(pager, ...pageButtons(apps));
    }
    poll.restart(refresh, search ? SEARCH_INTERVAL_MS : undefined);
  }

  field.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      typing = 0;
      if (!signal.aborted) choose({ search: field.value, before: "" }, { replace: true });
    }, TYPING_PAUSE_MS);
  };
  onChoice(signal, load);
  load();
  return [h("h1", {}, "Applications"), h("div", "row", field, tools, pager), list];
}
