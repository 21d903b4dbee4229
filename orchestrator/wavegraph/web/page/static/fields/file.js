// A field for a `Blob`. The file is uploaded as soon as it is chosen, and the draft keeps the blob.

import { queryString, request } from "../api.js";
import { fileSize } from "../blobs.js";
import { h, setText } from "../dom.js";
import { caption } from "../parts.js";

export function fileField(schema, { label, hint, isMarked, isItem }) {
  let upload = null;
  const stored = h("input", { type: "hidden", "data-shapes": true, onchange: show });
  const chooser = h("input", { type: "file", "data-no-draft": true, "aria-label": label, onchange: choose });
  const status = h("span.muted", { role: "status" });

  function show() {
    const blob = stored.value && JSON.parse(stored.value);
    setText(status, blob ? `${blob.name ?? blob.id}, ${fileSize(blob.size)}, is uploaded.` : "");
  }

  async function choose() {
    upload?.abort();
    const [file] = chooser.files;
    const own = (upload = new AbortController());
    setText(status, "Uploading…");
    try {
      const options = { method: "POST", body: file, signal: own.signal };
      stored.value = file ? await request(`v1/blobs?${queryString({ name: file.name })}`, options) : "";
      show();
    } catch (error) {
      if (own.signal.aborted) return;
      stored.value = chooser.value = "";
      setText(status, error.message);
    }
    upload = null;
    stored.dispatchEvent(new Event("input", { bubbles: true })); // which saves the draft
  }

  function read() {
    if (upload) throw new Error(`${label} is still being uploaded.`);
    return stored.value ? JSON.parse(stored.value) : undefined;
  }

  stored.value = schema.default ? JSON.stringify(schema.default) : "";
  show();
  return { element: h("label.field", !isItem && caption(label, hint, isMarked), chooser, stored, status), read };
}
