// Numbers, times and names as people read them.

export const count = (number) => number.toLocaleString("en");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const STATUSES = ["running", "paused", "failed", "stalled", "cancelled", "done"];

/** Who made a request. Anyone can state any name, so the page says when no token or proxy vouches for it. */
export function requester({ by, verified, stated_by: statedBy }) {
  if (!by) return "";
  return verified ? by + (statedBy ? ` (for ${statedBy})` : "") : `${by} (unverified)`;
}

export const isLive = (status) => status === "running" || status === "paused";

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

/** `research/search`, `square[3]` or `topics/write[1][0]`. A question has only its innermost `item`. */
export const place = ({ scope, node, item, item_path: items = item == null ? [] : [item] }) =>
  [...scope, node].join("/") + items.map((index) => `[${index}]`).join("");
