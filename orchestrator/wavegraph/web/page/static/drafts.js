// Keeps what was typed into a form for as long as the tab is open: across views, reloads and signing in again.

const PREFIX = `wavegraph draft ${location.pathname} `; // several servers may be mounted in one origin
const inMemory = new Map();

/**
 * The draft of the controls inside `element`. It is restored only into a form of the same `shape`, since values are
 * matched to controls by position. A control marked `data-secret` is never written to the browser's storage.
 */
export function draft(element, shape = "") {
  const controls = [...element.querySelectorAll("input, select, textarea")];
  const property = (control) => (control.type === "radio" || control.type === "checkbox" ? "checked" : "value");
  return {
    save(name) {
      const values = controls.map((control) => control[property(control)]);
      inMemory.set(name, { shape, values });
      const stored = values.map((value, at) => ("secret" in controls[at].dataset ? "" : value));
      withStorage((storage) => storage.setItem(PREFIX + name, JSON.stringify({ shape, values: stored })));
    },
    restore(name) {
      const found = inMemory.get(name) ?? withStorage((storage) => JSON.parse(storage.getItem(PREFIX + name)));
      if (found?.shape !== shape || found.values.length !== controls.length) return;
      controls.forEach((control, at) => (control[property(control)] = found.values[at]));
    },
  };
}

/** Restores the draft of this name into `element`, and saves it at each change. Returns the element. */
export function keepDraft(name, element) {
  const { save, restore } = draft(element);
  restore(name);
  element.addEventListener("input", () => save(name));
  return element;
}

export function dropDraft(name) {
  inMemory.delete(name);
  withStorage((storage) => storage.removeItem(PREFIX + name));
}

export function dropAllDrafts() {
  const stored = withStorage(Object.keys) ?? [];
  const names = stored.filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
  [...names, ...inMemory.keys()].forEach(dropDraft);
}

/** The storage may be full or switched off. A draft then lasts only until the page is loaded again. */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}
