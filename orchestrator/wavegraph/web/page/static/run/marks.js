// Puts the nodes' states on the drawing, in colour and in words.

import { setText } from "../dom.js";
import { count, duration } from "../words.js";
import { edgeKey } from "./progress.js";

export function mark(drawing, progress) {
  const level = progress.level(drawing.path);
  const inMap = progress.mapsAlong(drawing.path).length > 0;
  const taken = inMap ? level.takenByItems : level.taken;
  for (const [edge, source, label] of drawing.edges) edge.classList.toggle("taken", taken.has(edgeKey(source, label)));
  const isInherited = drawing.path.length > 0 && progress.level([]).lanes.get(drawing.path[0])?.isInherited;
  for (const [name, node] of drawing.nodes) {
    const [state, text] = inMap ? ofItems(level.tally.of(name)) : ofVisit(level.lanes.get(name), node, progress);
    if (state) node.dataset.state = state;
    else delete node.dataset.state;
    setText(node.querySelector(".note"), state ? text : isInherited ? "before the fork" : "not run");
  }
}

function ofVisit(lane, node, progress) {
  if (lane?.isUndone || (lane?.isMapInUndoneRun && node.classList.contains("undoable"))) {
    return lane.state === "failed" ? ["failed", "failed, undone"] : ["stopped", "undone"];
  }
  const state = lane?.state === "running" && progress.isResting ? "paused" : lane?.state;
  return [state, state && note(lane, state, progress.now)];
}

function ofItems({ state, items }) {
  return [state === "undone" ? "stopped" : state, `${count(items)} ${state}`];
}

function note(lane, state, now) {
  if (lane.items) {
    const { done, total, failed, cached } = lane.items;
    const waiting = state === "waiting" && `${count(lane.waits.size)} waiting`;
    const hits = cached && `${count(cached)} cached`;
    return [`${count(done)} / ${count(total)}`, failed ? `${count(failed)} failed` : waiting || hits]
      .filter(Boolean)
      .join(", ");
  }
  if (lane.isCached && state === "done") return "done · cached";
  if (lane.isInherited) return state === "done" ? "inherited" : state;
  return state === "done" ? `done · ${duration(lane.spent("running", now))}` : state;
}
