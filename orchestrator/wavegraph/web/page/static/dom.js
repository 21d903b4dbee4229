// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

/** `h("a.mono", { href }, "text")`. An attribute named `on…` is a listener; a child that is false or null is left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return parent;
}

/** Writing the same text again would drop the reader's selection. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const keys = new WeakMap();

/** One child for each item. A child whose key is still there stays, with its focus and whatever was typed into it. */
export function sync(parent, items, { key = JSON.stringify, make, update }) {
  const wanted = new Map(items.map((item) => [key(item), item]));
  const kept = new Map();
  for (const child of [...parent.children]) {
    if (wanted.has(keys.get(child))) kept.set(keys.get(child), child);
    else child.remove();
  }
  let next = parent.firstElementChild;
  for (const [name, item] of wanted) {
    const child = kept.get(name) ?? make(item);
    keys.set(child, name);
    update?.(child, item);
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
