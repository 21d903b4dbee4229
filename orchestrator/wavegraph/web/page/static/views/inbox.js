// The open questions of all runs, oldest first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { poll } from "../live.js";
import { address, pager } from "../parts.js";
import { questionList } from "../questions/list.js";

const PAGE_SIZE = 20;

export function inbox({ cursor }, signal) {
  const query = { cursor };
  const pages = pager("inbox", query, ["Oldest", "Newer"]);
  const list = questionList(PAGE_SIZE, () => hurry());
  const load = () => get("v1/questions", { ...query, limit: PAGE_SIZE });

  const hurry = poll(2000, signal, async () => {
    let page = await load();
    if (query.cursor && !page.items.length && !page.cursor && !signal.aborted) {
      // The last page has run out, so the view carries on with the oldest questions.
      query.cursor = null;
      history.replaceState(null, "", address("inbox"));
      page = await load();
    }
    await list.show(page.items, page.total);
    pages.show(page.cursor);
  });
  // The links are above the cards, where no new card can take their place.
  return h("div.stack.narrow", h("div.bar", h("h1", "Inbox"), h("div.end", pages.element)), list.element);
}
