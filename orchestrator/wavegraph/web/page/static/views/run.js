// One run. Its events move the graph, the timeline and the streams; the rest is asked for again and again.

import { get, request, runPath } from "../api.js";
import { fill, h } from "../dom.js";
import { drawing } from "../drawing.js";
import { follow, poll } from "../live.js";
import { address, badge, runLink } from "../parts.js";
import { questionList } from "../questions/list.js";
import { actions } from "../run/actions.js";
import { children } from "../run/children.js";
import { mark } from "../run/marks.js";
import * as panels from "../run/panels.js";
import { Progress } from "../run/progress.js";
import { timeline } from "../run/timeline.js";
import { moment } from "../words.js";

const FRAME = 150;
const MOST_QUESTIONS = 5; // the inbox has the others
const NEWS = new Set([
  "graph_start", "graph_end", "node_interrupt", "node_wait", "signal", "superstep_end", "undo_progress",
]);

export function run({ id = "" }, signal) {
  const path = runPath(id);
  const progress = new Progress();
  const merged = [];
  let [known, summary, isStale, hasChildren] = [{}, null, false, false];

  const graph = drawing(loadDrawing, paint);
  const acts = actions(id, () => hurry());
  const asked = questionList(MOST_QUESTIONS, () => hurry());
  const [explanation, waves, streams, errors] = [panels.explanation(), timeline(), panels.streams(), panels.errors()];
  const changes = panels.changes(acts.fork);
  const started = children(path, () => hurry());
  const about = h("div.bar.about", { "aria-live": "polite" });
  const left = h("div.stack", waves.element, changes.element);
  const columns = h("div.columns", left, h("div.stack", started.element, streams.element, errors.element));
  // The questions come first, because the explanation changes its height and would move them.
  const body = h("div.stack.run", { hidden: true }, asked.element, explanation.element, graph.element, columns);

  const connect = follow(id, signal, (event) => {
    progress.add(event);
    isStale = true;
    hasChildren ||= Boolean(event.child);
    if (NEWS.has(event.type)) hurry();
  });
  const hurry = poll(1500, signal, refresh);
  const frames = setInterval(() => !document.hidden && (isStale || known.status === "running") && paint(), FRAME);
  signal.addEventListener("abort", () => clearInterval(frames));

  async function refresh() {
    const told = await get(`${path}/explain`);
    connect();
    explanation.show(told);
    body.hidden = false;
    summary ??= await get(path);
    if (told.wave > merged.length) await loadWaves();
    acts.show(told.status, merged.length);
    if (told.status !== known.status) {
      const link = h("a", { href: address("runs", { graph: told.graph }) }, told.graph);
      const parent = summary.parent && [" · child of ", runLink(summary.parent)];
      fill(about, badge(told.status), h("span.muted", link, ` · started ${moment(summary.created)}`, parent));
    }
    if (!graph.nodes.size || told.version !== known.version) await graph.open([]);
    known = told;
    const { items, total } = await get(`${path}/questions`);
    await asked.show(items, total);
    if (hasChildren) await started.refresh();
  }

  async function loadWaves() {
    const { items, cursor } = await get(`${path}/history`, { after: merged.length, limit: 50 });
    for (const wave of items.filter((each) => each.ended)) {
      merged.push(wave);
      progress.inherit(wave);
    }
    changes.show(merged);
    isStale = true;
    if (cursor) hurry();
  }

  function loadDrawing(inside) {
    return request(`page/drawing?${new URLSearchParams([["run", id], ...inside.map((name) => ["inside", name])])}`);
  }

  function paint() {
    isStale = false;
    mark(graph, progress);
    const [outermostMap] = progress.mapsAlong(graph.path); // whose items each have waves of their own
    waves.show(progress.level(graph.path.slice(0, outermostMap)), progress.now);
    streams.show([...progress.streams.values()]);
    errors.show(progress.errors);
  }

  return [h("div.bar", h("h1", id), about, acts.element), body];
}
