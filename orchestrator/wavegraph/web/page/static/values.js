// A JSON value to read and to copy. A large object is folded key by key.

import { blobLinks } from "./blobs.js";
import { h, setText } from "./dom.js";
import { pretty } from "./json.js";
import { block, button, folded } from "./parts.js";
import { counted } from "./words.js";

const MOST_LINES = 16;
const MOST_CHARACTERS = 1200;
const MOST_KEYS = 100;
const LONGEST_INLINE = 80;

/** `name` says what the value is, for those who cannot see where its button stands. `path` is its run's. */
export function valueView(value, name, path) {
  const text = pretty(value);
  const isSmall = text.length <= MOST_CHARACTERS && text.split("\n").length <= MOST_LINES;
  return h("div.value", copyButton(text, name), isSmall ? block(text) : outline(value, text), blobLinks(value, path));
}

function outline(value, text) {
  const members = value.constructor === Object ? Object.entries(value) : [];
  if (!members.length || members.length > MOST_KEYS) return folded(size(value), () => block(text));
  return h("ul.outline.mono", members.map(member));
}

function member([key, value]) {
  const line = JSON.stringify(value);
  if (line.length <= LONGEST_INLINE) return h("li", h("p", `${key}: ${line}`));
  return h(
    "li",
    folded([`${key}: `, h("span.muted", size(value))], () => block(pretty(value))),
  );
}

function size(value) {
  if (typeof value === "string") return counted(value.length, "character");
  return counted(Object.keys(value).length, Array.isArray(value) ? "item" : "key");
}

function copyButton(text, name) {
  const element = button("Copy", async () => setText(element, (await copy(text)) ? "Copied" : "Not copied"), ".quiet");
  element.ariaLabel = `Copy ${name}`;
  element.addEventListener("blur", () => setText(element, "Copy"));
  return element;
}

/** `navigator.clipboard` is missing from a page that is served over plain HTTP. */
async function copy(text) {
  if (navigator.clipboard)
    return navigator.clipboard.writeText(text).then(
      () => true,
      () => false,
    );
  function oncopy(event) {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }
  document.addEventListener("copy", oncopy, { once: true });
  return document.execCommand("copy");
}
