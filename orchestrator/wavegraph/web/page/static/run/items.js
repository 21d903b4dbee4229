// The items of maps that have failed for good, each with its value and its error.

import { get, runPath } from "../api.js";
import { fill, h } from "../dom.js";
import { listCard } from "../parts.js";
import { valueView } from "../values.js";
import { place } from "../words.js";

const STEP = 20;

export function failedItems(id) {
  /** The places for the values that have yet to be asked for, by the `seq` of their error. */
  const wanted = new Map();

  function make(event) {
    const value = h("div", h("p.muted", "Loading its value…"));
    wanted.set(event.seq, value);
    return h("li.stack.tight", h("div", h("p", h("code", place(event))), h("p.problem", event.error)), value);
  }

  async function loadValues() {
    for (const [seq, element] of wanted) if (!element.isConnected) wanted.delete(seq);
    const asked = [...wanted].slice(0, STEP);
    if (!asked.length) return;
    const values = await get("page/items", { run: id, seq: asked.map(([seq]) => seq) });
    for (const [seq, element] of asked) {
      const view = seq in values && valueView(values[seq], "the item", runPath(id));
      fill(element, view || h("p.muted", "Its value is not kept."));
      wanted.delete(seq);
    }
  }

  const list = listCard("Failed items", h("ul.stack"), STEP, { key: (event) => event.seq, make });
  return { ...list, loadValues, isLoading: () => wanted.size > 0 };
}
