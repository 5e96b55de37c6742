// What several views are made of.
import { h } from "./dom.js";
import { number } from "./format.js";
import { link } from "./route.js";

const TONES = {
  good: ["Healthy", "Running", "Satisfied"],
  quiet: ["Succeeded", "Local"],
  busy: ["Sending", "Starting", "Stopping"],
  bad: ["Failed", "Degraded", "Unreachable", "Inactive", "Stopped"],
};
export const GPU_STATES = ["used", "held", "free", "unusable"];
export const capital = (word) => word[0].toUpperCase() + word.slice(1);

export const tag = (text, tone = "quiet") => h("span", { class: `tag ${tone}` }, text);

export const state = (name) => tag(name, Object.keys(TONES).find((tone) => TONES[tone].includes(name)) ?? "warn");

export const quiet = (...text) => h("p", { class: "quiet" }, text);

export const heading = (title, text, ...tools) =>
  h("div", { class: "heading", "data-key": "heading" }, h("div", {}, h("h1", {}, title), quiet(text)), h("div", { class: "tools" }, tools));

export const card = (title, ...content) =>
  h("section", { class: "card", "aria-label": title, "data-key": title }, h("h2", {}, title), content);

export const jobLink = ({ kind, namespace, name }, text = name) => h("a", { href: link(["job", kind, namespace, name]) }, text);

export const key = (kind, text) => h("span", { class: "key" }, h("i", { class: `fill ${kind}` }), text);

// A tile has a label and a value, and may have a colour, a note and an address.
export const tiles = (name, list) =>
  h("dl", { class: "tiles", "aria-label": name, "data-key": name }, list.filter(Boolean).map(({ label, value, kind, note, href }) =>
    h("div", {}, h("dt", {}, kind ? key(kind, label) : label), h("dd", {}, h(href ? "a" : "span", { class: "value", href }, value), note && h("small", {}, note)))));

// Segments are pairs of a colour and an amount. The figures stand beside it as text.
export const bar = (segments, whole, mark) =>
  h("span", { class: "bar", "aria-hidden": "true" },
    segments.filter(([, amount]) => amount > 0).map(([kind, amount]) => h("i", { class: `fill ${kind}`, style: `width: ${(100 * amount) / whole}%` })),
    mark != null && h("b", { style: `left: ${(100 * mark) / (whole || 1)}%` }));

export const gpuTotal = (gpus) => GPU_STATES.reduce((sum, each) => sum + gpus[each], 0);

export const gpuTiles = (gpus) => {
  const notes = { used: "by a pod", held: "for a Job to come", free: "for the next Job", unusable: "down or cordoned" };
  return GPU_STATES.map((kind) => ({ kind, label: `GPUs ${kind}`, value: number(gpus?.[kind]), note: gpus ? notes[kind] : "not known" }));
};

export const search = (label, page, name = "filter") =>
  h("input", { type: "search", "data-key": name, placeholder: label, "aria-label": label, value: page.query[name] ?? "", oninput: ({ target }) => page.set({ [name]: target.value, page: 0 }) });

// Options are pairs of a value and its text.
export const chooser = (label, options, chosen, choose) =>
  h("label", { "data-key": label }, h("span", { class: "quiet" }, label),
    h("select", { "aria-label": label, onchange: ({ target }) => choose(target.value) }, options.map(([value, text]) => h("option", { value, selected: `${value}` === `${chosen}` }, text))));

export const period = (page, usual) =>
  chooser("Last", [[1, "hour"], [24, "day"], [168, "7 days"], [720, "30 days"], [2160, "90 days"]], page.query.hours ?? usual, (hours) => page.set({ hours }));

// A part of a page that has its own request, and so may fail alone.
export const loaded = (answer, render) => (answer?.error ? h("p", { class: "warn" }, answer.error) : answer ? render(answer) : quiet("Loading…"));
