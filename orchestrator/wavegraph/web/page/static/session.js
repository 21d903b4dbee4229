// Who is at the page, and what they may do.

import { get } from "./api.js";
import { h } from "./dom.js";
import { remembered } from "./drafts.js";

/** If the server does not answer, the views say so. It checks every request itself in any case. */
export const session = await get("v1/session").catch(() => ({}));

const typedName = remembered("name");

/** The name to record with a request. It is typed once, and then stands in every form. */
export function nameField() {
  function oninput() {
    typedName.set(control.value);
    for (const other of document.querySelectorAll("input.name")) if (other !== control) other.value = control.value;
  }
  const attributes = { placeholder: "Your name (optional)", "aria-label": "Your name", autocomplete: "name" };
  const control = h("input.name", { ...attributes, value: typedName.get(), "data-no-draft": true, oninput });
  return { element: control, read: () => control.value.trim() || undefined };
}
