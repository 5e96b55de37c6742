// A table that can be filtered, sorted and paged, and keeps all three when its rows change.
import { h, redraw } from "./dom.js";

const PAGE = 50;
const collator = new Intl.Collator(undefined, { numeric: true });

// A column has a title, a value to sort and filter by, and maybe a cell to show in its place.
export function table(noun, whenEmpty) {
  let columns = [], rows = [], page = 0, order = null;
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${noun}`, oninput: () => turn(0) });
  const previous = h("button", { type: "button", onclick: () => turn(page - 1) }, "Previous");
  const next = h("button", { type: "button", onclick: () => turn(page + 1) }, "Next");
  const count = h("span"), head = h("tr"), body = h("tbody");
  const tools = h("div", { class: "tools" }, filter, count, previous, next);

  function compare(one, other) {
    const [a, b] = [one, other].map(columns[order.index].value);
    if (a == null || b == null) return (a == null) - (b == null);
    return order.sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  }

  function sortBy(index) {
    order = { index, sign: order?.index === index ? -order.sign : columns[index].highFirst ? -1 : 1 };
    turn(0);
  }

  function turn(wanted) {
    const needle = filter.value.trim().toLowerCase();
    const found = rows.filter((row) => columns.some(({ value }) => `${value(row) ?? ""}`.toLowerCase().includes(needle)));
    if (order) found.sort(compare);
    const last = Math.max(Math.ceil(found.length / PAGE) - 1, 0);
    page = Math.min(wanted, last);
    const shown = found.slice(page * PAGE, (page + 1) * PAGE);
    count.textContent = last ? `${page * PAGE + 1}–${page * PAGE + shown.length} of ${found.length}` : "";
    previous.hidden = next.hidden = !last;
    previous.disabled = !page;
    next.disabled = page === last;
    filter.hidden = head.hidden = !rows.length;
    [...head.children].forEach((cell, index) => {
      cell.ariaSort = order?.index !== index ? null : order.sign > 0 ? "ascending" : "descending";
    });
    const line = (row) => h("tr", {}, columns.map(({ value, cell = value }) => h("td", {}, cell(row))));
    const nothing = h("th", { colspan: columns.length }, rows.length ? "Nothing matches." : whenEmpty);
    redraw(body, shown.length ? shown.map(line) : h("tr", {}, nothing));
  }

  function show(newColumns, newRows) {
    if (newColumns.map(({ title }) => title).join() !== columns.map(({ title }) => title).join()) {
      order = null;
      const heading = ({ title }, index) => h("th", { scope: "col" }, h("button", { type: "button", onclick: () => sortBy(index) }, title));
      head.replaceChildren(...newColumns.map(heading));
    }
    [columns, rows] = [newColumns, newRows];
    turn(page);
  }

  const element = h("section", { "aria-label": noun }, tools, h("div", { class: "card" }, h("table", {}, h("thead", {}, head), body)));
  return { element, show };
}
