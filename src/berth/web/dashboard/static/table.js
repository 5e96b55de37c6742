// Tables, which turn into a list of cards on a phone. Their order and page are kept in the address.
import { h } from "./dom.js";
import { number } from "./format.js";
import { quiet } from "./parts.js";

const collator = new Intl.Collator(undefined, { numeric: true });

// A column has a title and a cell. It may have a class, and an order: the name under which it sorts.
export function table(label, columns, rows, { keyOf, page, footer } = {}) {
  function heading({ title, order, kind }) {
    const isChosen = order && page?.query.order === order, isReversed = isChosen && page.query.reverse;
    const sort = () => page.set({ order, reverse: isChosen && !isReversed, page: 0 });
    const direction = isChosen && (isReversed ? "descending" : "ascending");
    return h("th", { scope: "col", class: kind, "aria-sort": direction }, order ? h("button", { type: "button", onclick: sort }, title) : title);
  }
  const line = (row) =>
    h("tr", { "data-key": keyOf?.(row) }, columns.map(({ title, cell, kind }) => h("td", { class: kind, "data-label": title }, cell(row))));
  return h("table", { "aria-label": label, "data-key": label },
    h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, rows.map(line)), footer && h("tfoot", {}, line(footer)));
}

export function pager(page, index, size, total) {
  if (total <= size) return null;
  const turn = (text, to, isPossible) =>
    h("button", { type: "button", "aria-disabled": !isPossible && "true", onclick: () => isPossible && page.set({ page: to }) }, text);
  const end = Math.min((index + 1) * size, total);
  return h("div", { class: "tools pager", "data-key": "pager" },
    h("span", { class: "quiet" }, `${number(index * size + 1)}–${number(end)} of ${number(total)}`),
    turn("Previous", index - 1, index > 0), turn("Next", index + 1, end < total));
}

// For rows that have all been fetched: those of this page whose text has the filter, and their pager.
export function paged(rows, page, size, textOf = (row) => row.name) {
  const needle = (page.query.filter ?? "").trim().toLowerCase();
  const found = rows.filter((row) => textOf(row).toLowerCase().includes(needle));
  const index = Math.max(Math.min(Number(page.query.page) || 0, Math.ceil(found.length / size) - 1), 0);
  const rest = rows.length && !found.length ? quiet("Nothing matches.") : pager(page, index, size, found.length);
  return [found.slice(index * size, (index + 1) * size), rest];
}

// By the chosen column's value. Numbers go from high to low, and what is not known goes last.
export function sorted(rows, columns, page) {
  const value = columns.find(({ order }) => order && order === page.query.order)?.value, sign = page.query.reverse ? -1 : 1;
  return !value ? rows : rows.toSorted((one, other) => {
    const [a, b] = [value(one), value(other)];
    return a == null || b == null ? (a == null) - (b == null) : sign * (typeof a === "number" ? b - a : collator.compare(a, b));
  });
}
