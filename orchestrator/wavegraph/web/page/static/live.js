// Keeps a view up to date for as long as it is shown.

import { get, runPath } from "./api.js";
import { setText } from "./dom.js";
import { parse } from "./json.js";
import { isLive } from "./words.js";

const SHORTEST_PAUSE = 200;
const LONGEST_PAUSE = 20000;
const PAUSE_PER_MS = 4;
const REUSE_PER_MS = 50;
const LONGEST_REUSE = 60000;

export function showTrouble(text) {
  const banner = document.getElementById("trouble");
  banner.hidden = !text;
  setText(banner, text);
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Calls `refresh` now and every `ms`, never twice at once, and not in a hidden tab. One that takes long is called less
 * often, so that an open page adds little to the load of a busy server. Returns a way to hurry it.
 */
export function poll(ms, signal, refresh) {
  let hurry;
  document.addEventListener("visibilitychange", () => hurry(), { signal });
  (async () => {
    while (!signal.aborted) {
      const hurried = new Promise((resolve) => (hurry = resolve));
      const started = performance.now();
      const trouble = document.hidden
        ? ""
        : await refresh().then(
            () => "",
            (error) => error.message,
          );
      if (!signal.aborted) showTrouble(trouble);
      const pause = Math.max(ms, trouble ? 0 : Math.min((performance.now() - started) * PAUSE_PER_MS, LONGEST_PAUSE));
      await Promise.race([sleep(pause), Promise.all([hurried, sleep(SHORTEST_PAUSE)])]);
    }
  })();
  return () => hurry();
}

/**
 * A `get` for a route that may examine many runs. Its answer is used again, the longer the more time it took, for as
 * long as the query and `sign` stay the same. `sign` is something cheap to learn that usually changes with the answer.
 */
export function sparingGet(path) {
  let kept = {};
  return async (query, sign) => {
    const [key, started] = [JSON.stringify([query, sign]), performance.now()];
    if (key === kept.key && started < kept.until) return kept.answer;
    const answer = await get(path, query);
    kept = { key, answer, until: started + Math.min((performance.now() - started) * REUSE_PER_MS, LONGEST_REUSE) };
    return answer;
  };
}

/**
 * Gives `onevent` each event of a run once. Returns a function that connects, if the run's summary says that there
 * is more to read: a stream ends with its run, which a retry may revive. A hidden tab lets go, since browsers allow a
 * host only six connections.
 */
export function follow(id, signal, onevent) {
  let source = null;
  let seq = 0;
  function close() {
    source?.close();
    source = null;
  }
  signal.addEventListener("abort", close);
  document.addEventListener("visibilitychange", close, { signal });
  return (summary) => {
    if (source || signal.aborted || document.hidden || (!isLive(summary.status) && summary.seq <= seq)) return;
    source = new EventSource(`${runPath(id)}/events?after=${seq}`);
    source.onerror = close;
    source.onmessage = ({ data }) => {
      const event = parse(data);
      seq = event.seq;
      onevent(event);
    };
  };
}
