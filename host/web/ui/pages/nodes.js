// The nodes, and one node's health, containers and cache.

import { get, poll } from "../api.js";
import { h, update } from "../dom.js";
import { count, resource, size, timestamp, vcores } from "../format.js";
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

/** @param {ClusterNode[]} nodes */
function nodeTable(nodes) {
  return table(
    [
      ["Name", (node) => link("nodes", node.name)],
      ["State", stateBadge],
      ["Rack", (node) => node.offer.rack],
      ["Labels", (node) => node.offer.labels.join(", ")],
      ["Vcores", usageCell("millicores", vcores), "wide"],
      ["Memory", usageCell("memory", size), "wide"],
      ["Containers", (node) => count(node.containers), "number"],
      ["Cache", (node) => size(node.vitals.cache_bytes), "number"],
      ["Heard from", (node) => timestamp(node.heard), "number"],
    ],
    nodes,
    "No node has joined. `creel admin invite node` makes a ticket for one.",
  );
}

/** @type {Page} */
export function nodesPage(signal) {
  const [pager, list] = [h("div", "push"), h("div", "card")];
  /** @type {ClusterNode[]} */
  let nodes = [];
  let page = 0;
  /** @param {number} wanted */
  function show(wanted) {
    page = wanted;
    const [rows, buttons] = paged(nodes, PAGE_SIZE, page, show);
    update(pager, buttons);
    update(list, nodeTable(rows));
  }
  /** @param {ClusterNode} node */
  const isTroubled = (node) => Number(node.state === "unhealthy" || node.state === "lost");
  poll(signal, async () => {
    nodes = await get("nodes", signal);
    nodes.sort((a, b) => isTroubled(b) - isTroubled(a));
    show(page);
  });
  return [h("div", "row", h("h1", {}, "Nodes"), pager), list];
}

/** @param {ClusterNode} node */
function details({ state, offer, vitals, heard }) {
  const health = factList({
    Checks: state === "lost" ? "unknown" : vitals.unhealthy ? "failing" : "passing",
    "Heard from": timestamp(heard),
    Address: offer.address,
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
      ["Container", (container) => container.id, "mono muted"],
      ["User", (container) => container.user],
      ["Runs", (container) => (container.master ? "a master" : "tasks")],
      ["Vcores", ({ resource }) => vcores(resource.millicores), "number"],
      ["Memory", ({ resource }) => size(resource.memory), "number"],
      ["Disk", ({ resource }) => size(resource.disk), "number"],
    ],
    containers,
    "It holds none that you may see.",
  );
}

/** @type {Page} */
export function nodePage(signal, name) {
  const page = h("div", "stack");
  poll(signal, async () => {
    /** @type {{ status: ClusterNode, containers: Container[] }} */
    const { status: node, containers } = await get(`nodes/${name}`, signal);
    const held = tile("Containers", count(node.containers), "masters included");
    update(
      page,
      h("div", "row", h("h1", {}, node.name), stateBadge(node)),
      h(
        "div",
        "stack",
        node.vitals.unhealthy && notice("unhealthy", "It takes no work", node.vitals.unhealthy),
      ),
      h("div", "tiles", held, ...usageTiles(node.used, node.offer.capacity)),
      details(node),
      card("Containers", [], containerTable(containers)),
    );
  });
  return [page];
}
