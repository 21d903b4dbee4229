// The controls that narrow a list. They change the address in place, since a new view would take the focus away.

import { get } from "./api.js";
import { h, sync } from "./dom.js";
import { address, button } from "./parts.js";
import { moment } from "./words.js";

const PAUSE_IN_TYPING = 250;

/** `query` is the view's own, and `onchange` is called after each change to it. */
export function filters(view, query, onchange) {
  const chips = h("div.bar.chips");
  const wordings = new Map();

  function set(name, value) {
    Object.assign(query, { [name]: value, cursor: null });
    history.replaceState(null, "", address(view, query));
    showChips();
    onchange();
  }

  function showChips() {
    const given = [...wordings.keys()].flatMap((name) => [query[name] || []].flat().map((value) => [name, value]));
    const texts = given.map(([name, value]) => [name, value, wordings.get(name)(value)]);
    sync(chips, texts, { make: chip });
  }

  function chip([name, value, text]) {
    const remove = () => set(name, Array.isArray(query[name]) ? query[name].filter((each) => each !== value) : null);
    return Object.assign(button(text, remove, ".chip"), { ariaLabel: `Remove the filter ${text}` });
  }

  /** Shows the filter as a chip that removes it, with the text that `wording` makes of its value. */
  function asChip(name, wording) {
    wordings.set(name, wording);
    showChips();
  }

  function choice(name, all, values) {
    const options = [...new Set([...values, query[name] || []].flat())].map((each) => option(name, each));
    const onchange = ({ target }) => set(name, target.value);
    return h("select", { "aria-label": `Filter by ${name}`, onchange }, new Option(all, ""), options);
  }

  const option = (name, value) => new Option(value, value, false, value === query[name]);

  /** A choice among values that the server has yet to send. */
  function fetchedChoice(name, all, promise) {
    const select = choice(name, all, []);
    const known = query[name];
    promise.then(
      (values) => select.append(...values.filter((each) => each !== known).map((each) => option(name, each))),
      () => {}, // the view's poll meets the same trouble, and tells of it
    );
    return select;
  }

  function graph() {
    const names = get("v1/graphs").then(({ items }) => items.map(({ name }) => name));
    return fetchedChoice("graph", "All graphs", names);
  }

  function search(label) {
    let timer;
    const input = h("input", { type: "search", value: query.search, placeholder: label, "aria-label": label });
    const apply = () => input.isConnected && set("search", input.value.trim());
    input.addEventListener("input", () => (clearTimeout(timer), (timer = setTimeout(apply, PAUSE_IN_TYPING))));
    return input;
  }

  /** A box whose text becomes a chip on Enter. */
  function entry(name, attributes, valueOf = (text) => text) {
    const input = h("input", { required: true, "aria-label": `Filter by ${name}`, ...attributes });
    function onsubmit(event) {
      event.preventDefault();
      set(name, valueOf(input.value.trim()));
      input.value = "";
    }
    return h("form", { onsubmit }, input);
  }

  /** A run has one value for each name, so a new value replaces the old. */
  function label() {
    asChip("label", (text) => text);
    const nameOf = (text) => text.split("=")[0];
    const others = (text) => query.label.filter((each) => nameOf(each) !== nameOf(text));
    const attributes = { placeholder: "label=value", pattern: "[^=]+=.*", title: "A name, = and a value. Then Enter." };
    return entry("label", attributes, (text) => [...others(text), text]);
  }

  /** The address may also say how long ago, as in `90m`. */
  function time(name, caption) {
    asChip(name, (text) => `${caption} ${/^\d+[smhd]$/.test(text) ? `${text} ago` : moment(text)}`);
    const onchange = ({ target }) => set(name, target.value && new Date(target.value).toISOString());
    return h("label.choice", caption, h("input", { type: "datetime-local", onchange }));
  }

  return { chips, asChip, choice, entry, fetchedChoice, graph, label, search, time };
}
