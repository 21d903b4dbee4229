// What a run's events add up to. It knows nothing of the document.

import { place } from "../words.js";
import { isRouted, Tally } from "./tally.js";

/** The most milliseconds of the timeline that go to a stretch in which the run only waits. */
const LONGEST_WAIT = 1000;
const WAITING = new Set(["waiting", "asking"]);

const UNDO = ":undo"; // ends the name under which a node's undo runs

/** The run's own graph, or one subgraph. */
class Level {
  waves = [];
  /** Each request's event, and the number of `waves` that it came `after`. Only the run's own graph has any. */
  requests = [];
  /** Each node's latest visit. */
  lanes = new Map();
  /** `edgeKey` of the edges that have fired and the routes that were taken. */
  taken = new Set();
  /** The nodes that are known to be maps, and each node's latest visit number. */
  maps = new Set();
  visits = new Map();
  /** Inside a map, these stand in for `lanes` and `taken`. */
  tally = new Tally();
  takenByItems = new Set();
}

export const edgeKey = (source, label) => JSON.stringify([source, label]);

/** Tells a node from its copies in the other items of the maps around it. */
const instanceKey = (scope, node, itemPath) => JSON.stringify([scope, node, itemPath]);

function noteEdges(taken, { type, node, label }) {
  if (type === "route") taken.add(edgeKey(node, label ?? true));
  if (type === "node_end") taken.add(edgeKey(node, null));
}

/** An agent's text comes as `{type: "text", text}`. Other data gets a line of its own. */
function textOf(data, before = "\n") {
  if (typeof data === "string") return data;
  if (data?.type === "text" && typeof data.text === "string") return data.text;
  return `${before.endsWith("\n") ? "" : "\n"}${JSON.stringify(data)}\n`;
}

/** One visit of a node: its state, and the spans of time that it spent in each. */
class Lane {
  spans = [];
  /** The open waits on `ctx` of the node, or of anything inside it: each one's call, by id. */
  waits = new Map();

  constructor(node, at) {
    this.node = node;
    this.enter("queued", at);
  }

  enter(state, at) {
    this.leave(state, at);
    this.spans.push({ state, from: at });
  }

  leave(state, at) {
    const last = this.spans.at(-1);
    if (last && last.to === undefined) {
      last.to = Math.max(Math.min(at, last.due ?? at), last.from);
      if (last.to < at) this.spans.push({ state: "queued", from: last.to, to: at }); // its backoff was over
    }
    this.state = state;
  }

  get isOpen() {
    return this.spans.length > 0 && this.spans.at(-1).to === undefined;
  }

  spent(state, now) {
    return this.spans.reduce((sum, span) => sum + (span.state === state ? (span.to ?? now) - span.from : 0), 0);
  }
}

export class Progress {
  errors = [];
  streams = new Map();
  #levels = new Map();
  /** By `instanceKey`: the last errors of each map's failed items, and the number of each node's latest visit. */
  #failedItems = new Map();
  #visits = new Map();
  /** How often the run has been undone. Its visits are then counted again. */
  #undoings = 0;
  #halted = [];
  #latest = 0;
  #rested = 0;
  #restingSince = null;

  level(scope) {
    const key = JSON.stringify(scope);
    if (!this.#levels.has(key)) this.#levels.set(key, new Level());
    return this.#levels.get(key);
  }

  /** The places in `path` at which it enters a map. */
  mapsAlong(path) {
    return [...path.keys()].filter((at) => this.level(path.slice(0, at)).maps.has(path[at]));
  }

  /** The run's clock stands still while it is paused or ended, so that a night's wait does not flatten the rest. */
  get now() {
    if (this.isResting) return this.#latest;
    const passed = Math.max(Date.now() - this.#rested - this.#latest, 0);
    return this.#latest + (this.#onlyWaits ? Math.min(passed, LONGEST_WAIT) : passed);
  }

  get #onlyWaits() {
    const open =
      this.level([])
        .waves.at(-1)
        ?.lanes.filter((lane) => lane.isOpen) ?? [];
    return open.length > 0 && open.every((lane) => WAITING.has(lane.state));
  }

  get isResting() {
    return this.#restingSince !== null;
  }

  /** The items that have failed for good in the latest turn of each map. */
  get failedItems() {
    return [...this.#failedItems.values()].flat();
  }

  /** A fork has its source's waves, but none of their events. Call this before `add`. */
  inherit({ number, nodes, failed, edges }) {
    const level = this.level([]);
    const lanes = nodes.map((node) => {
      const hasFailed = failed.includes(node);
      return Object.assign(new Lane(node, 0), {
        state: hasFailed ? "failed" : "done",
        spans: [],
        hasFailed,
        isInherited: true,
      });
    });
    level.waves.push({ number, lanes });
    for (const lane of lanes) level.lanes.set(lane.node, lane);
    for (const edge of [["START", null], ...edges]) level.taken.add(edgeKey(...edge));
  }

  add(event) {
    const time = Date.parse(event.time);
    if (event.type === "request") this.level([]).requests.push({ event, after: this.level([]).waves.length });
    if (["graph_migrate", "request", "signal"].includes(event.type)) return; // a paused run stays paused
    if (this.isResting) this.#rested += time - this.#restingSince;
    else if (this.#onlyWaits) this.#rested += Math.max(time - this.#rested - this.#latest - LONGEST_WAIT, 0);
    this.#restingSince = event.type === "graph_end" ? time : null;
    this.#latest = Math.max(time - this.#rested, this.#latest);

    if (event.type === "node_error") this.errors.push(event);
    if (event.type === "signal_set_aside") {
      this.errors.push({ ...event, error: `The signal "${event.name}" was set aside: ${event.problem}` });
    }
    if (event.type === "node_start")
      this.#visits.set(instanceKey(event.scope, event.node, event.item_path), event.visit);
    if (event.type === "node_stream" || event.void_from) this.#stream(event);
    if (event.type === "graph_end" && event.status !== "paused") this.#halted = this.#stop(this.#levels.keys());
    if (event.type === "graph_start") for (const lane of this.#halted.splice(0)) lane.enter("queued", this.#latest);
    if (event.type === "superstep_start") this.#openWave(event);
    if (event.type === "map_progress") this.level(event.scope).maps.add(event.node);
    if (event.type === "undo_progress") this.#stop(this.#levels.keys());
    if (event.type === "undo_progress" && event.status === "undone") this.#markUndone();
    if (event.node === undefined) return;
    this.#followItems(event);
    if (event.type === "node_start" && event.item == null) this.#openHandler(event);
    if (event.item == null) this.#move(event);
    else this.#count(event); // a map is one node, whatever its items do
    this.#followWaits(event);
  }

  #followItems(event) {
    const { type, scope, node, item_path: path } = event;
    if (type === "map_progress" && !event.failed) this.#failedItems.delete(instanceKey(scope, node, path));
    if (type !== "node_error" || event.retry_in != null) return;
    if (!this.level(scope).maps.has(node) || path.length <= this.mapsAlong(scope).length) return;
    const key = instanceKey(scope, node, path.slice(0, -1));
    if (!this.#failedItems.has(key)) this.#failedItems.set(key, []);
    this.#failedItems.get(key).push(event);
  }

  /** A node waits while it has an open wait, a map while an item has, and a subgraph while all that runs in it does. */
  #followWaits({ type, scope, node, item, wait, call, outcome }) {
    const path = [...scope, node];
    const outermostMap = this.mapsAlong(path)[0] ?? scope.length; // below which there are no lanes
    for (let depth = outermostMap; depth >= 0; depth--) {
      const lane = this.level(path.slice(0, depth)).lanes.get(path[depth]);
      if (type === "node_wait") lane?.waits.set(wait, call);
      if (type === "node_wait_end") lane?.waits.delete(wait);
      if (!lane?.isOpen || outcome === "withdrawn") continue;
      const inner = this.#levels.get(JSON.stringify(path.slice(0, depth + 1)))?.waves.at(-1)?.lanes ?? [];
      const isWaiting = lane.waits.size > 0 && inner.every((each) => !each.isOpen || WAITING.has(each.state));
      if (isWaiting && lane.state === "running") {
        lane.enter("waiting", this.#latest);
        [lane.spans.at(-1).call] = lane.waits.values();
      } else if (!isWaiting && lane.state === "waiting") {
        lane.enter(depth === scope.length && item == null ? "queued" : "running", this.#latest);
      }
    }
  }

  /** The undos of a map's items have no events, so the map counts as undone once the whole run is. */
  #markUndone() {
    this.#undoings += 1;
    for (const { lanes } of this.#levels.values()) {
      for (const lane of lanes.values()) lane.isMapInUndoneRun = Boolean(lane.items);
    }
  }

  #count(event) {
    const level = this.level(event.scope);
    level.tally.add(event);
    if (event.type === "node_end" && event.node.endsWith(UNDO)) {
      level.tally.set(event.node.slice(0, -UNDO.length), event.item_path, "undone");
    }
    level.takenByItems.add(edgeKey("START", null));
    noteEdges(level.takenByItems, event);
  }

  /** A retry is the same visit, and its finished items stand. */
  #visit(level, { scope, node, visit }) {
    if (level.visits.has(node) && level.visits.get(node) !== visit) {
      for (const key of this.#inside([...scope, node])) {
        Object.assign(this.#levels.get(key), { tally: new Tally(), takenByItems: new Set() });
      }
    }
    level.visits.set(node, visit);
  }

  #openWave({ scope, wave, nodes }) {
    const level = this.level(scope);
    const lanes = nodes.map((node) => new Lane(node, this.#latest));
    if (wave === 1) level.lanes.clear(); // a subgraph starts afresh at each visit
    if (wave === 1) level.taken = new Set([edgeKey("START", null)]);
    level.waves.push({ number: wave, lanes });
    for (const lane of lanes) level.lanes.set(lane.node, lane);
  }

  /** An undo and `on_end` are in no wave, so each gets a row of its own. */
  #openHandler({ scope, node }) {
    const number = node === "_on_end" ? "end" : node.endsWith(UNDO) && "undo";
    const level = this.level(scope);
    if (!number || level.lanes.get(node)?.isOpen) return;
    if (number === "end") this.#stop(this.#levels.keys());
    const lane = new Lane(node, this.#latest);
    level.waves.push({ number, lanes: [lane] });
    level.lanes.set(node, lane);
  }

  #move(event) {
    const [level, at] = [this.level(event.scope), this.#latest];
    const lane = level.lanes.get(event.node) ?? new Lane(event.node, at);
    const undone = event.node.endsWith(UNDO) && level.lanes.get(event.node.slice(0, -UNDO.length));
    noteEdges(level.taken, event);
    if (isRouted(event) && lane.state === "failed") lane.state = "done";
    switch (event.type) {
      case "node_start":
        this.#visit(level, event);
        return lane.enter("running", at);
      case "node_interrupt":
        return lane.enter("asking", at);
      case "map_progress":
        return (lane.items = event);
      case "node_end":
        if (undone) undone.isUndone = true;
        lane.isCached = event.cached;
        return lane.leave("done", at);
      case "node_error":
        this.#stop(this.#inside([...event.scope, event.node]));
        if (!event.in_router && lane.spans.at(-1)?.state === "running") lane.spans.at(-1).hasFailed = true;
        if (event.retry_in == null) return lane.leave("failed", at);
        lane.enter("backoff", at);
        lane.spans.at(-1).due = at + event.retry_in * 1000;
    }
  }

  #inside(scope) {
    const start = JSON.stringify(scope).slice(0, -1);
    return [...this.#levels.keys()].filter((key) => key.startsWith(start));
  }

  /** Returns the lanes that were open. */
  #stop(keys) {
    const levels = [...keys].map((key) => this.#levels.get(key));
    for (const level of levels) level.tally.stop();
    const lanes = levels.flatMap((level) => [...level.lanes.values()]).filter((lane) => lane.isOpen);
    for (const lane of lanes) lane.leave("stopped", this.#latest);
    return lanes;
  }

  #stream(event) {
    const { scope, node, item_path: path, visit } = event;
    // A subgraph counts its nodes' visits from 1 on each of its own visits, so those tell its laps apart.
    const laps = scope.map((outer, depth) => {
      const around = scope.slice(0, depth);
      return this.#visits.get(instanceKey(around, outer, path.slice(0, this.mapsAlong(around).length)));
    });
    const key = JSON.stringify([scope, node, path, visit, laps, this.#undoings]);
    const repeats = laps.map((lap, depth) => (lap > 1 ? `, lap ${lap} of ${scope[depth]}` : ""));
    const name = place(event) + (visit > 1 ? `, visit ${visit}` : "") + repeats.join("");
    if (!this.streams.has(key)) this.streams.set(key, { key, name, pieces: [] });
    const { pieces } = this.streams.get(key);
    if (event.void_from) {
      while (pieces.at(-1)?.seq >= event.void_from) pieces.pop();
    } else {
      pieces.push({ seq: event.seq, text: textOf(event.data, pieces.at(-1)?.text) });
    }
  }
}
