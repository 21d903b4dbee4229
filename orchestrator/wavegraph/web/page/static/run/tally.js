// What the items of a map have done in the graph that each of them runs.

const STATES = {
  node_start: "running",
  node_end: "done",
  node_interrupt: "asking",
  node_wait: "waiting",
};
const MOST_URGENT_FIRST = ["failed", "asking", "running", "backoff", "waiting", "stopped", "done", "undone"];
const ENDED = new Set(["done", "failed", "undone"]);

/** A router that failed runs again by itself, so this is the only sign that a retry has mended its node. */
export const isRouted = (event) => event.type === "route" && event.label !== null;

export class Tally {
  /** For each node, the latest state of each item that has come to it. */
  #nodes = new Map();

  add(event) {
    const state = event.type === "node_error" ? (event.retry_in == null ? "failed" : "backoff") : STATES[event.type];
    if (isRouted(event)) this.set(event.node, event.item_path, "done");
    if (state) this.set(event.node, event.item_path, state);
  }

  set(node, itemPath, state) {
    if (!this.#nodes.has(node)) this.#nodes.set(node, new Map());
    this.#nodes.get(node).set(itemPath.join(), state);
  }

  stop() {
    for (const items of this.#nodes.values()) {
      for (const [item, state] of items) if (!ENDED.has(state)) items.set(item, "stopped");
    }
  }

  /** The state that most needs attention, and how many items are in it. */
  of(node) {
    const states = [...(this.#nodes.get(node)?.values() ?? [])];
    const state = MOST_URGENT_FIRST.find((each) => states.includes(each));
    return { state, items: states.filter((each) => each === state).length };
  }
}
