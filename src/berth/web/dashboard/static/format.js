// Numbers and times in words. What is not known is never written as 0.

export const UNKNOWN = "–";

export const number = (value, digits = 2) => value?.toLocaleString("en", { maximumFractionDigits: digits }) ?? UNKNOWN;

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const date = (time) => new Date(typeof time === "number" ? 1000 * time : time);

export function span(seconds) {
  if (seconds == null) return UNKNOWN;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  return `${Math.max(Math.floor(seconds / size), 0)}${unit}`;
}

export const age = (time) => (time == null ? UNKNOWN : span((Date.now() - date(time)) / 1000));

export const clock = (time) => date(time).toLocaleTimeString([], { hourCycle: "h23" });

export const moment = (time) =>
  date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

// A first word that is a name, such as minReplicas or an address, keeps its spelling.
export const sentence = (text) =>
  text && text.replace(/^[a-z](?=[a-z]*[ ,])/, (first) => first.toUpperCase()) + (/[.!?]$/.test(text) ? "" : ".");
