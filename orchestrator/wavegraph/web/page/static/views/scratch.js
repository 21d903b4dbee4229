// Type a graph and see its waves. Nothing is run or stored.

import { post } from "../api.js";
import { fill, h, setText } from "../dom.js";
import { remembered } from "../drafts.js";
import { drawing } from "../drawing.js";
import { badge, block, folded } from "../parts.js";

const PAUSE_IN_TYPING = 300;

const EXAMPLE = `START -> plan
plan -> write_a, write_b -> edit
edit -> review
review --fail--> edit
review --pass--> END
`;

export function scratch() {
  let timer, shown;
  const plan = (inside) => post("page/plan", { text: editor.value, inside });
  const graph = drawing(async (inside) => (shown = await plan(inside)).svg, numberNodes);
  const problem = h("p.problem", { role: "alert" });
  const waves = h("section.card", { "aria-label": "Waves" });
  const kept = remembered("scratch pad");
  const editor = h("textarea.mono", { rows: 10, spellcheck: "false", "aria-label": "Graph as text", oninput });
  editor.value = kept.get() ?? EXAMPLE;
  const old = h(
    "p.warning",
    { hidden: true },
    "Out of date: the waves and the drawing are of the last text that had no error.",
  );

  function oninput() {
    kept.set(editor.value);
    clearTimeout(timer);
    timer = setTimeout(refresh, PAUSE_IN_TYPING);
  }

  async function refresh() {
    const asked = editor.value;
    const made = await plan([]).catch((error) => error);
    if (asked !== editor.value) return;
    setText(problem, made instanceof Error ? made.message : "");
    old.hidden = !(shown && made instanceof Error);
    for (const part of [waves, graph.element]) {
      part.hidden = !shown && made instanceof Error;
      part.classList.toggle("old", !old.hidden);
    }
    if (made instanceof Error) return;
    fill(waves, report(made));
    graph.show((shown = made).svg);
  }

  function numberNodes() {
    const { waves: course } = graph.path.reduce((outer, name) => outer.subgraphs[name], shown);
    for (const [name, node] of graph.nodes) {
      const first = course.findIndex((names) => names.includes(name)) + 1;
      setText(node.querySelector(".note"), first ? `wave ${first}` : "not run");
    }
  }

  refresh();
  const hint = h(
    "p.muted",
    "Write edges such as ",
    h("code", "a -> b, c"),
    ", or paste a Mermaid diagram. Nothing runs.",
  );
  return [h("h1", "Scratch pad"), h("div.columns", h("div.card", hint, editor, problem), waves), old, graph.element];
}

function report({ waves, status, warnings, text: whole }) {
  const row = (names, at) =>
    h(
      "li",
      h("span.muted", `Wave ${at + 1}`),
      names.map((name) => h("code", name)),
    );
  return [
    h("div.bar", h("h2", "Waves"), status === "running" ? badge("stalled", "cut short") : badge(status)),
    h("ol.stack.tight.plan", waves.map(row)),
    warnings.map(({ message }) => h("p.warning", message)),
    folded("With routes and subgraphs", () => block(whole)),
  ];
}
