// Each view gives its address in the API, its elements, and a function that shows an answer.
import { chart, sparkline } from "./charts.js";
import { h, redraw, tag } from "./dom.js";
import { table } from "./table.js";

const TONES = { Running: "good", Succeeded: "quiet", Failed: "bad", Degraded: "bad", Unreachable: "bad" };
const path = (...parts) => parts.map(encodeURIComponent).join("/");
const field = (title, name, more = {}) => ({ title, value: (row) => row[name], ...more });
const explained = (kind) => (row) => h("a", { href: `#${path("explain", kind, row.namespace, row.name)}` }, row.name);
const heading = (title, text) => [h("h1", {}, title), h("p", { class: "quiet" }, text)];

function score(cell) {
  if (!cell) return h("span", { class: "quiet" }, "none");
  const note = cell.problem ? tag(cell.problem, "warn") : h("small", {}, cell.age && `${cell.age} ago`);
  return h("span", { class: "score" }, h("b", {}, cell.value), sparkline(cell.trend), note);
}

export function clusters() {
  const list = table("clusters", "No cluster has joined. Run berth join."), more = h("p", { class: "quiet" });
  return {
    address: "dashboard/clusters",
    elements: [heading("Clusters", "Scores run from -100 to 100, and higher is better. Trends begin when this server starts."), list.element, more],
    show({ rows, scores, hidden }) {
      const own = (name) => name.slice(name.indexOf("/") + 1);
      const title = (name) => (scores.some((other) => other !== name && own(other) === own(name)) ? name : own(name));
      const columns = [
        field("Cluster", "name"),
        ...scores.map((name) => ({ title: title(name), highFirst: true, value: (row) => row.scores[name]?.value, cell: (row) => score(row.scores[name]) })),
        field("Taints", "taints", { cell: (row) => row.taints.map((each) => tag(each, "bad")) }),
        field("Labels", "labels", { cell: (row) => row.labels.map((each) => tag(each)) }),
      ];
      list.show(columns, rows);
      more.textContent = hidden ? `berth score list has ${hidden} more scores.` : "";
    },
  };
}

export function placements() {
  const list = table("Placements", "There is no Placement.");
  const rank = ({ cluster, total, selected }) => tag(`${selected ? "✓ " : ""}${cluster} ${total}`, selected ? "good" : "quiet");
  const columns = [
    field("Placement", "name", { cell: explained("placement") }),
    field("Namespace", "namespace"),
    field("State", "message", { cell: (row) => (row.satisfied ? tag("Satisfied", "good") : [tag("Unsatisfied", "warn"), row.message]) }),
    field("Selected", "selected", { cell: (row) => `${row.selected} of ${row.ranked}` }),
    { title: "Ranking", value: (row) => row.ranking.map(({ cluster }) => cluster).join(), cell: (row) => row.ranking.map(rank) },
  ];
  const elements = [heading("Placements", "Each as it would be decided now, with its best clusters and their totals."), list.element];
  return { address: "dashboard/placements", elements, show: ({ rows }) => list.show(columns, rows) };
}

export function jobs() {
  const list = table("Jobs", "No Job has a queue."), queueList = table("queues", "There is no ClusterQueue."), more = h("p", { class: "quiet" });
  const columns = [
    field("Job", "name", { cell: explained("job") }),
    field("Namespace", "namespace"),
    field("Queue", "queue", { cell: (row) => tag(row.queue) }),
    field("Cluster", "cluster"),
    field("State", "state", { cell: (row) => tag(row.state, TONES[row.state] ?? "warn") }),
    field("Age", "created", { highFirst: true, cell: (row) => row.age }),
    field("Reason", "reason"),
  ];
  const queueColumns = [
    field("ClusterQueue", "name"),
    field("State", "message", { cell: (row) => [row.active ? tag("Active", "good") : tag("Inactive", "bad"), row.message] }),
    field("Waiting", "pending"),
    field("Admitted", "admitted"),
    field("In use", "used", { cell: (row) => row.used.map((each) => tag(each)) }),
  ];
  return {
    address: "dashboard/jobs",
    elements: [heading("Jobs", "Open one to see why it is where it is."), list.element, more, h("h2", {}, "Queues"), queueList.element],
    show({ rows, queues, hidden }) {
      list.show(columns, rows);
      queueList.show(queueColumns, queues);
      more.textContent = hidden ? `berth jobs has ${hidden} older ones.` : "";
    },
  };
}

export function gpus(name = "") {
  const list = table("nodes", "No node here has GPUs.");
  const chooser = h("select", { onchange: () => location.assign(`#${path("gpus", chooser.value)}`) });
  const label = h("label", { hidden: true }, "Cluster ", chooser);
  const use = (row) => [h("meter", { max: row.total, value: row.used, "aria-hidden": true }), `${row.used} of ${row.total}`];
  const columns = [
    field("Node", "name", { cell: (row) => [row.name, " ", row.cordoned && tag("cordoned", "warn")] }),
    field("GPUs requested", "used", { highFirst: true, cell: use }),
    { title: "Free", highFirst: true, value: (row) => row.total - row.used },
  ];
  return {
    address: `dashboard/gpus?cluster=${encodeURIComponent(name)}`,
    elements: [heading("GPUs", "What the pods on each node request."), label, list.element],
    show({ rows, cluster, clusters }) {
      redraw(chooser, clusters.map((each) => h("option", { selected: each === cluster ? "" : null }, each)));
      label.hidden = !clusters.length;
      list.show(columns, rows);
    },
  };
}

function policy({ cluster, name, mode, units, messages, samples }) {
  const demand = ([resource, unit]) => {
    const known = samples.filter((each) => each.resources[resource]);
    const of = (figure) => known.map((each) => each.resources[resource][figure]);
    const band = known.map(({ resources }) => Math.max(resources[resource].forecast ?? 0, resources[resource].demand));
    if (!band.some(Boolean)) return null;
    return chart(`${resource}, ${unit}`, known.map(({ time }) => time), [
      ...(of("forecast").some((value) => value != null) ? [{ name: "forecast", label: "Forecast up to", values: band, floor: of("demand") }] : []),
      { name: "ready", label: "Ready", values: of("ready") },
      { name: "demand", label: "Demand", values: of("demand") },
    ]);
  };
  const nodes = () =>
    chart("Nodes", samples.map(({ time }) => time), [
      { name: "ready", label: "Ready", values: samples.map((each) => each.nodes.ready) },
      { name: "desired", label: "Desired", values: samples.map((each) => each.nodes.desired ?? 0) },
    ]);
  const title = h("h3", {}, cluster ? `${name} on ${cluster} ` : `${name} `, tag(mode, mode === "Act" ? "good" : "quiet"));
  const charts = samples.length > 1 ? h("div", { class: "charts" }, Object.entries(units).map(demand), nodes()) : h("p", { class: "quiet" }, "There are too few samples for a chart yet.");
  return h("div", { class: "card" }, title, messages.map((each) => h("p", {}, each)), charts);
}

export function sizing() {
  const cards = h("div");
  const none = () => h("p", { class: "card quiet" }, "There is no SizingPolicy on the hub, or on a cluster that is annotated berth.dev/elastic.");
  return {
    address: "dashboard/sizing",
    elements: [heading("Sizing", "Up to an hour, since this server started. The band reaches up to the peak that is forecast within a boot time."), cards],
    show: ({ rows, failures }) => redraw(cards, failures.map((each) => h("p", { class: "warn" }, each)), rows.length ? rows.map(policy) : none()),
  };
}

function section({ title, text, columns, rows }) {
  const head = h("thead", {}, h("tr", {}, columns.map((each) => h("th", { scope: "col" }, each))));
  const body = h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))));
  return h("div", { class: "card" }, h("h3", {}, title), text.map((each) => h("p", {}, each)), rows.length > 0 && h("table", {}, head, body));
}

export function explain(kind, namespace, name) {
  const body = h("div");
  const part = (title, content) => content.length > 0 && h("section", { "aria-label": title }, h("h2", {}, title), content);
  return {
    address: path("explain", kind, namespace, name),
    under: `${kind}s`,
    seconds: 15,
    elements: [h("h1", {}, `${namespace}/${name}`), body],
    show: ({ verdict, recorded, now, advice }) =>
      redraw(
        body,
        h("p", {}, verdict),
        part("What would help", advice.map((each) => h("p", { class: "card" }, each))),
        part("As recorded", recorded.map(section)),
        part("If decided now", now.map(section)),
      ),
  };
}
