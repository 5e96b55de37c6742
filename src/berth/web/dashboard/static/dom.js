// The only way in which this page makes elements. A string always becomes text, never markup.

const HANDLERS = ["onclick", "oninput", "onchange"];

function set(element, name, value) {
  // The page's policy forbids the attribute style, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value === true ? "" : value);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value != null && value !== false) set(element, name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that focus, a selection and a scroll position outlast a refresh.
// An element with a data-key is followed when it moves.
export function redraw(parent, ...children) {
  adopt(parent, h("div", {}, children));
}

const keyOf = (node) => node.dataset?.key;

function adopt(parent, model) {
  const wanted = [...model.childNodes], keys = new Set(wanted.map(keyOf)), keyed = new Map();
  for (const old of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let place = parent.firstChild;
  for (const fresh of wanted) {
    const old = keyOf(fresh) ? keyed.get(keyOf(fresh)) : place && !keyOf(place) ? place : null;
    keyed.delete(keyOf(fresh));
    if (old && old === place) place = place.nextSibling;
    else parent.insertBefore(old ?? fresh, place);
    if (old) update(old, fresh);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

function update(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) set(old, name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  const { value } = fresh;
  adopt(old, fresh);
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}
