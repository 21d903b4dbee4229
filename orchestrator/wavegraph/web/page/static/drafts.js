// Keeps what was typed into a form for as long as the tab is open: across views, reloads and signing in again.

const PREFIX = `wavegraph draft ${location.pathname} `; // several servers may be mounted in one origin
const inMemory = new Map();

/**
 * The draft of the controls inside `element`. It is restored only into a form of the same `shape`, since values are
 * matched to controls by position. A control marked `data-secret` is never written to the browser's storage, and one
 * marked `data-no-draft` is left alone. One marked `data-shapes` decides which controls follow it, on `change`.
 */
export function draft(element, shape = "") {
  const find = () => [...element.querySelectorAll(":is(input, select, textarea):not([data-no-draft])")];
  const property = (control) => (control.type === "radio" || control.type === "checkbox" ? "checked" : "value");
  return {
    save(name) {
      const controls = find();
      const values = controls.map((control) => control[property(control)]);
      inMemory.set(name, { shape, values });
      const stored = values.map((value, at) => ("secret" in controls[at].dataset ? "" : value));
      attempt(() => sessionStorage.setItem(PREFIX + name, JSON.stringify({ shape, values: stored })));
    },
    restore(name) {
      const found = inMemory.get(name) ?? attempt(() => JSON.parse(sessionStorage.getItem(PREFIX + name)));
      if (found?.shape !== shape) return;
      let controls = find();
      for (let at = 0; at < Math.min(controls.length, found.values.length); at++) {
        controls[at][property(controls[at])] = found.values[at];
        if (!("shapes" in controls[at].dataset)) continue;
        controls[at].dispatchEvent(new Event("change"));
        controls = find();
      }
    },
  };
}

export function dropDraft(name) {
  inMemory.delete(name);
  attempt(() => sessionStorage.removeItem(PREFIX + name));
}

/** A text that outlasts the tab too. */
export const remembered = (name) => ({
  get: () => attempt(() => localStorage.getItem(PREFIX + name)) ?? inMemory.get(name),
  set(text) {
    inMemory.set(name, text);
    attempt(() => localStorage.setItem(PREFIX + name, text));
  },
});

export function dropAllDrafts() {
  inMemory.clear();
  attempt(() => {
    for (const storage of [sessionStorage, localStorage]) {
      for (const key of Object.keys(storage)) if (key.startsWith(PREFIX)) storage.removeItem(key);
    }
  });
}

/** The storage may be full or switched off. A draft then lasts only until the page is loaded again. */
function attempt(use) {
  try {
    return use();
  } catch {
    return null;
  }
}
