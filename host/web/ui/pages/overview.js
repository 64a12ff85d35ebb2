// The cluster at a glance: what it holds, its use over time, its queues and its newest work.

import { get } from "../api.js";
import { Chart } from "../chart.js";
import { h, update } from "../dom.js";
import { compact, count, size, vcores } from "../format.js";
import { poll } from "../polling.js";
import { poolCard } from "../pools.js";
import { card, notice, tile, usageTiles } from "../widgets.js";
import { appTable } from "./apps.js";
import { HOW_TO_ADD_A_NODE } from "./nodes.js";
import { queueCard } from "./queues.js";

const HISTORY_MS = 60 * 60 * 1000;
/** Samples come every two seconds. Two that are further apart than this have a gap between them. */
const MAX_SAMPLE_GAP_MS = 7000;
const LISTED_QUEUES = 12;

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

/** Whether the manager was away between each sample and the one before it. @param {Sample[]} samples */
function findGaps(samples) {
  return samples.map(({ at, term }, position) => {
    const before = samples[position - 1];
    return !before || before.term !== term || at - before.at > MAX_SAMPLE_GAP_MS;
  });
}

/** No rate is known for the sample after a gap.
 * @param {Sample[]} samples @param {boolean[]} gaps @param {"tasks_succeeded" | "tasks_failed"} key */
function rates(samples, gaps, key) {
  return samples.map((sample, position) => {
    const before = samples[position - 1];
    return gaps[position] ? NaN : (1000 * (sample[key] - before[key])) / (sample.at - before.at);
  });
}

/** @param {Queue[]} queues @param {Resource} capacity */
function someQueues(queues, capacity) {
  const all = h("a", { href: "#/queues", class: "accent" }, `All ${count(queues.length)} queues`);
  return queueCard(queues.slice(0, LISTED_QUEUES), capacity, queues.length > LISTED_QUEUES && all);
}

/** @type {Page} */
export function overviewPage(signal) {
  const [advice, top, rest] = [h("div", "stack"), h("div", "tiles"), h("div", "stack")];
  const [cpu, memory] = [new Chart("Vcores", vcores), new Chart("Memory", size)];
  const tasks = new Chart("Tasks a second", compact);
  /** @type {Sample[]} */
  let history = [];
  poll(signal, async () => {
    /** @type {[Overview, App[], Queue[]]} */
    const [overview, apps, queues] = await Promise.all([
      get(`overview?after=${history.at(-1)?.at ?? 0}`, signal),
      get("apps?limit=8", signal),
      get("queues", signal),
    ]);
    history = [...history, ...overview.history].filter(
      ({ at }) => at > overview.now.at - HISTORY_MS,
    );
    const samples = history.length ? history : [overview.now];
    const [times, gaps] = [samples.map(({ at }) => at), findGaps(samples)];
    cpu.show(times, gaps, usageSeries(samples, "millicores"));
    memory.show(times, gaps, usageSeries(samples, "memory"));
    const succeeded = rates(samples, gaps, "tasks_succeeded");
    tasks.show(times, gaps, [
      { label: "failed", tone: "failed", values: rates(samples, gaps, "tasks_failed") },
      { label: "succeeded", tone: "accent", filled: true, values: succeeded },
    ]);
    /** @type {Pool[]} */
    const pools = await get("pools", signal);
    const hasNodes = Object.keys(overview.nodes).length + pools.length > 0;
    update(
      advice,
      !hasNodes && notice("waiting", "Nothing can run without a node", HOW_TO_ADD_A_NODE),
      poolCard(pools),
    );
    update(top, ...tiles(overview));
    const all = h("a", { href: "#/apps", class: "accent" }, "All applications");
    const hint = hasNodes ? " `creel submit hello.wasm` starts one." : "";
    const newest = appTable(apps, `There is no application that you may view.${hint}`);
    update(
      rest,
      card("Newest applications", [all], newest),
      someQueues(queues, overview.now.capacity),
    );
  });
  return [advice, top, h("div", "columns", cpu.element, memory.element, tasks.element), rest];
}
