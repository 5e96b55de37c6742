import { h, svg } from "./dom.js";

const WIDTH = 420, HEIGHT = 150, LEFT = 64, TOP = 8, BOTTOM = 20;
const whole = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });

export function sparkline(values) {
  if (values.length < 2) return null;
  const low = Math.min(...values), range = Math.max(...values) - low;
  const points = values.map((value, index) => `${1 + (54 * index) / (values.length - 1)},${15 - (14 * (value - low)) / range}`);
  const label = `From ${values[0]} to ${values.at(-1)}`;
  return svg("svg", { width: 56, height: 16, role: "img", "aria-label": label }, svg("polyline", { class: "demand", points: points.join(" ") }));
}

// A series has a name, which is also its class, a label and values. With a floor, it is a band above that.
export function chart(title, times, series) {
  const highest = Math.max(1, ...series.flatMap(({ values }) => values));
  const x = (index) => LEFT + ((WIDTH - LEFT - 2) * (times[index] - times[0])) / (times.at(-1) - times[0] || 1);
  const y = (value) => TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / highest);
  const points = (values) => values.map((value, index) => `${x(index).toFixed(1)},${y(value).toFixed(1)}`);
  const shape = ({ name, values, floor }) =>
    floor
      ? svg("polygon", { class: name, points: [...points(values), ...points(floor).reverse()].join(" ") })
      : svg("polyline", { class: name, points: points(values).join(" ") });
  const level = (value) => [
    svg("line", { class: "rule", x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, whole.format(value)),
  ];
  const clock = (seconds, at, anchor) =>
    svg("text", { x: at, y: HEIGHT - 4, "text-anchor": anchor }, new Date(seconds * 1000).toLocaleTimeString());
  const legend = series.map(({ name, label, values }) => h("span", { class: `tag ${name}` }, `${label} ${whole.format(values.at(-1))}`));
  const drawing = [level(0), level(highest), series.map(shape), clock(times[0], LEFT, "start"), clock(times.at(-1), WIDTH, "end")];
  return h("figure", {}, h("figcaption", {}, h("b", {}, title), h("div", {}, legend)), svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": true }, drawing));
}
