// The queued jobs, with their place in line and their expected start. The server filters and pages them.
import { h } from "../dom.js";
import { age, number, sentence } from "../format.js";
import { chooser, heading, jobLink, quiet, search, state } from "../parts.js";
import { address } from "../route.js";
import { pager, table } from "../table.js";

const STATES = ["Waiting", "Sending", "Starting", "Running", "Degraded", "Unreachable", "Stopping", "Succeeded", "Failed", "Local"];

const COLUMNS = [
  { title: "Job", kind: "name", order: "name", cell: (row) => [jobLink(row), h("small", {}, [row.kind !== "Job" && row.kind, row.namespace, `queue ${row.queue}`].filter(Boolean).join(" · "))] },
  { title: "State", order: "state", cell: (row) => state(row.state) },
  { title: "GPUs", kind: "amount", order: "gpus", cell: (row) => number(row.gpus) },
  { title: "Place", kind: "amount", order: "place", cell: (row) => row.estimate && number(row.estimate.place) },
  { title: "Starts in", kind: "short", cell: (row) => row.startsIn },
  { title: "Cluster", kind: "short", order: "cluster", cell: (row) => row.cluster },
  { title: "Age", kind: "amount", order: "age", cell: (row) => age(row.created) },
  { title: "Why", kind: "wide", cell: (row) => h("span", { class: ["Running", "Succeeded"].includes(row.state) ? "brief quiet" : "brief" }, sentence(row.reason)) },
];

const namespaceOf = ({ query, session }) => query.namespace ?? (session.seesAll ? "" : session.namespaces[0]);

function chips(page, states) {
  const chosen = page.query.state ?? "", all = Object.values(states).reduce((sum, each) => sum + each, 0);
  const chip = (name, amount) =>
    h("button", { type: "button", "data-key": name || "All", "aria-pressed": `${name === chosen}`, onclick: () => page.set({ state: name, page: 0 }) },
      name || "All", " ", h("b", {}, number(amount)));
  const narrowing = (name) =>
    page.query[name] && h("button", { type: "button", "aria-label": `Show every ${name}`, onclick: () => page.set({ [name]: "", page: 0 }) }, `${name} ${page.query[name]} ×`);
  return h("div", { class: "tools chips", "data-key": "chips" }, chip("", all),
    STATES.filter((name) => states[name] || name === chosen).map((name) => chip(name, states[name] ?? 0)), ["team", "cluster"].map(narrowing));
}

export default {
  title: () => "Jobs",
  feeds(page) {
    const { filter, ...query } = page.query;
    return [{ address: address(["dashboard", "jobs"], { ...query, name: filter, namespace: namespaceOf(page) }) }];
  },
  render(page, { rows, total, page: index, pageSize, states }) {
    const { seesAll, namespaces } = page.session, chosen = namespaceOf(page);
    const options = [...new Set([...(seesAll ? [""] : []), ...namespaces, chosen])].map((each) => [each, each || "all"]);
    const isNarrowed = ["filter", "state", "team", "cluster"].some((each) => page.query[each]);
    const list = table("Jobs", COLUMNS, rows, { keyOf: (row) => `${row.kind}/${row.namespace}/${row.name}`, page });
    return [
      heading("Jobs", "Open a Job for what would help it, its timeline and its logs.",
        search("Filter by name", page), chooser("Namespace", options, chosen, (namespace) => page.set({ namespace, page: 0 }))),
      chips(page, states),
      h("div", { class: "card" }, total ? list : quiet(isNarrowed ? "Nothing matches." : `No Job has a queue${chosen ? ` in ${chosen}` : ""}.`), pager(page, index, pageSize, total)),
    ];
  },
};
