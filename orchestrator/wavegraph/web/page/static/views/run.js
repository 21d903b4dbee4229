// One run. Its events move the graph, the timeline and the streams; the rest is asked for again and again.

import { get, queryString, request, runPath } from "../api.js";
import { fill, h } from "../dom.js";
import { drawing } from "../drawing.js";
import { follow, poll } from "../live.js";
import { address, badge, runLink, tags } from "../parts.js";
import { questionList } from "../questions/list.js";
import { actions } from "../run/actions.js";
import { children } from "../run/children.js";
import { failedItems } from "../run/items.js";
import { mark } from "../run/marks.js";
import * as panels from "../run/panels.js";
import { Progress } from "../run/progress.js";
import * as state from "../run/state.js";
import { timeline } from "../run/timeline.js";
import { moment } from "../words.js";

const FRAME = 150;
const MOST_QUESTIONS = 5; // the inbox has the others
const NEWS = new Set([
  "graph_start",
  "graph_end",
  "node_interrupt",
  "node_wait",
  "request",
  "signal",
  "superstep_end",
  "undo_progress",
]);

/** If the run is deleted and another gets its id, the view starts again from nothing. */
export function run({ id = "" }, signal) {
  const element = h("div.stack");
  function start() {
    const replaced = new AbortController();
    fill(
      element,
      oneRun(id, AbortSignal.any([signal, replaced.signal]), () => (replaced.abort(), start())),
    );
  }
  start();
  return element;
}

function oneRun(id, signal, onreplaced) {
  const path = runPath(id);
  const progress = new Progress();
  const merged = [];
  let [known, isStale, hasChildren] = [null, false, false];

  const graph = drawing(loadDrawing, paint);
  const acts = actions(id, () => hurry());
  const asked = questionList(MOST_QUESTIONS, () => hurry());
  const [explanation, waves, streams, errors] = [panels.explanation(), timeline(), panels.streams(), panels.errors()];
  const [ends, lineage, changes] = [state.inputAndResult(path), state.lineage(path), state.changes(path, acts)];
  const [started, failed] = [children(path, () => hurry()), failedItems(id)];
  const about = h("div.bar.about", { "aria-live": "polite" });
  const column = (...parts) =>
    h(
      "div.stack",
      parts.map((part) => part.element),
    );
  const columns = h("div.columns", column(waves, changes), column(failed, started, streams, errors));
  // The questions come first, because the explanation changes its height and would move them.
  const parts = [asked, explanation, lineage, graph, ends].map((part) => part.element);
  const body = h("div.stack.run", { hidden: true }, parts, columns);

  const connect = follow(id, signal, (event) => {
    progress.add(event);
    isStale = true;
    hasChildren ||= Boolean(event.child);
    if (NEWS.has(event.type)) hurry();
  });
  const hurry = poll(1500, signal, refresh);
  const frames = setInterval(() => !document.hidden && (isStale || known?.status === "running") && paint(), FRAME);
  signal.addEventListener("abort", () => clearInterval(frames));

  async function refresh() {
    const { summary, explanation: told } = await get("page/run", { run: id });
    if (known && summary.created !== known.created) return onreplaced();
    if (!known && told.version) await loadPast(); // before any event, since those come later in the run
    const before = known;
    known = { ...summary, version: before?.version };
    connect(summary);
    explanation.show(told);
    body.hidden = false;
    if (summary.status !== before?.status) fill(about, badge(summary.status), facts(summary), tags(summary));
    await Promise.all([
      loadWaves(told).finally(() => acts.show(summary, merged.length)),
      get(`${path}/questions`).then(({ items, total }) => asked.show(items, total)),
      (!graph.nodes.size || told.version !== known.version) && graph.open([]),
      ends.refresh(summary),
      failed.loadValues(),
      hasChildren && started.refresh(),
    ]);
    known.version = told.version;
  }

  async function loadPast() {
    const past = await get("page/inherited", { run: id }).catch((error) => {
      if (error.code === "damaged_record") return { waves: [], lineage: [] }; // the explanation must still be shown
      throw error;
    });
    past.waves.forEach((wave) => progress.inherit(wave));
    lineage.show(past.lineage);
  }

  async function loadWaves({ wave: opened }) {
    if (opened <= merged.length) return;
    const { items, cursor } = await get(`${path}/history`, { after: merged.length, limit: 50 });
    merged.push(...items.filter((each) => each.ended && each.number > merged.length));
    changes.show(merged);
    if (cursor) hurry();
  }

  function loadDrawing(inside) {
    return request(`page/drawing?${queryString({ run: id, inside })}`);
  }

  function paint() {
    isStale = false;
    mark(graph, progress);
    const [outermostMap] = progress.mapsAlong(graph.path); // whose items each have waves of their own
    waves.show(progress.level(graph.path.slice(0, outermostMap)), progress.now);
    streams.show([...progress.streams.values()]);
    errors.show(progress.errors);
    failed.show(progress.failedItems);
    if (failed.isLoading()) hurry();
  }

  return [h("div.bar", h("h1", id), about, acts.element), body];
}

function facts({ graph, created, parent }) {
  const link = h("a", { href: address("runs", { graph }) }, graph);
  return h("span.muted", link, ` · started ${moment(created)}`, parent && [" · child of ", runLink(parent)]);
}
