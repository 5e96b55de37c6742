// The overview: each cluster's health, and its GPUs used, held, free and unusable.
import { h } from "../dom.js";
import { age, count, number, sentence } from "../format.js";
import { GPU_STATES, bar, capital, gpuTiles, gpuTotal, heading, quiet, search, state, tiles } from "../parts.js";
import { link } from "../route.js";
import { paged, sorted, table } from "../table.js";

const URGENCY = ["Unreachable", "No agent", "Cordoned", "Healthy"];
const OLD_SECONDS = 30;

function gpuBar({ gpus, unknown, reason, readAt, troubled }) {
  if (!gpus) return h("span", { class: "quiet" }, unknown === reason ? "Not known." : `Not known. ${sentence(unknown)}`);
  if (!gpuTotal(gpus)) return h("span", { class: "quiet" }, "It has none.");
  const notes = [troubled > 0 && `unusable on ${count(troubled, "node")}`, Date.now() / 1000 - readAt > OLD_SECONDS && `read ${age(readAt)} ago`];
  return [bar(GPU_STATES.map((each) => [each, gpus[each]]), gpuTotal(gpus)), h("small", {}, notes.filter(Boolean).join(", "))];
}

const COLUMNS = [
  { title: "Cluster", kind: "name", order: "name", value: (row) => row.name, cell: (row) => h("a", { href: link(["gpus", row.name]) }, row.name) },
  { title: "Health", kind: "health", order: "health", value: (row) => -URGENCY.indexOf(row.state), cell: (row) => [state(row.state), h("small", { class: "brief", title: row.reason }, sentence(row.reason))] },
  { title: "GPUs", kind: "wide", order: "gpus", value: (row) => row.gpus && gpuTotal(row.gpus), cell: gpuBar },
  ...GPU_STATES.map((name) => ({ title: capital(name), kind: "amount", order: name, value: (row) => row.gpus?.[name], cell: (row) => number(row.gpus?.[name]) })),
  { title: "Jobs", kind: "amount", order: "jobs", value: (row) => row.jobs, cell: (row) => h("a", { href: link(["jobs"], { cluster: row.name }), "aria-label": `${count(row.jobs, "Job")} on ${row.name}` }, number(row.jobs)) },
];

export default {
  title: () => "Overview",
  feeds: () => [{ address: "dashboard/clusters" }],
  render(page, { rows, gpus, states }) {
    const healthy = rows.filter((row) => row.state === "Healthy").length, unknown = rows.filter((row) => !row.gpus).length;
    const text = `${number(healthy)} of ${count(rows.length, "cluster")} ${healthy === 1 ? "is" : "are"} healthy.`;
    const gaps = unknown ? ` The GPUs of ${number(unknown)} are not known, and are left out of the totals.` : "";
    const jobs = (name) => ({ label: `Jobs ${name.toLowerCase()}`, value: number(states[name] ?? 0), href: link(["jobs"], { state: name }) });
    const worstFirst = rows.toSorted((a, b) => URGENCY.indexOf(a.state) - URGENCY.indexOf(b.state));
    const [shown, rest] = paged(sorted(worstFirst, COLUMNS, page), page, 50);
    return [
      heading("Overview", text + gaps, search("Filter clusters", page)),
      tiles("Fleet", [...gpuTiles(gpus), ...["Running", "Waiting", ...["Degraded", "Unreachable"].filter((each) => states[each])].map(jobs)]),
      h("div", { class: "card" }, rows.length ? table("Clusters", COLUMNS, shown, { keyOf: (row) => row.name, page }) : quiet("No cluster has joined. Run berth join."), rest),
    ];
  },
};
