// Fields that hold other fields: an object, one that may be left out, and a list.

import { fill, h } from "../dom.js";
import { button, caption } from "../parts.js";

const NEW = -1;
const FOCUSABLE = "input:not([type=hidden]), select, textarea, button";

/** The whole answer needs no caption, since the question stands above it. */
export function group({ element, read }, { label, hint, isMarked, depth, isItem }) {
  if (!depth || isItem) return { element: h("div.stack.tight", !depth && hint && h("p.muted", hint), element), read };
  return { element: h("fieldset.group", h("legend", caption(label, hint, isMarked)), element), read };
}

/** Its fields are made when the box is first ticked, so a model may refer to itself. */
export function optionalField(make, isGiven, { label, hint }) {
  let inner = null;
  const box = h("input", { type: "checkbox", checked: isGiven, "data-shapes": true, onchange });
  const legend = h("legend", h("label.choice", box, caption(label, hint ?? "optional")));
  const content = h("div");
  function onchange() {
    fill(content, box.checked && (inner ??= make()).element);
  }
  onchange();
  return { element: h("fieldset.group", legend, content), read: () => (box.checked ? inner.read() : undefined) };
}

/** `make(initial)` gives the field of one item. */
export function listField(make, initials, label, most = Infinity) {
  const rows = new Map();
  const list = h("ol.stack.tight");
  // An item's controls depend on its initial value, so a draft has the position in `initials` of each, or NEW.
  const origins = h("input", { type: "hidden", "data-shapes": true, onchange: () => reset(JSON.parse(origins.value)) });
  const add = button("Add", () => edited(append(NEW).querySelector(FOCUSABLE)), ".quiet");
  add.ariaLabel = `Add to ${label}`;

  function append(origin) {
    const { element, read } = make(initials[origin]);
    const remove = button("Remove", () => (rows.delete(row), row.remove(), edited(add)), ".quiet");
    remove.ariaLabel = `Remove from ${label}`;
    const row = list.appendChild(h("li.item", element, remove));
    rows.set(row, { origin, read });
    return row;
  }

  function noteRows() {
    origins.value = JSON.stringify([...rows.values()].map(({ origin }) => origin));
    add.disabled = rows.size >= most;
  }

  function edited(next) {
    noteRows();
    next?.focus();
    origins.dispatchEvent(new Event("input", { bubbles: true })); // which saves the draft
  }

  function reset(positions) {
    rows.clear();
    fill(list);
    positions.forEach(append);
    noteRows();
  }

  reset([...initials.keys()]);
  return {
    element: h("div.stack.tight", origins, list, add),
    read: () => [...rows.values()].map(({ read }) => read()),
  };
}
