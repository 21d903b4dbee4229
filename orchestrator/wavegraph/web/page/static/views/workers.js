// The live processes, and the queues between them.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { poll } from "../live.js";
import { badge, table } from "../parts.js";
import { count, duration } from "../words.js";

export function workers(_, signal) {
  const coordinators = h("div.end");
  const members = table("Workers", ["Worker", "Graphs", "Queues", "Pool", "Busy"], "No worker is running.");
  const queues = table("Queues", ["Graph", "Version", "Queue", "Waiting", "Oldest", "Workers"], "No queue is in use.");
  poll(2000, signal, async () => {
    const fleet = await get("v1/workers");
    fill(coordinators, coordinatorBadge(fleet.coordinators));
    members.show(fleet.workers.map(workerRow));
    queues.show(fleet.queues.toSorted(busiestFirst).map(queueRow));
  });
  return [h("div.bar", h("h1", "Workers"), coordinators), members.element, h("h2", "Queues"), queues.element];
}

const busiestFirst = (one, other) => other.depth - one.depth || one.graph.localeCompare(other.graph);

function coordinatorBadge({ length }) {
  return length ? badge("done", `${length} coordinator${length > 1 ? "s" : ""}`) : badge("failed", "No coordinator");
}

function workerRow({ id, graphs, queues, pool, slots, busy }) {
  const names = Object.keys(graphs).join(", ") || badge("stalled", "draining");
  return { key: id, cells: [h("code", id), names, queues.join(", "), pool, `${count(busy)} of ${count(slots)}`] };
}

function queueRow({ graph, version, name, depth, oldest_wait, workers: servers }) {
  const oldest = oldest_wait == null ? "" : duration(oldest_wait * 1000);
  const cells = [graph, h("code.muted", version), name, count(depth), oldest];
  return { key: `${version} ${name}`, cells: [...cells, servers ? count(servers) : badge("failed", "none")] };
}
