// Each Placement, as it would be decided now.
import { h } from "../dom.js";
import { number } from "../format.js";
import { heading, quiet, search, state, tag } from "../parts.js";
import { link } from "../route.js";
import { paged, table } from "../table.js";

const rank = ({ cluster, total, selected }) => tag(`${selected ? "✓ " : ""}${cluster} ${total}`, selected ? "good" : "quiet");

const COLUMNS = [
  { title: "Placement", kind: "name", cell: (row) => [h("a", { href: link(["explain", "placement", row.namespace, row.name]) }, row.name), h("small", {}, row.namespace)] },
  { title: "State", cell: (row) => [state(row.satisfied ? "Satisfied" : "Unsatisfied"), (!row.satisfied || row.message.startsWith("OCM")) && h("small", {}, row.message)] },
  { title: "Selected", kind: "short", cell: (row) => `${number(row.selected)} of ${number(row.ranked)}` },
  { title: "Best clusters", kind: "wide", cell: (row) => row.ranking.map(rank) },
];

export default {
  title: () => "Placements",
  feeds: () => [{ address: "dashboard/placements" }],
  render(page, { rows }) {
    const keyOf = (row) => `${row.namespace}/${row.name}`, [shown, rest] = paged(rows, page, 50, keyOf);
    return [
      heading("Placements", "Each as it would be decided now, with its best clusters and their totals.", search("Filter Placements", page)),
      h("div", { class: "card" }, rows.length ? table("Placements", COLUMNS, shown, { keyOf }) : quiet("There is no Placement."), rest),
    ];
  },
};
