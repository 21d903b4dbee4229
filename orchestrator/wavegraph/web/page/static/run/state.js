// A run's values: its input and result, the forks that it descends from, and the state after each wave.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { button, card, folded, listCard, runLink } from "../parts.js";
import { valueView } from "../values.js";
import { isLive } from "../words.js";

/** Without the engine's own keys, which the rest of the page shows, and without `errors` if there are none. */
function ownKeys(state) {
  const isShown = ([key, value]) => !key.startsWith("_") && (key !== "errors" || Object.keys(value).length > 0);
  return Object.fromEntries(Object.entries(state).filter(isShown));
}

export function inputAndResult(path) {
  let [hasInput, resultOf] = [false, null];
  const [input, result] = [h("div"), h("div")];

  async function loadInput() {
    try {
      fill(input, valueView(ownKeys(await get(`${path}/state`, { wave: 0 })), "the input", path));
      hasInput = true;
    } catch (error) {
      if (error.isUncertain && error.code !== "damaged_record") throw error;
      fill(input, h("p.muted", error.message));
    }
  }

  async function loadResult({ status, changed }) {
    const run = isLive(status) ? { status } : await get(path);
    if (isLive(run.status)) fill(result, h("p.muted", "The run has not ended."));
    else fill(result, run.result ? valueView(ownKeys(run.result), "the result", path) : h("p.problem", run.error));
    resultOf = run.status + changed;
  }

  const refresh = (summary) =>
    Promise.all([hasInput || loadInput(), resultOf === summary.status + summary.changed || loadResult(summary)]);
  return { element: h("div.halves", card("Input", input), card("Result", result)), refresh };
}

export function lineage(path) {
  const make = ({ source, wave, patch }) => {
    const isChanged = Object.keys(patch).length > 0;
    const point = wave ? `after wave ${wave}` : "at its input";
    const sentence = h(
      "p",
      "Forked from ",
      runLink(source),
      ` ${point}, with ${isChanged ? "this change:" : "no change."}`,
    );
    return h("li.stack.tight", sentence, isChanged && valueView(patch, "the change", path));
  };
  return listCard("Origin", h("ol.stack"), 5, { make });
}

export function changes(path, acts) {
  function stateAfter(wave) {
    const view = h("div", h("p.muted", "Loading…"));
    get(`${path}/state`, { wave }).then(
      (state) => fill(view, valueView(ownKeys(state), `the state after wave ${wave}`, path)),
      (error) => fill(view, h("p.problem", error.message)),
    );
    return view;
  }

  function make({ number, wrote, replaced, changes: values }) {
    const keys = [...new Set(Object.values(wrote).flat())];
    const named = keys.map((key) => (replaced.includes(key) ? `${key} (replaced)` : key));
    const summary = [h("span.number", `Wave ${number} `), h("span.mono.muted", named.join(", ") || "no change")];
    const content = () =>
      h(
        "div.stack.tight.inset",
        keys.length > 0 && valueView(values, `the changes of wave ${number}`, path),
        folded("Whole state after this wave", () => stateAfter(number)),
        !acts.element.hidden && button("Fork after this wave", () => acts.fork(number), ".quiet"),
      );
    return h("li", folded(summary, content));
  }
  return listCard("Changes", h("ol.stack.tight.changes"), 50, { key: (wave) => wave.number, make });
}
