// The first screen: what `doctor` dislikes, and how each graph's runs stand.

import { get, post } from "../api.js";
import { ask } from "../dialogs.js";
import { fill, h, setText, sync } from "../dom.js";
import { failureGroups } from "../failures.js";
import { poll, sparingGet } from "../live.js";
import { address, badge, button, runLink, time } from "../parts.js";
import { ALL_GRAPHS, may, signature } from "../session.js";
import { ago, count, counted, requester, STATUSES } from "../words.js";

/** Graphs are listed by the status that most needs attention. Paused ones come first, and those without runs last. */
const RANKS = { failed: 1, stalled: 1, running: 2, paused: 2, cancelled: 3, done: 3 };
const TONES = { problem: "failed", warning: "stalled" };
const WITHOUT_ARCHIVE = "The archive does not answer, so archived runs are not counted, and no failure groups are shown.";

export function overview(_, signal) {
  const [verdict, checks, graphs] = [h("div.end"), h("ul.stack.tight", { "aria-label": "Checks" }), h("div.stack")];
  const empty = h("p.empty", { hidden: true }, "No worker has published a graph yet.");
  const partial = h("p.warning", { hidden: true }, WITHOUT_ARCHIVE);
  const [cards, getFailures] = [new WeakMap(), sparingGet("v1/failures")];

  function make({ graph }) {
    const card = graphCard(graph, () => hurry());
    cards.set(card.element, card);
    return card.element;
  }

  async function showChecks() {
    if (!may("read", ALL_GRAPHS)) return;
    const disliked = (await get("v1/doctor")).items.filter((check) => check.verdict in TONES);
    fill(verdict, !disliked.length && badge("done", "The doctor finds nothing"));
    sync(checks, disliked, { make: check });
  }

  async function showGraphs() {
    const [all, pauses] = await Promise.all([get("v1/overview"), get("v1/paused")]);
    const failed = all.items.map(({ counts }) => counts.failed);
    partial.hidden = !all.items.some((each) => each.lacks_archived);
    const failures = partial.hidden ? await getFailures({}, failed) : { items: [] };
    const [groupsOf, pauseOf] = [failures, pauses].map(({ items }) => Map.groupBy(items, ({ graph }) => graph));
    const update = (element, each) =>
      cards.get(element).show(each, groupsOf.get(each.graph), pauseOf.get(each.graph)?.[0]);
    const rank = ({ graph, counts }) =>
      pauseOf.has(graph)
        ? 0
        : Math.min(4, ...STATUSES.filter((status) => counts[status]).map((status) => RANKS[status]));
    sync(
      graphs,
      all.items.toSorted((one, other) => rank(one) - rank(other)),
      { key: ({ graph }) => graph, make, update },
    );
    empty.hidden = all.items.length > 0;
  }

  const hurry = poll(3000, signal, () => Promise.all([showChecks(), showGraphs()]));
  return [h("div.bar", h("h1", "Overview"), verdict), checks, partial, graphs, empty];
}

function check({ verdict, text, remedy }) {
  return h("li.card.explanation", { "data-state": TONES[verdict] }, h("p", text), remedy && h("p.muted", remedy));
}

function graphCard(graph, onchange) {
  let pause;
  const [counts, facts, groups] = [h("div.bar"), h("div.stack.tight"), failureGroups({ graph })];
  const toggle = button(
    "",
    () => (pause ? askTo("Resume", "Its backlog goes on, in order.") : askTo("Pause", PAUSING)),
    ".end",
  );
  toggle.hidden = !may("operate", graph);
  const title = h("h2", h("a", { href: address("runs", { graph }) }, graph));
  const element = h(
    "section.card.graph",
    { "aria-label": graph },
    h("div.bar", title, counts, toggle),
    facts,
    groups.element,
  );

  function askTo(verb, note) {
    const signed = signature();
    const send = () =>
      post(`v1/graphs/${encodeURIComponent(graph)}/${verb.toLowerCase()}`, signed.read()).then(onchange);
    ask({ verb: `${verb} ${graph}`, subject: "", note, fields: [signed], send });
  }

  function countLink([status, runs]) {
    return h("a", { href: address("runs", { graph, status }) }, badge(status, `${count(runs)} ${status}`));
  }

  function show(overview, failures = [], paused = undefined) {
    pause = paused;
    setText(toggle, pause ? "Resume" : "Pause");
    const present = STATUSES.map((status) => [status, overview.counts[status]]).filter(([, runs]) => runs);
    sync(counts, present, { make: countLink });
    const { oldest_paused: waiting, oldest_running: running } = overview;
    const lines = [
      pause && pauseLine(pause),
      waiting && oldest("waiting", waiting),
      running && oldest("running", running),
    ];
    sync(facts, lines.filter(Boolean), { key: (line) => line.textContent, make: (line) => line });
    groups.show(failures);
  }
  return { element, show };
}

const PAUSING = "No more of its nodes start. Running ones finish, submits are still accepted, and deadlines run on.";

function pauseLine(pause) {
  const { since, reason, backlog, runs_with_deadline: deadlines } = pause;
  return h(
    "p.warning",
    ["Paused ", time(since, ago(since)), pause.by && ` by ${requester(pause)}`, reason && `: ${reason}`],
    h(
      "span.muted",
      ` · ${counted(backlog, "task")} held back`,
      deadlines > 0 && ` · ${counted(deadlines, "run")} with a deadline`,
    ),
  );
}

const oldest = (word, { id, created }) =>
  h("p.muted", `Oldest ${word}: `, runLink(id), ", started ", time(created, ago(created)));
