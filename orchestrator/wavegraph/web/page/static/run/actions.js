// Cancel, retry and fork. Each asks first, in a dialog.

import { post, runPath } from "../api.js";
import { h } from "../dom.js";
import { dropDraft, keepDraft } from "../drafts.js";
import { checkbox, fieldFor, jsonField } from "../fields.js";
import { form } from "../forms.js";
import { address, button } from "../parts.js";

export function actions(id, onchange) {
  let merged = 0;
  const forkIds = new Map(); // by request, so that a fork that is sent again after a timeout starts no second run
  const buttons = {
    cancel: button("Cancel", cancel),
    retry: button("Retry", retry),
    fork: button("Fork", () => fork()),
  };
  const element = h("div.bar.end.writes", { hidden: true }, Object.values(buttons));
  const secrets = () => jsonField("Private values", "a JSON object, if its nodes need them", { isSecret: true });

  function cancel() {
    const keep = checkbox("Undo nothing, and stop any undoing");
    const note = "Its running nodes are stopped, and those that have an undo are undone. A retry revives it.";
    ask("Cancel run", note, () => post(`${runPath(id)}/cancel`, { undo: !keep.read() }), [keep]);
  }

  function retry() {
    const [fresh, given] = [checkbox("With new idempotency keys and empty journals"), secrets()];
    const note =
      "Nodes that failed or were stopped get another turn. Those that finished run again only if undone.";
    const act = () => post(`${runPath(id)}/retry`, { fresh: fresh.read(), private: given.read() });
    ask("Retry run", note, act, [fresh, given]);
  }

  function fork(after = merged) {
    const schema = { type: "integer", minimum: 0, maximum: merged, default: after, description: "0 is the input" };
    const wave = fieldFor(schema, "After wave");
    const [patch, given] = [jsonField("Keys to replace", "a JSON object"), secrets()];
    async function act() {
      const body = { wave: wave.read(), patch: patch.read(), private: given.read() };
      const request = JSON.stringify(body);
      if (!forkIds.has(request)) forkIds.set(request, randomId());
      const run = await post(`${runPath(id)}/fork`, { ...body, id: forkIds.get(request) });
      forkIds.delete(request);
      location.hash = address("run", { id: run.id });
    }
    ask("Fork run", "A new run starts from the state after a wave. This one is left alone.", act, [patch, given], wave);
  }

  /** What is typed into `fields` is kept as a draft. `preset` is not, because the button that was pressed sets it. */
  function ask(verb, note, act, fields = [], preset = null) {
    const name = `${verb} ${id}`;
    async function send() {
      await act();
      dropDraft(name);
      dialog.close();
      onchange();
    }
    const elements = fields.map((each) => each.element);
    const close = button("Close", () => dialog.close());
    const body = form([preset?.element, keepDraft(name, h("div.stack", elements))], verb, send, close);
    const attributes = { "aria-label": verb, onclose: () => dialog.remove() };
    const dialog = h("dialog.card", attributes, h("h2", verb), h("p.muted", note), body.element);
    document.querySelector("main").append(dialog);
    dialog.showModal();
  }

  function show(status, waves) {
    const isLive = status === "running" || status === "paused";
    merged = waves;
    element.hidden = false;
    buttons.cancel.disabled = !isLive;
    buttons.retry.disabled = isLive || status === "done";
  }

  return { element, show, fork };
}

/** `crypto.randomUUID` is missing from a page that is served over plain HTTP. */
const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
