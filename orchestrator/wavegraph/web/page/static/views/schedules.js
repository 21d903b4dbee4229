// Schedules, oldest first, with their next time and last outcome.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { form } from "../forms.js";
import { poll } from "../live.js";
import { address, badge, button, pager, table } from "../parts.js";
import { count, duration, moment } from "../words.js";

const HEADINGS = ["Schedule", "Graph", "When", "State", "Next, by your clock", "Last outcome", "Times", "Actions"];
const LATE_SECONDS = 5;

export function schedules({ cursor }, signal) {
  const list = table("Schedules", HEADINGS, "No graph has a schedule.");
  const pages = pager("schedules", { cursor }, ["First", "More"]);
  const hurry = poll(2000, signal, async () => {
    const page = await get("v1/schedules", { cursor });
    list.show(page.items.map(row));
    pages.show(page.cursor);
  });

  function row(schedule) {
    const { name, graph, cron, every, tz, next_times: next } = schedule;
    const when = cron ? h("span", h("code", cron), ` ${tz}`) : `every ${count(every)} s`;
    const time = next[0] && h("time", { datetime: next[0], title: next.map(moment).join("\n") }, moment(next[0]));
    const cells = [name, graph, when, state(schedule), time, outcome(schedule), times(schedule), actions(schedule)];
    return { key: JSON.stringify([graph, name]), cells };
  }

  function actions({ name, graph, paused }) {
    const path = `v1/schedules/${encodeURIComponent(graph)}/${encodeURIComponent(name)}`;
    const pause = () => ask(`Pause ${name}`, "It fires nothing until it is resumed.", () => post(`${path}/pause`));
    const resume = () => ask(`Resume ${name}`, "The times of the pause do not fire.", () => post(`${path}/resume`));
    function trigger() {
      const id = `manual-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(16)}`; // safe to send again
      ask(`Run ${name} now`, "One more run is submitted, and waits its turn.", async () => {
        await post(`${path}/trigger`, { id });
        location.hash = address("run", { id });
      });
    }
    const toggle = paused ? button("Resume", resume, ".quiet") : button("Pause", pause, ".quiet");
    return h("span.bar.writes", toggle, button("Run now", trigger, ".quiet"));
  }

  function ask(title, note, act) {
    const send = () => act().then(() => (dialog.close(), hurry()));
    const body = form([], "Confirm", send, button("Close", () => dialog.close()));
    const attributes = { "aria-label": title, onclose: () => dialog.remove() };
    const dialog = h("dialog.card", attributes, h("h2", title), h("p.muted", note), body.element);
    document.querySelector("main").append(dialog);
    dialog.showModal();
  }

  return [h("h1", "Schedules"), list.element, pages.element];
}

function state({ paused, blocked, late }) {
  if (paused) return badge("paused");
  if (blocked) return badge("stalled", blocked);
  return late > LATE_SECONDS ? badge("stalled", `${duration(late * 1000)} late`) : badge("done", "active");
}

function outcome({ last_outcome: last }) {
  if (!last) return "";
  const link = h("a", { href: address("run", { id: last.run_id }) }, moment(last.ended));
  return h("span.bar", badge(last.status), link);
}

function times({ fired, skipped, missed, waiting }) {
  const counts = Object.entries({ fired, skipped, missed, waiting }).filter(([, number]) => number);
  return h("span.muted", counts.map(([what, number]) => `${count(number)} ${what}`).join(", "));
}
