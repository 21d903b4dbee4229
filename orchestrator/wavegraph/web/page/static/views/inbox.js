// The open questions of all runs, oldest first.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { filters } from "../filters.js";
import { poll } from "../live.js";
import { address, pager } from "../parts.js";
import { questionList } from "../questions/list.js";

const PAGE_SIZE = 20;

export function inbox({ graph, label, cursor }, signal) {
  const query = { graph, label, cursor };
  const pages = pager("inbox", query, ["Oldest", "Newer"]);
  const [cards, filter] = [h("div"), filters("inbox", query, () => (startList(), hurry()))];
  const load = () => get("v1/questions", { ...query, limit: PAGE_SIZE });
  let list;

  /** Other filters get other cards. What was typed into the old ones is in their drafts. */
  function startList() {
    list = questionList(PAGE_SIZE, () => hurry());
    fill(cards, list.element);
  }
  startList();

  const hurry = poll(2000, signal, async () => {
    const askedFor = list;
    let page = await load();
    if (query.cursor && !page.items.length && !page.cursor && !signal.aborted) {
      // The last page has run out, so the view carries on with the oldest questions.
      query.cursor = null;
      history.replaceState(null, "", address("inbox", query));
      page = await load();
    }
    await askedFor.show(page.items, page.total);
    pages.show(page.cursor);
  });
  // The links are above the cards, where no new card can take their place.
  const heading = h("div.bar", h("h1", "Inbox"), h("div.end", pages.element));
  return h("div.stack.narrow", heading, h("div.bar.filters", filter.graph(), filter.label(), filter.chips), cards);
}
