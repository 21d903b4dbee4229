// A list of questions in which nothing moves under the pointer. A new card is added at the end, and a closed one stays
// in its place until the person clears it.

import { h, setText } from "../dom.js";
import { button } from "../parts.js";
import { count } from "../words.js";
import { Card, keyOf } from "./card.js";

const MOST_CARDS = 100;

/** At most `mostOpen` cards are open. */
export function questionList(mostOpen, onchange) {
  let cards = [];
  const list = h("div.stack");
  const summary = h("p.muted", { role: "status" });
  const clear = button("Clear closed", clearClosed, ".quiet.end");
  const full = h("p.empty", { hidden: true }, "Clear the closed questions to see more.");
  clear.disabled = true;

  async function show(items, total) {
    const listed = new Set(items.map(keyOf));
    await Promise.all(cards.map((card) => card.refresh(listed)));
    const shown = new Set(cards.flatMap((card) => card.keys));
    const unseen = items.filter((item) => !shown.has(keyOf(item)));
    const room = Math.min(mostOpen - cards.filter((card) => card.isOpen).length, MOST_CARDS - cards.length);
    const added = unseen.slice(0, Math.max(room, 0)).map((item) => new Card(item, onchange));
    cards.push(...added);
    list.append(...added.map((card) => card.element));
    setText(summary, waiting(total));
    clear.disabled = cards.every((card) => card.isOpen);
    full.hidden = cards.length < MOST_CARDS;
  }

  function clearClosed() {
    for (const card of cards) {
      if (card.isOpen) card.rearm();
      else card.element.remove();
    }
    cards = cards.filter((card) => card.isOpen);
    clear.disabled = true;
    onchange();
  }

  return { element: h("div.stack.questions", h("div.bar", summary, clear), list, full), show };
}

function waiting(total) {
  if (total === 0) return "No question is waiting for an answer.";
  return total === 1 ? "1 question is waiting." : `${count(total)} questions are waiting.`;
}
