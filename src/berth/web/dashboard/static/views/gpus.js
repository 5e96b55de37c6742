// One cluster: a map of its GPUs by rack and node, and its scores.
import { sparkline } from "../charts.js";
import { h } from "../dom.js";
import { age, count, number, sentence } from "../format.js";
import { GPU_STATES, card, chooser, gpuTiles, heading, jobLink, key, quiet, search, state, tag, tiles } from "../parts.js";
import { address, link } from "../route.js";
import { paged, table } from "../table.js";

const MOST_CELLS = 32, MOST_USERS = 4;

function user({ pod, job, gpus, idle }) {
  const amount = !idle ? gpus && number(gpus) : gpus > idle ? `${idle} of ${gpus} idle` : `${idle} idle`;
  return h("li", {}, h("span", { title: pod }, job ? jobLink(job) : pod), h("span", { class: idle ? "idle" : "quiet" }, amount));
}

function node({ name, gpus, shared, idle, problem, heldFor, users }) {
  const inShares = Math.min(shared, gpus.used - idle);
  const cells = [["used", gpus.used - inShares - idle], ["shared", inShares], ["idle", idle], ...GPU_STATES.slice(1).map((each) => [each, gpus[each]])];
  const words = [...GPU_STATES.map((each) => [each, gpus[each]]), ["in shares", shared], ["idle", idle]].filter(([, amount]) => amount);
  const label = words.map(([kind, amount]) => `${amount} ${kind}`).join(", ");
  return h("li", { class: problem ? "node troubled" : "node", "data-key": name, "aria-label": name },
    h("b", { title: name }, name),
    h("div", { class: "cells", role: "img", "aria-label": label, title: label },
      cells.map(([kind, amount]) => Array.from({ length: Math.min(amount, MOST_CELLS) }, () => h("i", { class: `fill ${kind}` })))),
    problem && h("small", { class: "bad" }, sentence(problem)),
    h("ul", {}, users.slice(0, MOST_USERS).map(user), users.length > MOST_USERS && h("li", { class: "quiet" }, `and ${users.length - MOST_USERS} more`)),
    heldFor && h("small", { class: "warn", title: heldFor }, `Held for ${heldFor.split("/").at(-1)}`));
}

function map(page, { rows, idleUnknown, idleMeans }) {
  if (!rows.length) return card("Nodes", quiet("No node here has GPUs."));
  const textOf = (row) => [row.name, row.rack, ...row.users.map(({ pod }) => pod)].join(" ");
  const [shown, rest] = paged(rows.toSorted((a, b) => a.rack.localeCompare(b.rack, "en", { numeric: true })), page, 240, textOf);
  function rack(name) {
    const all = rows.filter((row) => row.rack === name), free = all.reduce((sum, row) => sum + row.gpus.free, 0);
    return h("div", { class: "rack", role: "group", "aria-label": name || "No rack", "data-key": `/${name}` },
      h("h3", {}, name || "No rack or zone", " ", h("span", { class: "quiet" }, `${count(all.length, "node")}, ${count(free, "GPU")} free`)),
      h("ul", { class: "nodes" }, shown.filter((row) => row.rack === name).map(node)));
  }
  const legend = ["used", "shared", ...(idleUnknown ? [] : ["idle"]), "held", "free", "unusable"].map((each) => key(each, each === "idle" ? `idle: ${idleMeans}` : each));
  return card("Nodes", quiet(legend), h("div", { class: "racks" }, [...new Set(shown.map((row) => row.rack))].map(rack)),
    rest, idleUnknown && quiet(`Idle GPUs are not known: ${idleUnknown}.`));
}

const SCORES = [
  { title: "Score", kind: "name", cell: (row) => row.name },
  { title: "Value", kind: "amount", cell: (row) => number(row.value) },
  { title: "Age", kind: "amount", cell: (row) => age(row.updated) },
  { title: "Trend", cell: (row) => sparkline(row.trend) },
  { title: "Problem", kind: "wide", cell: (row) => row.problem && h("span", { class: "warn" }, row.problem) },
];

export default {
  title: ({ parts }) => parts[0] ?? "GPUs",
  feeds: ({ parts }) => [{ address: address(["dashboard", "gpus"], { cluster: parts[0] }) }],
  render(page, answer) {
    const { cluster, clusters, rows, idleUnknown, scores, labels, taints } = answer;
    const options = [...(cluster ? [] : [["", ""]]), ...clusters.map((each) => [each, each])];
    const choose = chooser("Cluster", options, cluster?.name ?? "", (name) => location.assign(link(["gpus", name])));
    if (!cluster) return heading("GPUs", clusters.length ? `There is no cluster ${page.parts[0]}.` : "No cluster has joined. Run berth join.", clusters.length > 0 && choose);
    const measured = rows.filter((row) => row.idle != null), idle = idleUnknown ? null : measured.reduce((sum, row) => sum + row.idle, 0);
    const note = idleUnknown ? "not known" : measured.length < rows.length ? `on the ${count(measured.length, "node")} measured` : "of the used ones";
    return [
      heading([cluster.name, " ", state(cluster.state)], sentence(cluster.reason) || (cluster.readAt && `Read ${age(cluster.readAt)} ago.`), search("Filter nodes or pods", page), choose),
      tiles("Cluster", [...gpuTiles(cluster.gpus), { kind: "idle", label: "GPUs idle", value: number(idle), note }]),
      cluster.gpus ? map(page, answer) : card("Nodes", quiet(`The nodes of ${cluster.name} are not known. `, cluster.unknown !== cluster.reason && sentence(cluster.unknown))),
      card("Scores", quiet("Placements rank clusters by these. They run from -100 to 100, and higher is better."), scores.length ? table("Scores", SCORES, scores) : quiet("It has none.")),
      labels.length + taints.length > 0 && card("Labels and taints", taints.map((each) => tag(each, "bad")), labels.map((each) => tag(each))),
    ];
  },
};
