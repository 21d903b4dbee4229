// Fields of one control each.

import { h } from "../dom.js";
import { parseTyped } from "../json.js";
import { caption } from "../parts.js";

const MOST_RADIOS = 5;
const MOST_ROWS = 8;
const ROW_LENGTH = 80;
let groups = 0;

export const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** An item of a list has no caption of its own. */
function labelled(control, { label, hint, isMarked, isItem }) {
  if (isItem) control.ariaLabel = label;
  if (isMarked) control.ariaRequired = "true";
  return h("label.field", !isItem && caption(label, hint, isMarked), control);
}

export function lineField(label, { hint, required, initial } = {}) {
  const control = h("input", { required, value: initial });
  return {
    element: labelled(control, { label, hint, isMarked: required }),
    read: () => control.value.trim() || undefined,
  };
}

export function jsonField(label, hint, options = {}) {
  const { required, initial, placeholder, isSecret } = options;
  const text = JSON.stringify(initial) ?? "";
  const attributes = { rows: rowsFor(text, 2), required, placeholder, spellcheck: "false", "data-secret": isSecret };
  const control = h("textarea.mono", attributes, text);
  const read = () => (control.value.trim() ? parseField(control.value, label) : undefined);
  return { element: labelled(control, { ...options, label, hint }), read };
}

/** One that `isKept` is part of its form's draft. */
export function checkbox(label, { required, isKept = true } = {}) {
  const control = h("input", { type: "checkbox", required, "data-no-draft": !isKept });
  return { element: h("label.choice", control, label), read: () => control.checked };
}

export function choiceField(values, schema, options) {
  const { label, hint, required, placeholder, isMarked, isItem } = options;
  const isDefault = (value) => JSON.stringify(value) === JSON.stringify(schema.default);
  const say = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : textOf(value));
  if (values.length > MOST_RADIOS || !required || isItem) {
    const choices = values.map((value, at) => h("option", { value: at, selected: isDefault(value) }, say(value)));
    const control = h("select", { required }, h("option", { value: "" }, placeholder), choices);
    return { element: labelled(control, options), read: () => values[control.value] };
  }
  const name = `choice-${++groups}`;
  const radios = values.map((value) => h("input", { type: "radio", name, required, checked: isDefault(value) }));
  const choices = radios.map((radio, at) => h("label.choice", radio, say(values[at])));
  return {
    element: h("fieldset", h("legend", caption(label, hint, isMarked)), h("div.bar", choices)),
    read: () => values[radios.findIndex((radio) => radio.checked)],
  };
}

export function textField(schema, options) {
  const { hint = schema.format, required, placeholder, depth } = options;
  const attributes = { required, placeholder, "data-secret": schema.writeOnly || schema.format === "password" };
  const text = initialText(schema);
  const control =
    schema.format === "date" && /^(\d{4}-\d\d-\d\d)?$/.test(text)
      ? h("input", { ...attributes, type: "date" })
      : h("textarea", { ...attributes, rows: rowsFor(text, depth ? 1 : 3) });
  control.value = text;
  return { element: labelled(control, { ...options, hint }), read: () => control.value || undefined };
}

export function numberField(schema, options) {
  const { label, required, placeholder } = options;
  const step = schema.type === "integer" ? 1 : "any";
  const [min, max] = [schema.minimum, schema.maximum].map(textOf);
  const control = h("input", { type: "number", step, required, placeholder, min, max });
  control.value = initialText(schema);
  function read() {
    const [, whole] = control.value.match(/^(-?\d+)(\.0*)?$/) ?? [];
    if (whole) return parseField(String(BigInt(whole)), label);
    if (!control.value) return undefined;
    const number = Number(control.value);
    if (step === 1 && !Number.isSafeInteger(number)) throw new Error(`${label} needs all its digits written out.`);
    return number;
  }
  return { element: labelled(control, options), read };
}

/** A number or a string, as pydantic describes a `Decimal`. What a float would change is sent as a string. */
export function decimalField(schema, options) {
  const control = h("input", { required: options.required, placeholder: options.placeholder, spellcheck: "false" });
  control.value = initialText(schema);
  function read() {
    const text = control.value.trim();
    return text && JSON.stringify(Number(text)) === text ? Number(text) : text || undefined;
  }
  return { element: labelled(control, options), read };
}

export function freeField(label) {
  const control = h("textarea", { rows: 3 });
  const isJson = checkbox("Send as JSON, not as text");
  return {
    element: h("div.stack.tight", labelled(control, { label }), isJson.element),
    read: () => (isJson.read() ? parseField(control.value, label) : control.value),
  };
}

const initialText = (schema) => textOf(schema.default ?? "");

/** Room for the text that a box starts with, so that a person sees what they are about to send. */
function rowsFor(text, fewest) {
  const rows = text.split("\n").reduce((sum, line) => sum + (Math.ceil(line.length / ROW_LENGTH) || 1), 0);
  return Math.min(Math.max(rows, fewest), MOST_ROWS);
}

function parseField(text, label) {
  try {
    return parseTyped(text);
  } catch (error) {
    throw new Error(`${label}${error instanceof SyntaxError ? " is not JSON" : ""}: ${error.message}`);
  }
}
