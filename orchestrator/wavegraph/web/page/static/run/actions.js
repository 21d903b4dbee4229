// Cancel, retry and fork. Each asks first, in a dialog.

import { post, runPath } from "../api.js";
import { ask, randomId } from "../dialogs.js";
import { h } from "../dom.js";
import { checkbox, jsonField, lineField } from "../fields/controls.js";
import { fieldFor } from "../fields/schema.js";
import { address, button } from "../parts.js";
import { may, signature } from "../session.js";
import { isLive } from "../words.js";

export function actions(id, onchange) {
  let merged = 0;
  const buttons = {
    cancel: button("Cancel", cancel),
    retry: button("Retry", retry),
    fork: button("Fork", () => fork()),
  };
  const element = h("div.bar.end", { hidden: true }, Object.values(buttons));
  const secrets = () => jsonField("Private values", "a JSON object, if its nodes need them", { isSecret: true });

  function request(verb, action, note, fields, body, then = onchange) {
    const signed = signature();
    const send = async () => then(await post(`${runPath(id)}/${action}`, { ...body(), ...signed.read() }));
    ask({ verb, subject: id, note, fields: [...fields, signed], send });
  }

  function cancel() {
    const keep = checkbox("Undo nothing, and stop any undoing");
    const note = "Its running nodes are stopped, and those that have an undo are undone. A retry revives it.";
    request("Cancel run", "cancel", note, [keep], () => ({ undo: !keep.read() }));
  }

  function retry() {
    const [fresh, given] = [checkbox("With new idempotency keys and empty journals"), secrets()];
    const note = "Nodes that failed or were stopped get another turn. Those that finished run again only if undone.";
    request("Retry run", "retry", note, [fresh, given], () => ({ fresh: fresh.read(), private: given.read() }));
  }

  /** The new id is part of the draft, so that a form that is sent again, even after a reload, starts no second run. */
  function fork(after) {
    const schema = { type: "integer", minimum: 0, maximum: merged, default: merged, description: "0 is the input" };
    const [wave, patch, given] = [
      fieldFor(schema, "After wave"),
      jsonField("Keys to replace", "a JSON object"),
      secrets(),
    ];
    const name = lineField("Id of the new run", { required: true, initial: randomId() });
    const note = "A new run starts from the state after a wave. This one is left alone.";
    const body = () => ({ wave: wave.read(), patch: patch.read(), private: given.read(), id: name.read() });
    request("Fork run", "fork", note, [wave, patch, given, name], body, (run) => {
      location.hash = address("run", { id: run.id });
    });
    if (after !== undefined) wave.element.querySelector("input").value = after;
  }

  function show({ graph, status }, waves) {
    merged = waves;
    element.hidden = !may("operate", graph);
    buttons.cancel.disabled = !isLive(status);
    buttons.retry.disabled = isLive(status) || status === "done";
  }

  return { element, show, fork };
}
