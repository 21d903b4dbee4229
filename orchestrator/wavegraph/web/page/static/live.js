// Keeps a view up to date for as long as it is shown.

import { runPath } from "./api.js";
import { setText } from "./dom.js";
import { parse } from "./json.js";
import { isLive } from "./words.js";

const SHORTEST_PAUSE = 200;

export function showTrouble(text) {
  const banner = document.getElementById("trouble");
  banner.hidden = !text;
  setText(banner, text);
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `refresh` now and every `ms`, never twice at once, and not in a hidden tab. Returns a way to hurry it. */
export function poll(ms, signal, refresh) {
  let hurry;
  document.addEventListener("visibilitychange", () => hurry(), { signal });
  (async () => {
    while (!signal.aborted) {
      const hurried = new Promise((resolve) => (hurry = resolve));
      const trouble = document.hidden
        ? ""
        : await refresh().then(
            () => "",
            (error) => error.message,
          );
      if (!signal.aborted) showTrouble(trouble);
      await Promise.race([sleep(ms), Promise.all([hurried, sleep(SHORTEST_PAUSE)])]);
    }
  })();
  return () => hurry();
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
