// Runs, newest first, a page at a time.

import { get } from "../api.js";
import { h } from "../dom.js";
import { poll } from "../live.js";
import { address, badge, pager, runLink, table } from "../parts.js";
import { ago, duration, moment } from "../words.js";

const STATUSES = ["running", "paused", "failed", "stalled", "cancelled", "done"];

export function runs({ graph, status, cursor }, signal) {
  const query = { graph, status, cursor };
  const list = table("Runs", ["Run", "Graph", "Status", "Started", "Took"], "No runs to show.");
  const pages = pager("runs", query, ["Newest", "Older"]);
  const graphs = filter("graph", "All graphs", graph ? [graph] : []);
  const statuses = filter("status", "Any status", STATUSES);

  const hurry = poll(1500, signal, async () => {
    const asked = address("runs", query);
    const page = await get("v1/runs", query);
    if (asked !== address("runs", query)) return;
    list.show(page.items.map(row));
    pages.show(page.cursor);
  });
  get("v1/graphs").then(
    ({ items }) =>
      graphs.append(...items.filter(({ name }) => name !== graph).map(({ name }) => new Option(name, name))),
    () => {}, // the poll meets the same trouble, and tells of it
  );

  /** It changes the address in place, since a new view would take the focus away. */
  function filter(name, all, values) {
    const options = values.map((value) => new Option(value, value, false, value === query[name]));
    function onchange({ target }) {
      Object.assign(query, { [name]: target.value, cursor: null });
      history.replaceState(null, "", address("runs", query));
      hurry();
    }
    return h("select", { "aria-label": `Filter by ${name}`, onchange }, new Option(all, ""), options);
  }

  const find = h("input", {
    type: "search",
    required: true,
    placeholder: "Go to a run's id",
    "aria-label": "A run's id",
  });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = address("run", { id: find.value });
  }

  const tools = h("div.bar.end", h("form", { onsubmit }, find), graphs, statuses);
  return [h("div.bar", h("h1", "Runs"), tools), list.element, pages.element];
}

function row({ id, graph, status, blocked, created, changed }) {
  const isOver = status !== "running" && status !== "paused";
  const ms = (isOver ? Date.parse(changed) : Date.now()) - Date.parse(created);
  const badges = h("span.bar", badge(status), blocked && badge("stalled", "blocked"));
  const started = h("time.muted", { datetime: created, title: moment(created) }, ago(created));
  return { key: id, cells: [runLink(id), graph, badges, started, h("span.muted", duration(ms))] };
}
