// The waves of one level on a common axis of time, with a row for each visit and for each request.

import { fill, h, setText } from "../dom.js";
import { latest, time } from "../parts.js";
import { duration, requester } from "../words.js";

const KEY = {
  queued: "queued",
  running: "running",
  done: "ran",
  failed: "failed",
  backoff: "backoff",
  asking: "asked",
  waiting: "waited",
};

export function timeline() {
  let start, end;
  const list = h("ol");
  const rows = latest(list, 100, {
    key: (row) => row.lane ?? row.request,
    make: (row) => (row.lane ? makeRow(row) : requestRow(row.request)),
    update,
  });
  const key = Object.entries(KEY).map(([state, word]) => h("span.key", h("i.span", { "data-state": state }), word));
  const total = h("span.figure");
  const heading = h("div.lane.heading", h("span.muted", "Wave"), h("span"), total, figure("Queued"), figure("Ran"));
  const title = h("div.bar", h("h2", "Timeline"), h("div.bar.end", key));

  /** A request stands after the waves that had been opened when it came. */
  function show(level, now) {
    const asked = Map.groupBy(level.requests, ({ after }) => after);
    const requestsAfter = (waves) => (asked.get(waves) ?? []).map(({ event }) => ({ request: event }));
    const rowsOf = ({ number, lanes }) => lanes.map((lane, at) => ({ lane, number, isFirst: !at }));
    const all = [
      ...requestsAfter(0),
      ...level.waves.flatMap((wave, at) => [...rowsOf(wave), ...requestsAfter(at + 1)]),
    ];
    const own = all.filter(({ lane }) => lane && !lane.isInherited);
    start = own[0]?.lane.spans[0].from ?? now;
    end = own.reduce((last, { lane }) => Math.max(last, lane.spans.at(-1).to ?? now), start + 1);
    setText(total, own.length ? `${duration(end - start)} in all` : "No wave has started");
    rows.show(all);
  }

  function update(row, { lane }) {
    if (!lane) return;
    const [, , track, queued, ran] = row.children;
    if (lane.isInherited) return setText(track, lane.hasFailed ? "inherited, failed" : "inherited");
    fill(
      track,
      lane.spans.map((span) => bar(span, lane)),
    );
    setText(queued, duration(lane.spent("queued", end)));
    if (lane.isCached) return setText(ran, "cached");
    setText(ran, lane.spans.some((span) => span.state === "running") ? duration(lane.spent("running", end)) : "");
  }

  function bar({ state, from, to, hasFailed, call }, lane) {
    const ended = hasFailed ? "failed" : lane.state === "stopped" ? "stopped" : "done";
    const shown = state === "running" && to !== undefined ? ended : state;
    const title = call ? `${state} in ${call}` : `${state} for ${duration((to ?? end) - from)}`;
    const element = h("i.span", { "data-state": shown, title });
    element.style.left = `${(100 * (from - start)) / (end - start)}%`;
    element.style.width = `${(100 * ((to ?? end) - from)) / (end - start)}%`;
    return element;
  }

  return { element: h("section.card", { "aria-label": "Timeline" }, title, h("div", heading, rows.element)), show };
}

const DEEDS = { answer: "Answered", cancel: "Cancelled", retry: "Retried", signal: "Signalled", fork: "Forked" };

function requestRow(event) {
  const { action, signal, by, reason } = event;
  const deed = [
    DEEDS[action] ?? action,
    signal && [" ", h("code", signal)],
    by && ` by ${requester(event)}`,
    reason && `: ${reason}`,
  ];
  return h("li.request", h("p", deed, h("span.muted", " · ", time(event.time))));
}

const figure = (text) => h("span.figure", text);

function makeRow({ lane, number, isFirst }) {
  const name = h("span.mono", { title: lane.node }, lane.node);
  const cells = [h("span.muted", isFirst && `${number}`), name, h("span.track"), figure(), figure()];
  return h(isFirst ? "li.lane.first" : "li.lane", cells);
}
