// Schedules, oldest first, with their next time and last outcome.

import { get, post } from "../api.js";
import { ask, randomId } from "../dialogs.js";
import { h } from "../dom.js";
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
    const confirm = (verb, note, send) => ask({ verb, subject: path, note: `${name} of ${graph}: ${note}`, send });
    const change = (action) => () => post(`${path}/${action}`).then(hurry);
    const pause = () => confirm("Pause schedule", "it fires nothing until it is resumed.", change("pause"));
    const resume = () => confirm("Resume schedule", "the times of the pause do not fire.", change("resume"));
    function trigger() {
      const id = `manual-${randomId()}`; // safe to send again
      confirm("Submit run", "one more run is submitted, and waits its turn.", async () => {
        await post(`${path}/trigger`, { id });
        location.hash = address("run", { id });
      });
    }
    const toggle = paused ? button("Resume", resume, ".quiet") : button("Pause", pause, ".quiet");
    return h("span.bar.writes", toggle, button("Run now", trigger, ".quiet"));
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
