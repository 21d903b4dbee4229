// The runs that a run has called or spawned, newest first, a page at a time.

import { get } from "../api.js";
import { h } from "../dom.js";
import { badge, button, card, runLink, table } from "../parts.js";

const PAGE = 10;

export function children(path, hurry) {
  let [cursor, next] = [null, null];
  const list = table("Child runs", ["Run", "Graph", "Status"], "These have been deleted.");
  const turn = (to) => ((cursor = to), hurry());
  const newest = button("Newest", () => turn(null), ".quiet");
  const older = button("Older", () => turn(next), ".quiet.end");
  const element = card("Children", list.element, h("div.bar", newest, older));
  element.hidden = true;

  async function refresh() {
    const page = await get(`${path}/children`, { limit: PAGE, cursor });
    next = page.cursor;
    list.show(page.items.map(({ id, graph, status }) => ({ key: id, cells: [runLink(id), graph, badge(status)] })));
    [newest.hidden, older.hidden] = [!cursor, !next];
    element.hidden = !(page.items.length || cursor || next);
  }
  return { element, refresh };
}
