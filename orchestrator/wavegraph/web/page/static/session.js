// Who is at the page, and what they may do.

import { get } from "./api.js";
import { h } from "./dom.js";
import { remembered } from "./drafts.js";
import { lineField } from "./fields/controls.js";

/** If the server does not answer, the views say so. */
export const session = await get("v1/session").catch(() => ({}));

export const ALL_GRAPHS = Symbol("all graphs");

/** For that graph or, without one, for any. This only spares a person useless buttons: the server checks for itself. */
export function may(role, graph) {
  const graphs = session.roles ? (session.roles[role] ?? []) : "*";
  return graphs === "*" || (graph ? graphs.includes(graph) : graphs.length > 0);
}

const typedName = remembered("name");

/** The name to record with a request. Unless the server knows it, it is typed once, and then stands in every form. */
export function nameField() {
  if (session.name) return { element: h("span.muted", `as ${session.name}`), read: () => undefined };
  function oninput() {
    typedName.set(control.value);
    for (const other of document.querySelectorAll("input.name")) if (other !== control) other.value = control.value;
  }
  const attributes = { placeholder: "Your name", "aria-label": "Your name", autocomplete: "name" };
  const control = h("input.name", { ...attributes, value: typedName.get(), "data-no-draft": true, oninput });
  return { element: control, read: () => control.value.trim() || undefined };
}

/** Who asks, and why. `read` gives those fields of a request's body. */
export function signature() {
  const [reason, name] = [lineField("Reason", { hint: "for the record" }), nameField()];
  return {
    element: h("div.stack.tight", reason.element, name.element),
    read: () => ({ by: name.read(), reason: reason.read() }),
  };
}
