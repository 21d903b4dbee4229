// The blobs in a value, as links that download them.

import { h } from "./dom.js";
import { counted } from "./words.js";

const MOST_LINKS = 20;
const UNITS = ["kB", "MB", "GB"];

const isBlob = (value) => /^blob_[0-9a-f]{32}$/.test(value.id) && typeof value.size === "number";

function findBlobs(value, found) {
  if (value === null || typeof value !== "object") return found;
  if (isBlob(value)) return found.set(String(value.id), value);
  for (const part of Object.values(value)) findBlobs(part, found);
  return found;
}

export function fileSize(bytes) {
  const power = Math.min(Math.floor(Math.log10(bytes) / 3), UNITS.length);
  return power >= 1 ? `${(bytes / 1000 ** power).toFixed(1)} ${UNITS[power - 1]}` : counted(bytes, "byte");
}

/** `path` is that of the run which has the value. */
export function blobLinks(value, path) {
  const blobs = [...findBlobs(value, new Map())];
  const link = ([id, { name, size }]) =>
    h("li", h("a", { href: `${path}/blobs/${id}` }, String(name ?? id)), h("span.muted", ` ${fileSize(size)}`));
  const more = blobs.length > MOST_LINKS && h("li.muted", `and ${counted(blobs.length - MOST_LINKS, "more file")}`);
  return blobs.length > 0 && h("ul.files", { "aria-label": "Files" }, blobs.slice(0, MOST_LINKS).map(link), more);
}
