// A JSON Schema as controls. A field is `{ element, read }`, and `read` gives undefined for one that was left empty.
// What no control fits is typed as JSON. The server has the last word on whether a value fits.

import { h } from "./dom.js";
import { parse } from "./json.js";
import { field } from "./parts.js";

const DEEPEST = 4;
const MOST_RADIOS = 5;
let groups = 0;

export function fieldFor(schema, label) {
  return schema ? build(schema, { root: schema, label, required: true, depth: 0 }) : freeField(label);
}

export function jsonField(label, hint, { required = false, initial } = {}) {
  const control = h("textarea.mono", { rows: 2, required, spellcheck: "false" }, JSON.stringify(initial));
  const read = () => (control.value.trim() ? parseField(control.value, label) : undefined);
  return { element: field(label, control, hint), read };
}

export function checkbox(label) {
  const control = h("input", { type: "checkbox" });
  return { element: h("label.choice", control, label), read: () => control.checked };
}

function build(given, place) {
  const schema = resolved(given, place.root);
  const others = schema.anyOf?.filter((each) => each.type !== "null");
  if (others?.length === 1 && !resolved(others[0], place.root).properties) {
    const inner = build({ ...schema, anyOf: undefined, ...others[0] }, { ...place, required: false });
    return { element: inner.element, read: () => inner.read() ?? null };
  }
  const label = place.depth && given.title ? given.title : place.label;
  const options = { ...place, label, hint: schema.description };
  if (schema.enum || "const" in schema) return choiceField(schema.enum ?? [schema.const], schema, options);
  if (schema.type === "boolean") return choiceField([true, false], schema, options);
  if (schema.type === "string") return textField(schema, options);
  if (schema.type === "integer" || schema.type === "number") return numberField(schema, options);
  if (schema.properties && place.required && place.depth < DEEPEST) return objectField(schema, options);
  const hint = [schema.description, schema.type === "array" ? "a JSON list" : "JSON"].filter(Boolean).join(" · ");
  return jsonField(label, hint, { required: place.required, initial: schema.default });
}

function resolved(schema, root) {
  const name = schema.$ref?.match(/^#\/\$defs\/(.+)$/)?.[1];
  return { ...(name && root.$defs?.[name]), ...schema };
}

function choiceField(values, schema, { label, hint, required }) {
  const say = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : textOf(value));
  if (values.length > MOST_RADIOS || !required) {
    const options = values.map((value, at) =>
      h("option", { value: at, selected: value === schema.default }, say(value)),
    );
    const control = h("select", { required }, h("option", { value: "" }), options);
    return { element: field(label, control, hint), read: () => values[control.value] };
  }
  const name = `choice-${++groups}`;
  const radios = values.map((value) =>
    h("input", { type: "radio", name, required, checked: value === schema.default }),
  );
  const choices = radios.map((radio, at) => h("label.choice", radio, say(values[at])));
  return {
    element: h("fieldset", legend(label, hint), h("div.bar", choices)),
    read: () => values[radios.findIndex((radio) => radio.checked)],
  };
}

function textField(schema, { label, hint, required, depth }) {
  const control = schema.format === "date" ? h("input", { type: "date" }) : h("textarea", { rows: depth ? 1 : 3 });
  control.value = schema.default ?? "";
  control.required = required && schema.minLength > 0;
  const read = () => (control.value || required || schema.default ? control.value : undefined);
  return { element: field(label, control, hint ?? schema.format), read };
}

function numberField(schema, { label, hint, required }) {
  const step = schema.type === "integer" ? 1 : "any";
  const control = h("input", { type: "number", step, required, min: schema.minimum, max: schema.maximum });
  control.value = schema.default ?? "";
  const exact = (text) => (/^-?[1-9]\d*$/.test(text) ? parse(text) : Number(text));
  return { element: field(label, control, hint), read: () => (control.value ? exact(control.value) : undefined) };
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

function parseField(text, label) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${label} is not JSON: ${error.message}`);
  }
}
