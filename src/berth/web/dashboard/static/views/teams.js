// Each ClusterQueue's guarantee, use, borrowing and waits, as bars and over time.
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { age, number, sentence, span } from "../format.js";
import { bar, heading, key, period, quiet, search, state, tag } from "../parts.js";
import { address, link } from "../route.js";
import { paged } from "../table.js";

function quota({ flavor, resource, isGpu, isUnlimited, guarantee, used, borrowed, available, spelt }) {
  const said = (name, amount) => (resource === "cpu" || isGpu ? number(amount) : spelt[name]);
  const more = available ? `${said("available", available)} more available` : "no more available";
  return h("div", { class: "quota", role: "group", "aria-label": `${resource} of ${flavor}` },
    h("span", {}, h("b", {}, flavor), " ", h("span", { class: "quiet" }, resource)),
    isUnlimited ? h("span", {}, h("b", {}, said("used", used)), h("span", { class: "quiet" }, ", no limit")) : h("span", {}, h("b", {}, `${said("used", used)} of ${said("guarantee", guarantee)}`),
      borrowed > 0 && `, ${said("borrowed", borrowed)} borrowed`, h("span", { class: "quiet" }, `, ${more}`)),
    !isUnlimited && bar([["used", used - borrowed], ["borrowed", borrowed]], Math.max(guarantee, used), guarantee));
}

function history({ quotas, gpuHistory, waitHistory }, times) {
  if (!gpuHistory) return quiet("Only a standalone hub keeps the record that the charts are drawn from.");
  const guarantee = quotas.reduce((sum, each) => sum + (each.isGpu ? each.guarantee : 0), 0);
  return [
    chart("GPUs", times, [
      { kind: "used", label: "used", area: true, values: gpuHistory.map((each) => Math.min(each, guarantee)) },
      ...(quotas.some((each) => each.isGpu && each.isUnlimited) ? [] : [
        { kind: "borrowed", label: "above", area: true, values: gpuHistory.map((each) => Math.max(each - guarantee, 0)) },
        { kind: "guarantee", label: "guarantee now", values: gpuHistory.map(() => guarantee) },
      ]),
    ]),
    chart("Jobs", times, [{ kind: "held", label: "waiting", area: true, values: waitHistory }]),
  ];
}

function team(row, times) {
  const { name, cohort, problem, admitted, waiting, waitingSince, totals, quotas } = row;
  const fact = (label, value) => h("div", {}, h("dt", {}, label), h("dd", {}, value));
  const jobs = (amount, query) => h("a", { href: link(["jobs"], { team: name, ...query }) }, number(amount));
  return h("section", { class: "card team", "aria-label": name, "data-key": name },
    h("div", {},
      h("h2", {}, name, " ", cohort && tag(`cohort ${cohort}`), problem && state("Inactive")),
      problem && h("p", { class: "bad" }, sentence(problem)),
      quotas.toSorted((a, b) => b.isGpu - a.isGpu).map(quota),
      h("dl", { class: "facts" },
        fact("Admitted", jobs(admitted)),
        fact("Waiting", jobs(waiting, { state: "Waiting", order: "place" })),
        fact("Longest wait", age(waitingSince)),
        fact("90% started within", span(totals?.p90WaitSeconds)))),
    history(row, times));
}

export default {
  title: () => "Teams",
  feeds: ({ query }) => [{ address: address(["dashboard", "teams"], { hours: query.hours }), seconds: 3 }],
  render(page, { rows, times }) {
    const [shown, rest] = paged(rows, page, 20, (row) => `${row.name} ${row.cohort}`);
    const text = [key("guarantee", "a ClusterQueue's guarantee"), key("used", "used within it"), key("borrowed", "borrowed from its cohort")];
    return [
      heading("Teams", text, search("Filter teams", page), period(page, 24)),
      rows.length ? shown.map((row) => team(row, times)) : h("div", { class: "card" }, quiet("There is no ClusterQueue.")),
      rest,
    ];
  },
};
