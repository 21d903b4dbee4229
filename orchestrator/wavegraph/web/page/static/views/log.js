// The cluster's audit log: who deleted runs, paused graphs, changed schedules and acted in bulk.

import { get } from "../api.js";
import { h } from "../dom.js";
import { filters } from "../filters.js";
import { poll } from "../live.js";
import { pager, table, time } from "../parts.js";
import { requester } from "../words.js";

export function log({ action, graph, cursor }, signal) {
  const query = { action, graph, cursor };
  const list = table("Log", ["When", "Action", "Graph", "By", "Reason", "Details"], "Nothing has been logged.");
  const pages = pager("log", query, ["Newest", "Older"]);
  const filter = filters("log", query, () => hurry());
  const hurry = poll(3000, signal, async () => {
    const page = await get("v1/audit", query);
    list.show(page.items.map(row));
    pages.show(page.cursor);
  });
  const tools = h("div.bar.end", filter.fetchedChoice("action", "Any action", get("page/actions")), filter.graph());
  return [h("div.bar", h("h1", "Log"), tools), list.element, pages.element];
}

function row(entry) {
  const details = Object.entries({ ...(entry.run_id && { run: entry.run_id }), ...entry.details });
  const text = details.map(([name, value]) => `${name}: ${JSON.stringify(value)}`).join(", ");
  const cells = [
    time(entry.time),
    entry.action,
    entry.graph,
    requester(entry),
    entry.reason,
    text && h("code.muted", text),
  ];
  return { key: JSON.stringify(entry), cells };
}
