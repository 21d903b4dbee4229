// A JSON Schema as controls. A field is `{ element, read }`, and `read` gives undefined for one that is left out.
// What no control fits is typed as JSON. The server has the last word on whether a value fits.
//
// The run gets what the form shows. An empty field is null if its schema allows that, or else an empty text, list or
// object. A field with a default is never left out, because the run would get the default that the person removed.

import { h } from "../dom.js";
import { choiceField, decimalField, freeField, jsonField, numberField, textField, textOf } from "./controls.js";
import { fileField } from "./file.js";
import { group, listField, optionalField } from "./groups.js";

const DEEPEST = 6;
const LONGEST_LIST = 100;

export function fieldFor(schema, label) {
  return schema ? build(schema, { root: schema, label, required: true, depth: 0 }) : freeField(label);
}

/** `place.initial` is this field's part of an enclosing default. It replaces the field's own. */
function build(given, place) {
  const [own, isNullable] = withoutNull(resolved(given, place.root), place.root);
  const schema = place.initial === undefined ? own : { ...own, default: place.initial };
  const label = place.depth && !place.isItem && given.title ? given.title : place.label;
  const isNeeded = place.required || "default" in schema;
  const empty = isNullable && schema.default !== "" ? null : emptyValue(schema, isNeeded);
  const required = isNeeded && empty === undefined;
  const isMarked = !place.isItem && (required || (place.required && !isNullable));
  const placeholder = !required && placeholderFor(empty);
  const options = { ...place, label, hint: schema.description, required, isMarked, placeholder, isNullable };
  const { element, read } = controlFor(schema, options);
  function readOrEmpty() {
    const value = read();
    if (value === undefined && required) throw new Error(`${label} needs a value.`);
    return value === undefined ? empty : value;
  }
  return { element, read: readOrEmpty };
}

function controlFor(schema, options) {
  const { label, depth, isNullable, root } = options;
  if (schema["x-blob"]) return fileField(schema, options);
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);
  const isObject = schema.properties && depth < DEEPEST;
  const isList =
    schema.type === "array" && !schema.prefixItems && Object.keys(schema.items ?? {}).length && depth < DEEPEST;
  if (canShowDefault(schema, choices)) {
    if (choices) return choiceField(choices, schema, options);
    if (schema.type === "string") return textField(schema, options);
    if (schema.type === "integer" || schema.type === "number") return numberField(schema, options);
    if (schema.anyOf?.map((each) => each.type).join() === "number,string") return decimalField(schema, options);
    if (isObject || isList) {
      const make = () => (isObject ? members : items)(schema, options);
      const isOptional = isNullable || (!options.required && (isObject || schema.minItems > 0));
      return isOptional ? optionalField(make, schema.default != null, options) : group(make(), options);
    }
  }
  const hint = [schema.description, schema.type === "array" ? "a JSON list" : "JSON"].filter(Boolean).join(" · ");
  const isSecret = JSON.stringify([schema, root.$defs]).includes('"writeOnly":true');
  return jsonField(label, hint, { ...options, initial: schema.default ?? undefined, isSecret });
}

/** A default need not fit its schema. One that a control would change or cut is shown as JSON instead. */
function canShowDefault({ type, properties, default: value }, choices) {
  if (value == null) return true;
  if (choices) return choices.some((choice) => JSON.stringify(choice) === JSON.stringify(value));
  if (properties)
    return value.constructor === Object && Object.keys(value).every((key) => Object.hasOwn(properties, key));
  if (type === "array") return Array.isArray(value) && value.length <= LONGEST_LIST;
  if (type === "string") return typeof value === "string";
  return /^-?\d/.test(type ? JSON.stringify(value) : textOf(value));
}

function members(schema, { root, depth }) {
  const fields = Object.entries(schema.properties).map(([name, inner]) => {
    const required = schema.required?.includes(name) ?? false;
    const initial = Object.hasOwn(schema.default ?? {}, name) ? schema.default[name] : undefined;
    return [name, build(Object(inner), { root, label: titleOf(name), required, initial, depth: depth + 1 })];
  });
  return {
    element: h(
      "div.stack.tight",
      fields.map(([, each]) => each.element),
    ),
    read: () => Object.fromEntries(fields.map(([name, each]) => [name, each.read()])),
  };
}

function items(schema, { root, label, depth }) {
  const place = { root, required: true, isItem: true, depth: depth + 1 };
  const make = (initial) => build(schema.items, { ...place, label: `${label} item`, initial });
  return listField(make, schema.default ?? (schema.minItems ? [undefined] : []), label, schema.maxItems);
}

/** As pydantic makes a field's title, which it leaves out for a nested model. */
const titleOf = (name) => (/^[a-z][a-z\d_]*$/.test(name) ? name.replaceAll("_", " ").replace(/\b[a-z]/g, upper) : name);

const upper = (letter) => letter.toUpperCase();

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

/** Follows a `$ref` that points into the same schema. */
function resolved(schema, root) {
  const steps = schema.$ref?.startsWith?.("#") ? schema.$ref.split("/").slice(1) : null;
  const target = steps?.reduce((outer, step) => outer?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
  return { ...target, ...schema };
}
