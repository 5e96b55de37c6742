// One job: when it should start, what would help, what has happened to it, and its logs.
import { h } from "../dom.js";
import { age, clock, moment, number, sentence } from "../format.js";
import { card, chooser, heading, loaded, quiet, state, tiles } from "../parts.js";
import { address, link } from "../route.js";
import { advice, decisions, explanationFeed } from "./explain.js";

function timeline({ timeline: moments, hasEvents }) {
  const item = ({ time, title, text, is_warning: isWarning }) =>
    h("li", { class: isWarning && "warning" }, h("b", {}, title), " ", h("time", { datetime: time, title: clock(time) }, moment(time)), quiet(sentence(text)));
  return card("Timeline", h("ol", { class: "timeline" }, moments.map(item)), !hasEvents && quiet("Its Events cannot be read, so warnings may be missing."));
}

const logs = (page) => ({ pods, pod, text, note }) => [
  pods.length > 1 ? chooser("Pod", pods.map((each) => [each, each]), pod, (name) => page.set({ pod: name })) : pod && quiet(`Pod ${pod}`),
  note && quiet(sentence(note)),
  text != null && h("div", { class: "log", "data-key": "log", tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Last lines" }, h("pre", {}, text || "It has written nothing yet.")),
];

export default {
  title: ({ parts }) => parts.at(-1),
  under: () => "jobs",
  feeds: ({ parts: [kind = "", namespace = "", name = ""], query }) => [
    { address: address(["dashboard", "job", kind, namespace, name]) },
    explanationFeed("job", namespace, kind === "Job" ? name : `${kind.toLowerCase()}/${name}`),
    { address: address(["dashboard", "logs", kind, namespace, name], { pod: query.pod }), seconds: 3, deadline: 30 },
  ],
  render(page, job, explanation, log) {
    const { estimate, cluster } = job;
    const about = `${job.kind} in ${job.namespace}, queue ${job.queue}${job.user ? `, by ${job.user}` : ""}`;
    return [
      heading([job.name, " ", state(job.state)], about),
      tiles("Job", [
        estimate && { label: "Place in line", value: number(estimate.place) },
        estimate && { label: "Likely to start", value: estimate.likely ? `in ${job.startsIn.split(" to ")[0]}` : "unknown", note: estimate.latest && `9 in 10 by ${moment(estimate.latest)}` },
        cluster && { label: "Cluster", value: cluster, href: page.session.views.includes("gpus") && link(["gpus", cluster]) },
        { label: "GPUs", value: number(job.gpus) },
        { label: "Priority", value: number(job.priority) },
        { label: "Age", value: age(job.created) },
      ]),
      h("div", { class: "halves", "data-key": "halves" },
        h("div", {}, card("Why", h("p", {}, sentence(job.reason) || "Nothing more is recorded."), job.start && h("p", {}, job.start)), explanation?.advice && advice(explanation)),
        timeline(job)),
      cluster && card("Logs", loaded(log, logs(page))),
      h("div", { "data-key": "decisions" }, explanation?.verdict ? decisions(explanation) : card("Explanation", loaded(explanation))),
    ];
  },
};
