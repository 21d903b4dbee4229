// Failed runs, grouped by their cause.

import { h } from "./dom.js";
import { address, runLink, table, time } from "./parts.js";
import { ago, count } from "./words.js";

const MOST_GROUPS = 10;

export const causeOf = ({ node, error }) => (node ? `${error} in ${node}` : error);

/** Each group links to its runs, among those that `query` finds. */
export function failureGroups(query) {
  const list = table("Failure groups", ["Cause", "Runs", "First", "Last", "Example"], "");
  const rest = h("p.empty");
  list.element.append(rest);
  list.element.hidden = true;

  function row(group) {
    const { id, graph, first, last, example, message } = group;
    const href = address("runs", { ...query, graph, status: "failed", failure: id, cursor: null });
    const link = h("a", { href }, causeOf(group), !query.graph && ` of ${graph}`);
    const cause = h("div", link, h("p.muted.one-line", { title: message }, message.replace(`${group.error}: `, "")));
    return {
      key: href,
      cells: [cause, count(group.count), time(first, ago(first)), time(last, ago(last)), runLink(example)],
    };
  }

  function show(groups) {
    list.show(groups.slice(0, MOST_GROUPS).map(row));
    list.element.hidden = !groups.length;
    rest.hidden = groups.length <= MOST_GROUPS;
    rest.textContent = `Smaller groups that are not shown: ${count(groups.length - MOST_GROUPS)}`;
  }
  return { element: list.element, show };
}
