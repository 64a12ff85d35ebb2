// The cluster at a glance: what it holds, its use over time, its queues and its newest work.

import { get, poll } from "../api.js";
import { Chart } from "../chart.js";
import { h, update } from "../dom.js";
import { compact, count, size, vcores } from "../format.js";
import { card, tile, usageTiles } from "../widgets.js";
import { appTable } from "./apps.js";
import { queueCard } from "./queues.js";

const HISTORY_MS = 60 * 60 * 1000;

/** @param {Overview} overview */
function tiles({ now, nodes, containers, running_apps, waiting_apps }) {
  const { running = 0, ...others } = nodes;
  const troubles = Object.entries(others).map(([state, number]) =>
    h("span", state, `${number} ${state}`),
  );
  const allWell = h("span", "muted", running ? "All healthy" : "None has joined");
  return [
    tile(
      "Applications",
      count(running_apps),
      "running",
      h("span", "muted", `${count(waiting_apps)} waiting, ${count(containers)} containers`),
    ),
    tile(
      "Nodes",
      count(running),
      "running",
      troubles.length ? h("div", "row", ...troubles) : allWell,
    ),
    ...usageTiles(now.used, now.capacity),
  ];
}

/** @param {Sample[]} samples @param {keyof Resource} key */
function usageSeries(samples, key) {
  return [
    { label: "", tone: "muted", values: samples.map(({ capacity }) => capacity[key]) },
    { label: "in use", tone: "accent", filled: true, values: samples.map(({ used }) => used[key]) },
  ];
}

/** @param {Sample[]} samples @param {"tasks_succeeded" | "tasks_failed"} key */
function rates(samples, key) {
  return samples.map((sample, position) => {
    const before = samples[position - 1];
    return before ? (1000 * Math.max(0, sample[key] - before[key])) / (sample.at - before.at) : 0;
  });
}

/** @type {Page} */
export function overviewPage(signal) {
  const [top, rest] = [h("div", "tiles"), h("div", "stack")];
  const [cpu, memory] = [new Chart("Vcores", vcores), new Chart("Memory", size)];
  const tasks = new Chart("Tasks a second", compact);
  /** @type {Sample[]} */
  let history = [];
  poll(signal, async () => {
    /** @type {[Overview, App[]]} */
    const [overview, apps] = await Promise.all([
      get(`overview?after=${history.at(-1)?.at ?? 0}`, signal),
      get("apps?limit=8", signal),
    ]);
    history = [...history, ...overview.history].filter(
      ({ at }) => at > overview.now.at - HISTORY_MS,
    );
    const samples = history.length ? history : [overview.now];
    const times = samples.map(({ at }) => at);
    cpu.show(times, usageSeries(samples, "millicores"));
    memory.show(times, usageSeries(samples, "memory"));
    tasks.show(times, [
      { label: "failed", tone: "failed", values: rates(samples, "tasks_failed") },
      {
        label: "succeeded",
        tone: "accent",
        filled: true,
        values: rates(samples, "tasks_succeeded"),
      },
    ]);
    update(top, ...tiles(overview));
    const all = h("a", { href: "#/apps", class: "accent" }, "All applications");
    const hint = "Nothing has run yet. `creel submit hello.wasm` starts an application.";
    const queues = queueCard(overview.queues.slice(0, 12), overview.now.capacity);
    update(rest, card("Newest applications", [all], appTable(apps, hint)), queues);
  });
  return [top, h("div", "columns", cpu.element, memory.element, tasks.element), rest];
}
