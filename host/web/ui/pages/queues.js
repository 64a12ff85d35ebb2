// The tree of queues, with what each is promised, holds and waits for.

import { get, poll } from "../api.js";
import { h, update } from "../dom.js";
import { count, resource } from "../format.js";
import { badge, card, legendKey, meter, table } from "../widgets.js";

/**
 * Returns the larger of `part`'s shares of the vcores and of the memory.
 * @param {Resource} part @param {Resource} whole
 */
const share = (part, whole) =>
  Math.max(part.millicores / (whole.millicores || 1), part.memory / (whole.memory || 1));

/** @param {Queue} queue */
function name({ name, stopped }) {
  const parts = name.split("/");
  const href = `#/apps?${new URLSearchParams({ search: name })}`;
  const style = `padding-left: ${18 * (parts.length - 1)}px`;
  return h("span", { style }, h("a", { href }, parts.at(-1)), " ", stopped && badge("stopped"));
}

/** @param {Queue[]} queues @param {Resource} capacity */
export function queueCard(queues, capacity) {
  /** @param {Queue} queue */
  const bar = ({ used, demand, guarantee }) =>
    meter(
      1,
      { accent: share(used, capacity), waiting: share(demand, capacity) },
      share(guarantee, capacity),
    );
  const body = table(
    [
      ["Queue", name],
      ["Of the cluster", bar, "wide"],
      ["In use", (queue) => resource(queue.used), "number"],
      ["Demand", (queue) => resource(queue.demand), "number"],
      ["Guarantee", (queue) => resource(queue.guarantee), "number"],
      ["Limit", (queue) => `${Math.round(100 * share(queue.limit, capacity))}%`, "number"],
      ["Share", (queue) => `${Math.round(100 * queue.share)}%`, "number"],
      ["Running", (queue) => count(queue.running_apps), "number"],
      ["Waiting", (queue) => count(queue.waiting_apps), "number"],
    ],
    queues,
    "There is no queue.",
  );
  return card(
    "Queues",
    [legendKey("accent", "in use"), legendKey("waiting", "demand"), legendKey("tick", "guarantee")],
    body,
  );
}

/** @type {Page} */
export function queuesPage(signal) {
  const tree = h("div");
  poll(signal, async () => {
    /** @type {Overview} */
    const { queues, now } = await get("overview", signal);
    update(tree, queueCard(queues, now.capacity));
  });
  const words =
    "Demand is what a queue has asked for and not been given. Its share is the part of the cluster that the policy owes it now.";
  return [h("h1", {}, "Queues"), tree, h("p", "muted", words)];
}
