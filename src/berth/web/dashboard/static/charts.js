// Charts over time. The drawing stretches to its box, and its labels are text around it.
import { h, svg } from "./dom.js";
import { clock, moment, number } from "./format.js";
import { key } from "./parts.js";

export function sparkline(values) {
  if (values.length < 2) return null;
  const low = Math.min(...values), range = Math.max(...values) - low;
  const points = values.map((value, index) => `${1 + (54 * index) / (values.length - 1)},${15 - (14 * (value - low)) / range}`);
  const label = `From ${values[0]} to ${values.at(-1)}`;
  return svg("svg", { width: 56, height: 16, role: "img", "aria-label": label }, svg("polyline", { class: "line used", points: points.join(" ") }));
}

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 5, 6, 8, 10].map((each) => each * unit).find((each) => each >= value);
}

// Each value lasts from its time to the next, and null is a gap. A series has a colour, a label and values.
// It is a line, or with `area` is stacked on the areas before it. The axis ends at `until`.
export function chart(title, times, series, until = times.at(-1)) {
  const stacked = times.map(() => 0);
  const layers = series.map((each) => {
    const floor = [...stacked];
    return { ...each, floor, tops: each.area ? each.values.map((value, index) => (stacked[index] += value)) : each.values };
  });
  const highest = roundedUp(Math.max(1, ...layers.flatMap(({ tops }) => tops)));
  const x = (index) => ((100 * (times[Math.min(index, times.length - 1)] - times[0])) / (until - times[0] || 1)).toFixed(2);
  const y = (value) => (100 - (100 * value) / highest).toFixed(2);
  function shape({ kind, area, tops, floor }) {
    const box = (top, index) => `M${x(index)},${y(floor[index])}V${y(top)}H${x(index + 1)}V${y(floor[index])}Z`;
    const step = (top, index) => (top == null ? "" : `${tops[index - 1] == null ? "M" : "L"}${x(index)},${y(top)}H${x(index + 1)}`);
    return svg("path", { class: `${area ? "area" : "line"} ${kind}`, d: tops.map(area ? box : step).join("") });
  }
  const when = until - times[0] > 12 * 3600 ? moment : clock;
  const peaks = series.map(({ label, values }) => `${label}: at most ${number(Math.max(0, ...values))}`).join(". ");
  return h("figure", { "data-key": title },
    h("figcaption", {}, h("b", {}, title), series.map(({ kind, label }) => key(kind, label))),
    h("div", { class: "plot" },
      h("div", { class: "levels" }, h("span", {}, number(highest)), h("span", {}, 0)),
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": peaks }, layers.map(shape)),
      h("div", { class: "times" }, h("span", {}, when(times[0])), h("span", {}, when(until)))));
}
