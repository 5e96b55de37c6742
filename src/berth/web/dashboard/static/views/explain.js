// The explanation of a Placement, a node group, a pod or a job, as `berth explain` gives it.
import { h } from "../dom.js";
import { card, heading } from "../parts.js";
import { address } from "../route.js";
import { table } from "../table.js";

const UNDER = { job: "jobs", pod: "gpus", placement: "placements", nodegroup: "sizing" };

export const explanationFeed = (kind, namespace, name, cluster) =>
  ({ address: address(["explain", kind, namespace, name], { cluster }), seconds: 15, deadline: 150 });

function section({ title, text, columns, rows }) {
  const cells = columns.map((name, index) => ({ title: name, cell: (row) => row[index], kind: rows.some((row) => `${row[index]}`.length > 30) && "wide" }));
  return h("div", { class: "part" }, h("h3", {}, title), text.map((each) => h("p", {}, each)), rows.length > 0 && table(title, cells, rows));
}

export const advice = ({ advice: changes }) => changes.length > 0 && card("What would help", h("ul", {}, changes.map((each) => h("li", {}, each))));

export const decisions = ({ recorded, now }) =>
  [["As recorded", recorded], ["If decided now", now]].map(([title, sections]) => sections.length > 0 && card(title, sections.map(section)));

export default {
  title: ({ parts }) => parts.at(-1),
  under: ({ parts }) => UNDER[parts[0]],
  feeds: ({ parts: [kind = "", namespace = "", name = ""], query }) => [explanationFeed(kind, namespace, name, query.cluster)],
  render: ({ query }, explanation) => [
    heading(`${explanation.namespace}/${explanation.name}${query.cluster ? ` on ${query.cluster}` : ""}`, explanation.verdict),
    advice(explanation),
    decisions(explanation),
  ],
};
