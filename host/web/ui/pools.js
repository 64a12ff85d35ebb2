// The pools that start nodes on demand.

import { h } from "./dom.js";
import { count, timestamp } from "./format.js";
import { card, gauge, meter, table } from "./widgets.js";

/** @param {string} time in RFC 3339 */
const at = (time) => timestamp(Date.parse(time));

/** @param {Pool} pool */
const nodes = ({ nodes, max_nodes }) =>
  gauge(
    meter(max_nodes, { accent: nodes.length }),
    `${count(nodes.length)} of ${count(max_nodes)}`,
  );

/** @param {Pool} pool */
const pending = ({ pending }) =>
  pending[0] ? `${count(pending.length)}, since ${at(pending[0].asked)}` : "0";

/** @param {Pool} pool */
function lastError({ last_error, retry_at }) {
  if (!last_error) return "";
  const retry = retry_at ? `; the next try is not before ${at(retry_at)}` : "";
  return h("div", "whole", last_error.message, h("p", "muted", at(last_error.at) + retry));
}

/** @param {Pool[]} pools */
export function poolCard(pools) {
  /** @type {Column<Pool>[]} */
  const columns = [
    ["Name", (pool) => pool.name, "name"],
    ["Nodes", nodes, "wide"],
    ["Pending", pending],
    ["Stopping", (pool) => count(pool.stopping.length), "number minor"],
    ["Last error", lastError],
  ];
  return pools.length > 0 && card("Pools", [], table(columns, pools, { key: (pool) => pool.name }));
}
