// The tree of queues, with what each is promised, holds and waits for.

import { addressOf } from "../address.js";
import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, resource, vcores } from "../format.js";
import { poll } from "../polling.js";
import { badge, card, legendKey, meter, table } from "../widgets.js";

/** How many of a queue's users are named. */
const NAMED_USERS = 3;

/** Returns `part`'s share of each resource that the cluster has. @param {Resource} part @param {Resource} whole */
function shares(part, whole) {
  const kinds = /** @type {const} */ (["millicores", "memory", "disk"]);
  return kinds.filter((kind) => whole[kind] > 0).map((kind) => part[kind] / whole[kind]);
}

/** @param {Queue} queue */
function name({ name }) {
  const parts = name.split("/");
  const style = `padding-left: ${18 * (parts.length - 1)}px`;
  return h("a", { href: addressOf("apps", "", { queue: name }), style }, parts.at(-1));
}

/** @param {Queue} queue */
function state({ stopped, at_limit, below_guarantee }) {
  return h(
    "div",
    "row tight",
    stopped && badge("stopped"),
    at_limit && badge("at its limit", "waiting"),
    below_guarantee && badge("below its guarantee", "failed"),
  );
}

/** Names those who hold most, each with their vcores. @param {Queue} queue */
function users({ users }) {
  const all = Object.entries(users).sort(([, a], [, b]) => b.millicores - a.millicores);
  const named = all
    .slice(0, NAMED_USERS)
    .map(([user, used]) => `${user} ${vcores(used.millicores)}`);
  if (all.length > NAMED_USERS) named.push(`${count(all.length - NAMED_USERS)} more`);
  return named.join(", ");
}

/** @param {Queue[]} queues @param {Resource} capacity @param {Child} [tool] */
export function queueCard(queues, capacity, tool) {
  /** Use is measured by the resource of which most is taken. A guarantee ends with the first to run out.
   * @param {Queue} queue */
  function bar({ used, demand, guarantee, guarantee_setting }) {
    const [accent, waiting] = [used, demand].map((it) => Math.max(0, ...shares(it, capacity)));
    const promised = shares(guarantee, capacity).filter((share) => share > 0);
    const hasMark = guarantee_setting && promised.length > 0;
    return meter(1, { accent, waiting }, hasMark ? Math.min(...promised) : undefined);
  }
  const body = table(
    [
      ["Queue", name, "name"],
      ["State", state],
      ["Of the cluster", bar, "bar-cell minor"],
      ["In use", (queue) => resource(queue.used), "number"],
      ["Demand", (queue) => resource(queue.demand), "number minor"],
      ["Guarantee", (queue) => queue.guarantee_setting ?? "–", "number minor"],
      ["Limit", (queue) => queue.limit_setting ?? "–", "number minor"],
      ["Share", (queue) => `${Math.round(100 * queue.share)}%`, "number minor"],
      ["Running", (queue) => count(queue.running_apps), "number minor"],
      ["Waiting", (queue) => count(queue.waiting_apps), "number minor"],
      ["Vcores by user", users, "minor"],
    ],
    queues,
    { key: (queue) => queue.name, empty: "There is no queue." },
  );
  const legend = [
    legendKey("accent", "in use"),
    legendKey("waiting", "demand"),
    legendKey("tick", "guarantee"),
  ];
  return card("Queues", [h("div", "row minor", ...legend), tool], body);
}

/** @type {Page} */
export function queuesPage(signal) {
  const tree = h("div");
  poll(signal, async () => {
    /** @type {[Queue[], Overview]} */
    const [queues, { now }] = await Promise.all([
      get("queues", signal),
      get(`overview?after=${Number.MAX_SAFE_INTEGER}`, signal),
    ]);
    update(tree, queueCard(queues, now.capacity));
  });
  const words =
    "Demand is what a queue has asked for and not been given. Its share is the part of the cluster that the policy owes it now. Users are named for the applications that you may view.";
  return [h("h1", {}, "Queues"), tree, h("p", "muted minor", words)];
}
