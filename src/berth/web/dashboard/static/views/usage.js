// GPU-hours, cost, waits and lost work, as `berth usage` gives them.
import { chart } from "../charts.js";
import { h } from "../dom.js";
import { UNKNOWN, number, span } from "../format.js";
import { bar, capital, chooser, heading, period, quiet, search, tiles } from "../parts.js";
import { address } from "../route.js";
import { paged, sorted, table } from "../table.js";

const money = (cost) => cost?.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }) ?? UNKNOWN;
const hours = (amount) => number(amount, amount < 100 ? 2 : 0);
const figure = (title, name, format) => ({ title, kind: "amount", order: name, value: (row) => row.totals[name], cell: (row) => format(row.totals[name]) });

export default {
  title: () => "Usage",
  feeds: ({ query }) => [{ address: address(["dashboard", "usage"], { by: query.by, hours: query.hours }), seconds: 5, deadline: 60 }],
  render(page, { rows, total, times, layers, notes }) {
    const by = page.query.by ?? "queue", colour = (name) => `series${layers.findIndex((each) => each.name === name)}`;
    const columns = [
      { title: capital(by), kind: "name", order: "name", value: (row) => row.name, cell: (row) => row.name || "(not recorded)" },
      { title: "Share", kind: "wide", cell: (row) => bar([[colour(row.name), row.totals.gpuHours]], total.gpuHours) },
      figure("GPU-hours", "gpuHours", hours),
      figure("Cost", "cost", money),
      figure("Jobs", "jobs", number),
      figure("Mean wait", "meanWaitSeconds", span),
      figure("90% wait", "p90WaitSeconds", span),
      figure("Preemptions", "preemptions", number),
      figure("Lost GPU-hours", "lostGpuHours", hours),
    ];
    const [shown, rest] = paged(sorted(rows, columns, page), page, 50);
    const series = layers.map(({ name, values }) => ({ kind: name == null ? "series-1" : colour(name), label: name == null ? "others" : name || "(not recorded)", area: true, values }));
    return [
      heading("Usage", "Who used the fleet's GPUs, at what cost, and what work preemption and failures lost.", search("Filter", page),
        chooser("By", ["queue", "namespace", "user", "cluster"].map((each) => [each, each]), by, (name) => page.set({ by: name, page: 0 })), period(page, 720)),
      rows.length === 0 ? h("div", { class: "card" }, quiet("No job ran in that time. Only a standalone hub keeps records.")) : [
        tiles("Total", [
          { label: "GPU-hours", value: hours(total.gpuHours) },
          { label: "Cost", value: money(total.cost), note: total.cost == null && "not known" },
          { label: "Jobs", value: number(total.jobs) },
          { label: "Mean wait", value: span(total.meanWaitSeconds) },
          { label: "Lost GPU-hours", value: hours(total.lostGpuHours) },
        ]),
        h("div", { class: "card tall" }, chart("GPUs in use", times, series)),
        h("div", { class: "card" }, table("Usage", columns, shown, { keyOf: (row) => `/${row.name}`, page }), rest, notes.map((each) => quiet(each))),
      ],
    ];
  },
};
