// Bulk actions on the runs that a filter finds: a dialog that confirms one with its count, and their progress.

import { get, post, queryString } from "./api.js";
import { ask, randomId } from "./dialogs.js";
import { fill, h, setText, sync } from "./dom.js";
import { checkbox, lineField } from "./fields/controls.js";
import { badge, button, time } from "./parts.js";
import { may, signature } from "./session.js";
import { ago, count, counted, requester } from "./words.js";

const SAMPLE = 5;
const SHOWN_AFTER_END = 15 * 60000;
const MOST_ENDED = 3;

/** For each verb: what it applies to, and its one option, with that option's value when its box is ticked. */
const KINDS = {
  Retry: {
    note: "Failed and stalled runs are retried. Cancelled ones are only if the filter names that status.",
    option: ["fresh", true, "With new idempotency keys and empty journals"],
  },
  Cancel: {
    note: "Running and paused runs are stopped, and their nodes that have an undo are undone.",
    option: ["undo", false, "Undo nothing"],
  },
  Delete: {
    note: "Runs that have ended are removed for good, with their history.",
    option: ["force", true, "Also running and paused runs, with nothing undone"],
  },
};

export function bulkButtons(query, onchange) {
  const buttons = Object.keys(KINDS).map((verb) => button(`${verb} all…`, () => confirm(verb, query, onchange)));
  return h("div.bar.end", { hidden: !may("operate") }, buttons);
}

function confirm(verb, query, onchange) {
  const filter = queryString({ ...query, cursor: null });
  const {
    note,
    option: [name, whenTicked, label],
  } = KINDS[verb];
  const [option, rate, signed] = [
    checkbox(label, { isKept: false }),
    lineField("Rate", { hint: "runs a second, or like 500/m" }),
    signature(),
  ];
  const all =
    !filter && checkbox("There is no filter, and I mean the runs of every graph", { isKept: false, required: true });
  const [scope, matches] = [h("p"), h("p", { role: "status" })];
  /** The number that the person has been shown, or null while there is none. */
  let [shown, previews] = [null, 0];
  const id = randomId().slice(0, 12);
  let wasSent = false;

  function request(more) {
    const body = { [name]: option.read() === whenTicked, everything: !filter, ...more };
    return post(`v1/${verb.toLowerCase()}-all?${filter}`, body);
  }

  function show({ total, sample, filters }) {
    shown = total;
    const ids = sample.slice(0, SAMPLE).map(({ id }) => id);
    fill(
      matches,
      `This applies to ${counted(total, "run")}${total ? ": " : "."}`,
      h("code", ids.join(", ")),
      total > SAMPLE && ", …",
    );
    setText(scope, `Filter: ${filterText(filters) || "none"}`);
    setText(form.button, `${verb} ${counted(total, "run")}`);
  }

  async function preview() {
    const mine = ++previews;
    shown = null;
    fill(matches, "Counting…");
    setText(form.button, `${verb} all`);
    const found = await request({ dry_run: true }).catch((error) => error);
    if (mine === previews) found instanceof Error ? fill(matches, found.message) : show(found);
  }

  /** The dialog may have been open for long, so the runs are counted again, unless only the reply was lost. */
  async function send() {
    if (wasSent && (await get(`v1/bulk-actions/${id}`).catch(() => null))) return onchange();
    const [confirmed, now] = [shown, await request({ dry_run: true })];
    show(now);
    if (!now.total) throw new Error("No run matches, so nothing was done.");
    if (confirmed === null || now.total > confirmed)
      throw new Error("Nothing was done yet. Check the new count, and confirm again.");
    wasSent = true;
    await request({ id, rate: Number(rate.read()) || rate.read(), ...signed.read() });
    onchange();
  }

  const fields = [option, rate, signed, all].filter(Boolean);
  const form = ask({ verb: `${verb} all`, subject: filter, note: [h("p", note), scope, matches], fields, send });
  option.element.addEventListener("change", preview);
  preview();
}

/** Those that are running, and the last few that have just ended. */
export function bulkProgress(onchange) {
  const list = h("ul.stack.tight");
  const element = h("section.card", { "aria-label": "Bulk actions", hidden: true }, h("h2", "Bulk actions"), list);

  function stop({ id }) {
    const signed = signature();
    const send = () => post(`v1/bulk-actions/${encodeURIComponent(id)}/stop`, signed.read()).then(onchange);
    ask({
      verb: "Stop the action",
      subject: id,
      note: "The runs that it has not reached are left alone.",
      fields: [signed],
      send,
    });
  }

  function make(action) {
    const bar = h("progress", { max: action.total || 1, "aria-label": "Progress" });
    const line = h(
      "div.bar",
      h("span"),
      bar,
      h("span"),
      button("Stop", () => stop(action), ".quiet.end"),
    );
    return h("li", line, h("p.muted"), h("p.problem"));
  }

  function update(item, action) {
    const { status, total, acted, refused, problems, created, reason } = action;
    const [[state, bar, numbers, stopper], [, about, trouble]] = [item.firstChild.children, item.children];
    fill(state, badge(status, `${action.action.replace("_", " ")}: ${status}`));
    bar.value = acted + refused;
    setText(numbers, `${count(acted)} of ${counted(total, "run")}${refused ? `, ${count(refused)} refused` : ""}`);
    stopper.hidden = status !== "running" || !may("operate");
    const facts = [
      action.by && ` by ${requester(action)}`,
      reason && `: ${reason}`,
      ` · ${filterText(action.filters)}`,
    ];
    fill(about, "Started ", time(created, ago(created)), facts);
    setText(trouble, problems.join("\n"));
  }

  /** Returns how far each has got. */
  async function refresh() {
    const { items } = await get("v1/bulk-actions");
    const ended = items.filter(({ ended }) => Date.now() - Date.parse(ended) < SHOWN_AFTER_END).slice(0, MOST_ENDED);
    const shown = items.filter((each) => each.status === "running" || ended.includes(each));
    sync(list, shown, { key: ({ id }) => id, make, update });
    element.hidden = !shown.length;
    return shown.map(({ acted }) => acted);
  }
  return { element, refresh };
}

function filterText(filters) {
  const text = (value) =>
    (value?.constructor === Object ? Object.entries(value).map((pair) => pair.join("=")) : [value].flat()).join(", ");
  return Object.entries(filters)
    .map(([name, value]) => `${name} ${text(value)}`)
    .join("; ");
}
