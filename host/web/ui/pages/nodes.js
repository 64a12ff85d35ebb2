// The nodes, and one node's health, tasks, containers and cache.

import { addressOf, onChoice } from "../address.js";
import { get, hasStatus } from "../api.js";
import { h, update } from "../dom.js";
import { count, resource, size, taskName, timestamp, vcores } from "../format.js";
import { Poll, poll } from "../polling.js";
import { poolCard } from "../pools.js";
import { USAGE_COLUMNS, itemColumns } from "../task-tables.js";
import {
  badge,
  card,
  factList,
  gauge,
  link,
  meter,
  notice,
  paged,
  table,
  tile,
  usageTiles,
} from "../widgets.js";

const PAGE_SIZE = 50;
export const HOW_TO_ADD_A_NODE =
  "`creel admin invite node` makes a ticket, and `creel node --dir DIR --join TICKET` joins with it.";

/** @param {ClusterNode} node */
const lastHeard = ({ heard }) => (heard ? timestamp(heard) : "not by this manager");

/** @param {ClusterNode} node */
const stateBadge = ({ state }) => badge(state, state === "running" ? "healthy" : state);

/** @param {keyof Resource} key @param {(value: number) => string} show */
function usageCell(key, show) {
  /** @param {ClusterNode} node */
  return ({ used, offer: { capacity } }) =>
    gauge(
      meter(capacity[key], { accent: used[key] }),
      `${show(used[key])} of ${show(capacity[key])}`,
    );
}

/** @param {ClusterNode[]} nodes @param {Pool[]} pools */
function nodeTable(nodes, pools) {
  const advice = pools.length > 0 ? "The pools start some when work waits." : HOW_TO_ADD_A_NODE;
  return table(
    [
      ["Name", (node) => link("nodes", node.name), "name"],
      ["State", (node) => h("div", {}, stateBadge(node), h("p", "muted whole", node.reason))],
      ["Rack", (node) => node.offer.rack, "minor"],
      ["Labels", (node) => node.offer.labels.join(", "), "minor"],
      ["Vcores", usageCell("millicores", vcores), "wide"],
      ["Memory", usageCell("memory", size), "wide minor"],
      ["Containers", (node) => count(node.containers), "number minor"],
      ["Cache", (node) => size(node.vitals.cache_bytes), "number minor"],
      ["Heard from", lastHeard, "number minor"],
    ],
    nodes,
    { key: (node) => node.name, empty: `No node has joined. ${advice}` },
  );
}

/** @type {Page} */
export function nodesPage(signal) {
  const [pager, poolList, list] = [h("div", "push"), h("div", "stack"), h("div", "card")];
  /** @type {Pool[]} */
  let pools = [];
  /** @type {ClusterNode[]} */
  let nodes = [];
  function show() {
    const [rows, buttons] = paged(nodes, PAGE_SIZE, "page");
    update(pager, buttons);
    update(poolList, poolCard(pools));
    update(list, nodeTable(rows, pools));
  }
  onChoice(signal, show);
  /** @param {ClusterNode} node */
  const isTroubled = (node) => Number(node.state === "unhealthy" || node.state === "lost");
  poll(signal, async () => {
    pools = await get("pools", signal);
    nodes = await get("nodes", signal);
    nodes.sort((a, b) => isTroubled(b) - isTroubled(a));
    show();
  });
  return [h("div", "row", h("h1", {}, "Nodes"), pager), poolList, list];
}

/** @param {ClusterNode} node */
function details(node) {
  const { connected, offer, vitals } = node;
  const health = factList({
    Checks: !connected ? "unknown" : vitals.unhealthy ? "failing" : "passing",
    "Heard from": lastHeard(node),
    Address: offer.address,
    Pool: node.pool,
    "Time limit": node.ends ? timestamp(node.ends) : null,
    Rack: offer.rack,
    Labels: offer.labels.join(", "),
    "For masters": resource(offer.allowance),
  });
  const cache = factList({
    Size: size(vitals.cache_bytes),
    Files: count(vitals.cache_files),
    Hits: count(vitals.cache_hits),
    Fetches: count(vitals.fetches),
    Compilations: count(vitals.compilations),
  });
  return h("div", "columns", card("Health", [], health), card("Cache", [], cache));
}

/** @param {Container[]} containers */
function containerTable(containers) {
  return table(
    [
      ["Application", (container) => link("apps", container.app)],
      ["Container", (container) => container.id, "mono muted minor"],
      ["User", (container) => container.user],
      ["Runs", (container) => (container.master ? "a master" : "tasks")],
      ["Vcores", ({ resource }) => vcores(resource.millicores), "number"],
      ["Memory", ({ resource }) => size(resource.memory), "number minor"],
      ["Disk", ({ resource }) => size(resource.disk), "number minor"],
    ],
    containers,
    { key: (container) => container.id, empty: "It holds none that you may see." },
  );
}

/** @typedef {Task & { app: string }} NodeTask */

/**
 * Lists the tasks in these containers of one node, the longest first.
 * @param {string} node @param {Container[]} containers @param {AbortSignal} signal
 */
async function runningTasks(node, containers, signal) {
  /** @param {string} app @returns {Promise<NodeTask[]>} */
  async function tasksOf(app) {
    /** @type {Task[]} */
    const own = await get(`apps/${app}/running?node=${node}`, signal).catch((error) => {
      // The application has been removed meanwhile.
      if (hasStatus(error, 404)) return [];
      throw error;
    });
    return own.map((task) => ({ ...task, app }));
  }
  const apps = new Set(containers.filter(({ master }) => !master).map(({ app }) => app));
  const tasks = await Promise.all([...apps].map(tasksOf));
  return tasks.flat().sort((a, b) => b.seconds - a.seconds);
}

/** @param {NodeTask[]} tasks */
function tasksCard(tasks) {
  const [rows, pager] = paged(tasks, PAGE_SIZE, "page");
  /** @param {NodeTask} task */
  const logLink = (task) =>
    h("a", { href: addressOf("apps", task.app, { log: taskName(task) }) }, taskName(task));
  /** @type {Column<NodeTask>[]} */
  const columns = [
    ["Application", (task) => link("apps", task.app), "minor"],
    ["Task", logLink],
    ...itemColumns(rows),
    ...USAGE_COLUMNS,
  ];
  const body = table(columns, rows, { key: (task) => `${task.app} ${taskName(task)}` });
  return card("Running tasks", [pager], body);
}

/** @type {Page} */
export function nodePage(signal, name) {
  const page = h("div", "stack");
  const poll = new Poll(signal);
  /** @param {AbortSignal} signal */
  async function refresh(signal) {
    /** @type {{ status: ClusterNode, containers: Container[] }} */
    const { status: node, containers } = await get(`nodes/${name}`, signal);
    const tasks = await runningTasks(name, containers, signal);
    const held = tile("Containers", count(node.containers), "masters included");
    update(
      page,
      h("div", "row", h("h1", {}, node.name), stateBadge(node)),
      h("div", "stack", node.reason && notice(node.state, "Why it takes no work", node.reason)),
      h("div", "tiles", held, ...usageTiles(node.used, node.offer.capacity)),
      details(node),
      tasks.length > 0 && tasksCard(tasks),
      card("Containers", [], containerTable(containers)),
    );
  }
  onChoice(signal, () => poll.restart(refresh));
  poll.restart(refresh);
  return [page];
}
