// A graph as the server drew it, one level at a time. A subgraph opens in its parent's place.

import { fill, h, setText } from "./dom.js";
import { button } from "./parts.js";

const SMALLEST_SCALE = 0.8;

/** `load(path)` gives the SVG of the level inside those nodes. `onopen` is called when one has been drawn. */
export function drawing(load, onopen = () => {}) {
  const trail = h("nav.bar", { "aria-label": "Subgraphs" });
  const note = h("p.muted", { hidden: true });
  const canvas = h("div.canvas", { tabindex: 0, role: "group", "aria-label": "Drawing" });
  const element = h("section.card", { "aria-label": "Graph" }, h("div.bar", h("h2", "Graph"), trail), note, canvas);
  const self = { element, path: [], nodes: new Map(), edges: [], open, show };

  async function open(path) {
    try {
      show(await load(path), path);
    } catch (error) {
      say(error.message);
    }
  }

  function show(text, path = []) {
    const svg = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
    const { width } = svg.viewBox.baseVal;
    const named = (each, name) => JSON.parse(each.dataset[name]);
    fill(canvas, svg);
    Object.assign(svg.style, { maxWidth: `${width}px`, minWidth: `${width * SMALLEST_SCALE}px` });
    centre(svg.querySelector(".start"));
    say(svg.querySelector("desc")?.textContent ?? "");

    self.path = path;
    self.nodes = new Map([...svg.querySelectorAll(".node")].map((node) => [named(node, "name"), node]));
    self.edges = [...svg.querySelectorAll(".edge")].map((edge) => [edge, named(edge, "source"), named(edge, "label")]);
    for (const [name, node] of self.nodes) if (node.matches(".subgraph")) makeOpener(node, name);
    const outer = ["top", ...path].slice(0, -1).map((name, at) => button(name, () => go(path.slice(0, at)), ".quiet"));
    fill(
      trail,
      outer.map((each) => [each, h("span.muted", "/")]),
      path.at(-1),
    );
    onopen();
  }

  /** A tall drawing may have nothing at its top left. */
  function centre(start) {
    const middle = canvas.getBoundingClientRect().top + canvas.clientHeight / 2;
    if (start) canvas.scrollBy(0, start.getBoundingClientRect().top - middle);
  }

  function makeOpener(node, name) {
    node.tabIndex = 0;
    node.role = "button";
    node.ariaLabel = `Open ${name}`;
    node.addEventListener("click", () => go([...self.path, name]));
    node.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      go([...self.path, name]);
    });
  }

  function go(path) {
    canvas.focus({ preventScroll: true }); // what had the focus is about to go
    open(path);
  }

  function say(text) {
    note.hidden = !text;
    setText(note, text);
  }

  return self;
}
