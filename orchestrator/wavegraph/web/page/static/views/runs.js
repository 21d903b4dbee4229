// The runs that match the filters, newest first, a page at a time.

import { get } from "../api.js";
import { bulkButtons, bulkProgress } from "../bulk.js";
import { h, setText } from "../dom.js";
import { causeOf, failureGroups } from "../failures.js";
import { filters } from "../filters.js";
import { poll, sparingGet } from "../live.js";
import { address, badge, pager, runLink, table, tags, time } from "../parts.js";
import { ago, counted, duration, isLive, STATUSES } from "../words.js";

export function runs({ graph, status, label, series, since, until, search, failure, cursor }, signal) {
  const query = { graph, status, label, series, since, until, search, failure, cursor };
  const list = table("Runs", ["Run", "Graph", "Status", "Labels", "Started", "Took"], "No runs to show.");
  const pages = pager("runs", query, ["Newest", "Older"]);
  const [total, groups, actions] = [
    h("span.muted", { role: "status" }),
    failureGroups(query),
    bulkProgress(() => hurry()),
  ];
  const filter = filters("runs", query, () => hurry());
  filter.asChip("series", (name) => `series ${name}`);
  filter.asChip("failure", (id) => `failure group ${id}`);

  const [getCount, getFailures] = ["v1/count", "v1/failures"].map(sparingGet);
  const hurry = poll(1500, signal, async () => {
    const [asked, wanted] = [address("runs", query), { ...query, cursor: null }];
    const [page, progress] = await Promise.all([firstMatches(query), actions.refresh()]);
    const { count } = await getCount(wanted, [page.items.map(({ id }) => id), progress]);
    const failures = wanted.status === "failed" || wanted.failure ? await getFailures(wanted, count) : { items: [] };
    if (asked !== address("runs", query)) return;
    list.show(page.items.map(row));
    pages.show(page.cursor);
    setText(total, counted(count, "run"));
    groups.show(query.failure ? [] : failures.items);
    if (query.failure && failures.items.length) filter.asChip("failure", () => causeOf(failures.items[0]));
  });

  /** Enter opens the run that has this id, or the only one that has it as a part. */
  async function onsubmit(event) {
    event.preventDefault();
    const text = event.target.elements[0].value.trim();
    const { items } = await firstMatches({ search: text, limit: 2 }).catch(() => ({ items: [] }));
    if (text && (items.length === 1 || items[0]?.id === text)) location.hash = address("run", { id: items[0].id });
  }

  const more = h(
    "div.bar",
    filter.entry("series", { placeholder: "Series" }),
    filter.time("since", "From"),
    filter.time("until", "Before"),
  );
  const tools = [
    h("form", { onsubmit }, filter.search("Part of an id")),
    filter.graph(),
    filter.choice("status", "Any status", STATUSES),
  ];
  return [
    h(
      "div.bar",
      h("h1", "Runs"),
      total,
      bulkButtons(query, () => hurry()),
    ),
    h("div.bar.filters", tools, filter.label(), h("details", h("summary", "More filters"), more), filter.chips),
    actions.element,
    groups.element,
    list.element,
    pages.element,
  ];
}

/** A search examines only so many runs at a time, so a page may be empty although matches follow. */
async function firstMatches(query) {
  let page = await get("v1/runs", query);
  while (!page.items.length && page.cursor) page = await get("v1/runs", { ...query, cursor: page.cursor });
  return page;
}

function row(run) {
  const { id, graph, status, blocked, created, changed } = run;
  const ms = (isLive(status) ? Date.now() : Date.parse(changed)) - Date.parse(created);
  const badges = h("span.bar", badge(status), blocked && badge("stalled", "blocked"));
  return {
    key: id,
    cells: [
      runLink(id),
      graph,
      badges,
      tags(run),
      h("span.muted", time(created, ago(created))),
      h("span.muted", duration(ms)),
    ],
  };
}
