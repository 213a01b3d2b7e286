// DOM and formatting helpers. Users' text enters the document only through `textContent`, so it is never parsed as HTML.

export const $ = (selector) => document.querySelector(selector);

export function createElement(tagName, properties = {}) {
  return Object.assign(document.createElement(tagName), properties);
}

// Returns an element at `rectangle`, which is [x, y, width, height] in fractions of its parent.
export function createRectangleElement(rectangle, properties) {
  const [left, top, width, height] = rectangle.map((fraction) => `${100 * fraction}%`);
  const element = createElement("div", properties);
  Object.assign(element.style, { left, top, width, height });
  return element;
}

// Replaces the options of `select` with `options`, a list of [value, text] pairs.
// Selects `preferredValue` if it is among them, or else the first option, and returns the selected value.
export function setOptions(select, options, preferredValue) {
  select.replaceChildren(...options.map(([value, text]) => createElement("option", { value, textContent: text })));
  const hasPreferredValue = options.some(([value]) => value === preferredValue);
  select.value = hasPreferredValue ? preferredValue : options[0]?.[0];
  return select.value;
}

export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function formatDate(isoDate) {
  if (!isoDate) return "Undated";
  const format = { weekday: "short", day: "numeric", month: "short", year: "numeric", timeZone: "UTC" };
  return new Date(isoDate).toLocaleDateString("en-GB", format).replace(",", "");
}
