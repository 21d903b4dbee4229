// Cancel, retry and fork. Each asks first, in a dialog.

import { post, runPath } from "../api.js";
import { h } from "../dom.js";
import { checkbox, fieldFor, jsonField } from "../fields.js";
import { address, button, form } from "../parts.js";

export function actions(id, onchange) {
  let merged = 0;
  const buttons = {
    cancel: button("Cancel", cancel),
    retry: button("Retry", retry),
    fork: button("Fork", () => fork()),
  };
  const element = h("div.bar.end.writes", { hidden: true }, Object.values(buttons));
  const secrets = () => jsonField("Private values", "a JSON object, if its nodes need them");

  function cancel() {
    const note = "Its running nodes are stopped. A retry goes on from there.";
    ask("Cancel run", note, [], () => post(`${runPath(id)}/cancel`));
  }

  function retry() {
    const [fresh, given] = [checkbox("With new idempotency keys and empty journals"), secrets()];
    const note = "Nodes that failed or were stopped get another turn. Those that finished do not run again.";
    ask("Retry run", note, [fresh, given], () =>
      post(`${runPath(id)}/retry`, { fresh: fresh.read(), private: given.read() }),
    );
  }

  function fork(after = merged) {
    const schema = { type: "integer", minimum: 0, maximum: merged, default: after, description: "0 is the input" };
    const [wave, patch, given] = [
      fieldFor(schema, "After wave"),
      jsonField("Keys to replace", "a JSON object"),
      secrets(),
    ];
    ask(
      "Fork run",
      "A new run starts from the state after a wave. This one is left alone.",
      [wave, patch, given],
      async () => {
        const run = await post(`${runPath(id)}/fork`, {
          wave: wave.read(),
          patch: patch.read(),
          private: given.read(),
        });
        location.hash = address("run", { id: run.id });
      },
    );
  }

  function ask(verb, note, fields, act) {
    async function send() {
      await act();
      dialog.close();
      onchange();
    }
    const body = form(
      fields.map((each) => each.element),
      verb,
      send,
      button("Close", () => dialog.close()),
    );
    const attributes = { "aria-label": verb, onclose: () => dialog.remove() };
    const dialog = h("dialog.card", attributes, h("h2", verb), h("p.muted", note), body);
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
