// Shows the view that the address names, and keeps it current.
import { h, redraw } from "./dom.js";
import * as views from "./views.js";

const [main, notices, pulse, login, theme] = ["main", "#notices", "#pulse", "#login", "#theme"].map((each) => document.querySelector(each));
const DEADLINE_MS = 60_000;
let leave = () => {};

async function ask(address) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/v1/${address}`, { headers, signal: AbortSignal.timeout(DEADLINE_MS) }).catch(() => {
    throw new Error("berth serve does not answer.");
  });
  login.hidden = response.status !== 401 && response.status !== 403;
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(typeof body.detail === "string" ? body.detail : `The server answered ${response.status}.`);
  return body;
}

function tell(messages, isStale) {
  redraw(notices, messages.map((each) => h("p", {}, each)));
  main.classList.toggle("stale", isStale);
}

function addressParts() {
  try {
    return location.hash.slice(1).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

function open() {
  leave();
  const [wanted, ...parameters] = addressParts();
  const name = wanted in views ? wanted : "clusters";
  const view = views[name](...parameters);
  let timer, isOpen = true, shownAt = null;
  leave = () => { isOpen = false; clearTimeout(timer); };
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view.under ?? name}` ? "page" : null;
  const waiting = h("p", { class: "quiet" }, "Loading…");
  main.replaceChildren(waiting);
  tell([], false);

  async function refresh() {
    try {
      const answer = await ask(view.address);
      if (!isOpen) return;
      if (!answer.loading) {
        if (!shownAt) main.replaceChildren(...view.elements.flat());
        view.show(answer);
        shownAt = new Date().toLocaleTimeString();
        pulse.textContent = `Updated ${shownAt}`;
      }
      const stale = answer.stale ? ["The hub cannot be reached, so this may be out of date."] : [];
      tell([...stale, ...(answer.problems ?? [])], Boolean(answer.stale));
    } catch (error) {
      if (!isOpen) return;
      waiting.remove();
      tell([shownAt ? `${error.message} This is from ${shownAt}.` : error.message], true);
    }
    timer = setTimeout(refresh, 1000 * (view.seconds ?? 2));
  }
  refresh();
}

function setTheme(name) {
  document.documentElement.dataset.theme = name;
  localStorage.setItem("theme", name);
}

theme.addEventListener("click", () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark");
});
login.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", login.elements.token.value.trim());
  login.reset();
  open();
});
addEventListener("hashchange", () => { open(); main.focus(); });
setTheme(localStorage.getItem("theme") ?? "");
open();
