// The open questions of all runs, oldest first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { poll } from "../live.js";
import { pager } from "../parts.js";
import { questions } from "../questions.js";

export function inbox({ cursor }, signal) {
  const list = questions(() => hurry());
  const empty = h("p.card.empty", { hidden: true }, "No question is waiting for an answer.");
  const pages = pager("inbox", { cursor }, ["Oldest", "Newer"]);
  const hurry = poll(2000, signal, async () => {
    const page = await get("v1/questions", { cursor, limit: 20 });
    list.show(page.items);
    pages.show(page.cursor);
    empty.hidden = page.items.length > 0;
  });
  return h("div.stack.narrow", h("h1", "Inbox"), list.element, empty, pages.element);
}
