// Open questions, each with a form made from its schema.

import { post, runPath } from "./api.js";
import { h, sync } from "./dom.js";
import { fieldFor } from "./fields.js";
import { pretty } from "./json.js";
import { block, folded, form, runLink } from "./parts.js";
import { moment, place } from "./words.js";

export function questions(onanswer) {
  const element = h("div.stack");
  const key = ({ run_id, id }) => `${id} ${run_id}`;
  return { element, show: (items) => sync(element, items, { key, make: (item) => question(item, onanswer) }) };
}

function question(item, onanswer) {
  const answer = fieldFor(item.schema, "Answer");
  const by = h("input", { placeholder: "Your name (optional)", "aria-label": "Your name", autocomplete: "name" });
  async function send() {
    const path = `${runPath(item.run_id)}/questions/${encodeURIComponent(item.id)}/answer`;
    await post(path, { value: answer.read(), by: by.value || null });
    onanswer();
  }
  const expiry = item.expires && ` · until ${moment(item.expires)}`;
  return h(
    "article.card.question",
    h("div", h("h2.prose", item.question), h("p.muted", h("code", place(item)), " in ", runLink(item.run_id), expiry)),
    item.metadata != null && folded("Details", () => block(pretty(item.metadata))),
    h("div.writes", form(answer.element, "Send answer", send, by)),
  );
}
