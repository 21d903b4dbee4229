// What several views are made of.

import { queryString } from "./api.js";
import { h, setText, sync } from "./dom.js";
import { count, moment } from "./words.js";

const LONGEST_TEXT = 20000;

export const badge = (state, text = state) => h("span.badge", { "data-state": state }, text);

export const card = (title, ...children) => h("section.card", { "aria-label": title }, h("h2", title), children);

export const button = (text, onclick, kind = "") => h(`button${kind}`, { type: "button", onclick }, text);

export function caption(label, hint, isRequired) {
  const mark = isRequired && h("abbr.required", { title: "Required", "aria-hidden": "true" }, "*");
  return h("span.caption", label, mark, hint && h("small", hint));
}

export const address = (view, query = {}) => `#/${view}?${queryString(query)}`.replace(/\?$/, "");

export const time = (when, text = moment(when)) => h("time", { datetime: when, title: when }, text);

export const runLink = (id) => h("a.mono", { href: address("run", { id }) }, id);

/** A run's series and labels, each a link to the runs that share it. */
export function tags({ series, labels }) {
  const tag = (text, query) => h("a.tag", { href: address("runs", query), title: text }, text);
  const pairs = Object.entries(labels).map((pair) => pair.join("="));
  const all = [series && tag(`series ${series}`, { series }), ...pairs.map((label) => tag(label, { label }))].filter(
    Boolean,
  );
  return all.length ? h("span.tags", all) : null;
}

/** Long text is cut, until the reader asks for the rest. */
export function block(text) {
  const pre = h("pre", { tabindex: 0 }, text.slice(0, LONGEST_TEXT));
  if (text.length <= LONGEST_TEXT) return pre;
  const more = button(`Show all ${count(text.length)} characters`, () => (setText(pre, text), more.remove()), ".quiet");
  return h("div.stack.tight", pre, more);
}

/** `content` is called when it is first opened. */
export function folded(summary, content) {
  const details = h("details", h("summary", summary));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return details;
}

/** `show` takes rows of `{ key, cells }`. Only a cell whose text has changed is replaced. */
export function table(label, headings, nothing) {
  const body = h("tbody");
  const empty = h("p.empty", { hidden: true }, nothing);
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  function update(row, { cells }) {
    const made = cells.map((cell, at) => h("td", { "data-heading": headings[at] }, cell));
    sync(row, [...made.keys()], { key: (at) => `${at} ${made[at].textContent}`, make: (at) => made[at] });
  }
  return {
    element: h("div.card.flush", h("table", { "aria-label": label }, head, body), empty),
    show(rows) {
      empty.hidden = rows.length > 0;
      sync(body, rows, { key: (row) => row.key, make: () => h("tr"), update });
    },
  };
}

/** The last `step` items of a list that may be long, and a button for `step` more. */
export function latest(list, step, how) {
  let most = step;
  let items = [];
  const more = button("", () => ((most += step), show(items)), ".quiet");
  function show(given) {
    items = given;
    more.hidden = items.length <= most;
    setText(more, `Show earlier (${count(items.length - most)} more)`);
    sync(list, items.slice(-most), how);
  }
  show([]);
  return { element: h("div.stack.tight", more, list), show };
}

/** A card for the `latest` of a list, which is hidden while that is empty. */
export function listCard(title, list, step, how) {
  const items = latest(list, step, how);
  const element = card(title, items.element);
  element.hidden = true;
  function show(all) {
    element.hidden = !all.length;
    items.show(all);
  }
  return { element, show };
}

/** Links to the first page and the next. `query` is what else the address holds. */
export function pager(view, query, [first, next]) {
  const onward = h("a.end", { hidden: true }, next);
  const back = h("a", { hidden: true }, first);
  return {
    element: h("nav.bar", { "aria-label": "Pages" }, back, onward),
    show(cursor) {
      back.hidden = !query.cursor;
      back.href = address(view, { ...query, cursor: null });
      onward.hidden = !cursor;
      onward.href = address(view, { ...query, cursor });
    },
  };
}
