// Asks before a request is sent.

import { h } from "./dom.js";
import { draft, dropDraft } from "./drafts.js";
import { form } from "./forms.js";
import { button } from "./parts.js";

/**
 * Opens a dialog, which closes once `send` has succeeded. What is typed into `fields` is kept as a draft, under `verb`
 * and `subject`. So is whatever was sent, in case the reply is lost.
 */
export function ask({ verb, subject, note, fields = [], send }) {
  const name = `${verb} ${subject}`;
  async function sendAndClose() {
    kept.save(name);
    await send();
    dropDraft(name);
    dialog.close();
  }
  const body = form(
    fields.map((each) => each.element),
    verb,
    sendAndClose,
    button("Close", () => dialog.close()),
  );
  const kept = draft(body.element, String(fields.length));
  kept.restore(name);
  const attributes = { "aria-label": verb, oninput: () => kept.save(name), onclose: () => dialog.remove() };
  const dialog = h("dialog.card", attributes, h("h2", verb), h("div.stack.tight.muted", note), body.element);
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return body;
}

/** For a request that must take effect once. `crypto.randomUUID` is missing from a page served over plain HTTP. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
