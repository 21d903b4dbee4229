// Puts the nodes' states on the drawing, in colour and in words.

import { setText } from "../dom.js";
import { count, duration } from "../words.js";
import { edgeKey } from "./progress.js";

export function mark(drawing, progress) {
  const level = progress.level(drawing.path);
  for (const [edge, source, label] of drawing.edges) {
    edge.classList.toggle("taken", level.taken.has(edgeKey(source, label)));
  }
  for (const [name, node] of drawing.nodes) {
    const lane = level.lanes.get(name);
    const state = lane?.state === "running" && progress.isResting ? "paused" : lane?.state;
    if (state) node.dataset.state = state;
    else delete node.dataset.state;
    setText(node.querySelector(".note"), state ? note(lane, state, progress.now) : "not run");
  }
}

function note(lane, state, now) {
  if (lane.items) {
    const { done, total, failed } = lane.items;
    return failed ? `${count(failed)} of ${count(total)} failed` : `${count(done)} / ${count(total)}`;
  }
  return state === "done" && lane.spans.length ? `done · ${duration(lane.spent("running", now))}` : state;
}
