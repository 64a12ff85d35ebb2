// The list of applications. The manager does the searching, so only one page is ever held here.

import { get, poll } from "../api.js";
import { h, update } from "../dom.js";
import { compact, count, elapsed, timestamp, vcores } from "../format.js";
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
      ["Name", (app) => link("apps", app.id, app.name || app.id)],
      ["Id", (app) => app.id, "mono muted"],
      ["User", (app) => app.user],
      ["Queue", (app) => app.queue],
      ["State", (app) => badge(app.state)],
      ["Tasks", tasks, "wide"],
      ["Vcores", (app) => (app.containers ? vcores(app.held.millicores) : "–"), "number"],
      ["Submitted", (app) => timestamp(app.submitted), "number"],
      ["Elapsed", elapsed, "number"],
    ],
    apps,
    empty,
  );
}

/** @type {Page} */
export function appsPage(signal, _name, query) {
  const [states, list, pager] = [h("div"), h("div", "card"), h("div", "row push")];
  const label = "Search by name, id, user or queue";
  const field = h("input", {
    id: "search",
    type: "search",
    placeholder: label,
    "aria-label": label,
  });
  field.value = query.get("search") ?? "";
  /** The last id of each newer page. @type {string[]} */
  let newerPages = [];
  let loading = new AbortController();
  let typing = 0;

  /** @param {string[]} newer */
  function load(newer) {
    loading.abort();
    [loading, newerPages] = [new AbortController(), newer];
    const current = AbortSignal.any([signal, loading.signal]);
    const wanted = new URLSearchParams({
      search: query.get("search") ?? "",
      limit: `${PAGE_SIZE + 1}`,
    });
    const state = query.get("state") ?? "all";
    if (state !== "all") wanted.set("state", state);
    if (newerPages.length) wanted.set("before", newerPages[newerPages.length - 1]);
    update(
      states,
      choices(STATES, state, (state) => filter("state", state)),
    );
    const intervalMs = wanted.get("search") ? SEARCH_INTERVAL_MS : undefined;
    poll(current, async () => show(await get(`apps?${wanted}`, current)), intervalMs);
  }

  /** @param {App[]} apps */
  function show(apps) {
    update(list, appTable(apps.slice(0, PAGE_SIZE), "No application matches."));
    const older = () => load([...newerPages, apps[PAGE_SIZE - 1].id]);
    update(
      pager,
      h(
        "button",
        { disabled: newerPages.length === 0, onclick: () => load(newerPages.slice(0, -1)) },
        "Newer",
      ),
      h("button", { disabled: apps.length <= PAGE_SIZE, onclick: older }, "Older"),
    );
  }

  /** @param {string} name @param {string} value */
  function filter(name, value) {
    if (signal.aborted) return;
    query.set(name, value);
    history.replaceState(null, "", `#/apps?${query}`);
    load([]);
  }

  field.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => filter("search", field.value), TYPING_PAUSE_MS);
  };
  load([]);
  return [h("h1", {}, "Applications"), h("div", "row", field, states, pager), list];
}
