// A JSON Schema as controls. A field is `{ element, read }`, and `read` gives undefined for one that is left out.
// What no control fits is typed as JSON. The server has the last word on whether a value fits.
//
// The run gets what the form shows. An empty field is null if its schema allows that, or else an empty text, list or
// object. A field with a default is never left out, because the run would get the default that the person removed.

import { h } from "./dom.js";
import { parseTyped } from "./json.js";
import { field } from "./parts.js";

const DEEPEST = 4;
const MOST_RADIOS = 5;
let groups = 0;

export function fieldFor(schema, label) {
  return schema ? build(schema, { root: schema, label, required: true, depth: 0 }) : freeField(label);
}

export function jsonField(label, hint, { required = false, initial, placeholder, isSecret = false } = {}) {
  const attributes = { rows: 2, required, placeholder, spellcheck: "false", "data-secret": isSecret };
  const control = h("textarea.mono", attributes, JSON.stringify(initial));
  const read = () => (control.value.trim() ? parseField(control.value, label) : undefined);
  return { element: field(label, control, hint), read };
}

export function checkbox(label) {
  const control = h("input", { type: "checkbox" });
  return { element: h("label.choice", control, label), read: () => control.checked };
}

function build(given, place) {
  const [schema, isNullable] = withoutNull(resolved(given, place.root), place.root);
  const label = place.depth && given.title ? given.title : place.label;
  const isNeeded = place.required || "default" in schema;
  const empty = isNullable ? null : emptyValue(schema, isNeeded);
  const required = isNeeded && empty === undefined;
  const placeholder = !required && placeholderFor(empty);
  const options = { ...place, label, hint: schema.description, required, placeholder };
  const isGroup = schema.properties && place.required && !isNullable && place.depth < DEEPEST;
  const { element, read } = isGroup ? objectField(schema, options) : singleField(schema, options);
  function readOrEmpty() {
    const value = read();
    if (value === undefined && required) throw new Error(`${label} needs a value.`);
    return value === undefined ? empty : value;
  }
  return { element, read: readOrEmpty };
}

function singleField(schema, options) {
  if (schema.enum || "const" in schema) return choiceField(schema.enum ?? [schema.const], schema, options);
  if (schema.type === "boolean") return choiceField([true, false], schema, options);
  if (schema.type === "string") return textField(schema, options);
  if (schema.type === "integer" || schema.type === "number") return numberField(schema, options);
  if (schema.anyOf?.map((each) => each.type).join() === "number,string") return decimalField(schema, options);
  const hint = [schema.description, schema.type === "array" ? "a JSON list" : "JSON"].filter(Boolean).join(" · ");
  const initial = schema.default ?? (options.required ? schema.default : undefined);
  const isSecret = JSON.stringify([schema, options.root.$defs]).includes('"writeOnly":true');
  return jsonField(options.label, hint, { ...options, initial, isSecret });
}

/** The schema without its choice of null, and whether it had that choice. */
function withoutNull(schema, root) {
  if (Array.isArray(schema.type)) {
    const types = schema.type.filter((type) => type !== "null");
    return [{ ...schema, type: types.length === 1 ? types[0] : types }, types.length < schema.type.length];
  }
  const keyword = schema.anyOf ? "anyOf" : "oneOf";
  const { [keyword]: choices = [], ...rest } = schema;
  const others = choices.filter((each) => each.type !== "null");
  if (others.length === choices.length) return [schema, false];
  return [others.length === 1 ? { ...resolved(others[0], root), ...rest } : { ...rest, [keyword]: others }, true];
}

/** What an empty control stands for, or undefined if its type has no empty value that could fit. */
function emptyValue(schema, isNeeded) {
  if (schema.enum || "const" in schema) return undefined;
  if (schema.type === "array" && !schema.minItems) return [];
  if (schema.type === "object" && !schema.properties && !schema.required && !schema.minProperties) return {};
  if (schema.type === "string" && isNeeded && !schema.minLength && schema.format !== "date") return "";
}

function placeholderFor(empty) {
  if (empty === undefined) return "Left out, so any default applies";
  return empty === null ? "No value" : textOf(empty);
}

function resolved(schema, root) {
  const name = schema.$ref?.match(/^#\/\$defs\/(.+)$/)?.[1];
  return { ...(name && root.$defs?.[name]), ...schema };
}

function choiceField(values, schema, { label, hint, required, placeholder }) {
  const isDefault = (value) => JSON.stringify(value) === JSON.stringify(schema.default);
  const say = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : textOf(value));
  if (values.length > MOST_RADIOS || !required) {
    const options = values.map((value, at) => h("option", { value: at, selected: isDefault(value) }, say(value)));
    const control = h("select", { required }, h("option", { value: "" }, placeholder), options);
    return { element: field(label, control, hint), read: () => values[control.value] };
  }
  const name = `choice-${++groups}`;
  const radios = values.map((value) => h("input", { type: "radio", name, required, checked: isDefault(value) }));
  const choices = radios.map((radio, at) => h("label.choice", radio, say(values[at])));
  return {
    element: h("fieldset", legend(label, hint), h("div.bar", choices)),
    read: () => values[radios.findIndex((radio) => radio.checked)],
  };
}

function textField(schema, { label, hint, required, placeholder, depth }) {
  const attributes = { required, placeholder, "data-secret": schema.writeOnly || schema.format === "password" };
  const control =
    schema.format === "date"
      ? h("input", { ...attributes, type: "date" })
      : h("textarea", { ...attributes, rows: depth ? 1 : 3 });
  control.value = initialText(schema);
  return { element: field(label, control, hint ?? schema.format), read: () => control.value || undefined };
}

function numberField(schema, { label, hint, required, placeholder }) {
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
  return { element: field(label, control, hint), read };
}

/** A number or a string, as pydantic describes a `Decimal`. What a float would change is sent as a string. */
function decimalField(schema, { label, hint, required, placeholder }) {
  const control = h("input", { required, placeholder, spellcheck: "false" });
  control.value = initialText(schema);
  function read() {
    const text = control.value.trim();
    return text && JSON.stringify(Number(text)) === text ? Number(text) : text || undefined;
  }
  return { element: field(label, control, hint), read };
}

function objectField(schema, { root, label, hint, depth }) {
  const members = Object.entries(schema.properties).map(([name, inner]) => {
    const required = schema.required?.includes(name) ?? false;
    return [name, build(Object(inner), { root, label: name, required, depth: depth + 1 })];
  });
  return {
    element: h(
      "fieldset.stack.tight",
      depth > 0 && legend(label, hint),
      members.map(([, each]) => each.element),
    ),
    read: () => Object.fromEntries(members.map(([name, each]) => [name, each.read()])),
  };
}

function freeField(label) {
  const control = h("textarea", { rows: 3 });
  const isJson = checkbox("Send as JSON, not as text");
  return {
    element: h("div.stack.tight", field(label, control), isJson.element),
    read: () => (isJson.read() ? parseField(control.value, label) : control.value),
  };
}

const legend = (label, hint) => h("legend", label, hint && h("small", hint));

const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

const initialText = (schema) => textOf(schema.default ?? "");

function parseField(text, label) {
  try {
    return parseTyped(text);
  } catch (error) {
    throw new Error(`${label}${error instanceof SyntaxError ? " is not JSON" : ""}: ${error.message}`);
  }
}
