// Numbers, times and names as people read them.

export const count = (number) => number.toLocaleString("en");

export function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 1) return `${Math.floor(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.floor(seconds / 86400)} days`;
}

export function ago(time) {
  const ms = Date.now() - Date.parse(time);
  return ms < 60000 ? "just now" : `${duration(ms)} ago`;
}

export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** `research/search`, or `square[3]`. */
export const place = ({ scope, node, item }) => [...scope, node].join("/") + (item == null ? "" : `[${item}]`);
