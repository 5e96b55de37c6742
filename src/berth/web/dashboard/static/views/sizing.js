// Each SizingPolicy's demand, and each of its groups with every resize and its reason.
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { age, count, moment, number, sentence } from "../format.js";
import { heading, quiet, search, state, tag } from "../parts.js";
import { link } from "../route.js";
import { paged } from "../table.js";

const HUB = "(hub)", RECENT_SECONDS = 60;

// Figures are current only while the sizer is known to run.
function liveness({ failure, isRunning, changedAt }) {
  const last = changedAt ? `Its figures last changed ${age(changedAt)} ago.` : "Its figures have not changed since this server first read them.";
  if (failure) return ["Unreachable", `The cluster cannot be read, so these figures are old: ${sentence(failure)}`];
  if (isRunning == null && Date.now() / 1000 - changedAt < RECENT_SECONDS) return ["Running", ""];
  if (isRunning == null) return ["Unconfirmed", `${last} The sizer may have stopped: the hub's credential cannot read its Lease.`];
  return isRunning ? ["Running", ""] : ["Stopped", "No sizer runs on this cluster, so these figures are old. Run berth sizer."];
}

function resize({ time, before, after, reason }) {
  const change = before != null ? `From ${before} to ${after}` : after != null ? `To ${after}` : "Resized";
  return h("li", {}, h("b", {}, change), " ", h("time", { datetime: time }, moment(time)), quiet(sentence(reason) || "The reason is in the cluster's Events: it came before this server looked."));
}

function group({ kind, namespace, name, min, max, now, history, resizes }, cluster, draw) {
  const counts = ["ready", "booting", "failed", "unusable", "leaving"].filter((each) => now?.[each] || each === "ready");
  const href = link(["explain", "nodegroup", namespace, name], { cluster: cluster !== HUB && cluster });
  return h("div", { class: "part halves", role: "group", "aria-label": name, "data-key": `${kind}/${namespace}/${name}` },
    h("div", {},
      h("h3", {}, h("a", { href }, name), " ", h("span", { class: "quiet" }, `${kind}, ${min} to ${max} nodes`)),
      now ? h("p", {}, `${counts.map((each) => `${now[each]} ${each}`).join(", ")}. It should have ${now.desired}: ${now.message}`) : quiet("The sizer has not looked at it."),
      resizes.length ? h("ol", { class: "timeline" }, resizes.map(resize)) : quiet("berth has not resized it.")),
    now && draw("Nodes", [{ kind: "free", label: `Ready ${now.ready}`, values: history.ready }, { kind: "guarantee", label: `Desired ${now.desired}`, values: history.desired }]));
}

function policy(row) {
  const { cluster, name, mode, troubles, pool, times, resources, groups } = row, [condition, caveat] = liveness(row);
  function draw(title, series) {
    if (times.length > 1) return chart(title, times, series, caveat ? Math.max(Date.now() / 1000, times.at(-1)) : undefined);
    return h("p", {}, h("b", {}, title), " ", h("span", { class: "quiet" }, series.map(({ label }) => label).join(", ")));
  }
  const demand = ({ now, history }) => draw(`${now.name}, ${now.unit}`, [
    { kind: "free", label: `Ready ${number(now.ready, 0)}`, values: history.ready },
    { kind: "used", label: `Demand ${number(now.current, 0)}`, values: history.current },
    { kind: "borrowed", label: now.forecast == null ? "No forecast" : `Forecast ${number(now.forecast, 0)}`, values: history.forecast },
  ]);
  const title = `${name} on ${cluster}`;
  return h("section", { class: "card", "aria-label": title, "data-key": title },
    h("h2", {}, title, " ", state(condition), tag(mode === "Act" ? "resizes" : "only recommends")),
    [caveat, ...troubles].filter(Boolean).map((each) => h("p", { class: "warn" }, sentence(each))),
    h("div", { class: "charts" }, resources.map(demand)),
    pool && h("p", { class: "part" }, `The pool has ${count(pool.nodes, "node")} and ${count(pool.placeholders, "placeholder")}, and should have ${pool.desired}, decided by ${pool.decidedBy}.`),
    groups.map((each) => group(each, cluster, draw)));
}

export default {
  title: () => "Sizing",
  feeds: () => [{ address: "dashboard/sizing", seconds: 3 }],
  render(page, { rows, unknown, unread, limit }) {
    const [shown, rest] = paged(rows, page, 10, (row) => `${row.name} ${row.cluster}`);
    const names = unknown.slice(0, 5).join(", ") + (unknown.length > 5 ? ` and ${number(unknown.length - 5)} more` : "");
    const gaps = [
      unknown.length > 0 && `The policies of ${names} are not known: the overview says why.`,
      unread > 0 && `Still reading ${count(unread, "cluster")}.`,
      limit && `Only ${limit} clusters are followed.`,
    ].filter(Boolean);
    return [
      heading("Sizing", "Demand, its forecast and each group's nodes, for up to an hour since this server started.", search("Filter policies", page)),
      gaps.length > 0 && h("p", { class: "warn", "data-key": "gaps" }, gaps.join(" ")),
      shown.map(policy),
      !rows.length && !gaps.length && h("div", { class: "card" }, quiet("There is no SizingPolicy on the hub or on any cluster.")),
      rest,
    ];
  },
};
