// Shows the view that the address names, and keeps it current.
//
// A view has a title, `feeds` and `render`. A feed is an address to ask again and again, and `render` draws
// their answers. The first feed is the view's own; the others may fail without spoiling it.
import { ask, token } from "./api.js";
import { h, redraw } from "./dom.js";
import { clock, sentence } from "./format.js";
import { quiet } from "./parts.js";
import { current, link } from "./route.js";
import clusters from "./views/clusters.js";
import explain from "./views/explain.js";
import gpus from "./views/gpus.js";
import job from "./views/job.js";
import jobs from "./views/jobs.js";
import placements from "./views/placements.js";
import sizing from "./views/sizing.js";
import teams from "./views/teams.js";
import usage from "./views/usage.js";

const VIEWS = { clusters, teams, jobs, job, gpus, usage, sizing, placements, explain };
const find = (selector) => document.querySelector(selector);
const [main, notices, updated, login] = ["main", "#notices", "#updated", "#login"].map(find);
const session = { views: Object.keys(VIEWS), namespaces: [], seesAll: true };
let leave = () => {};

function tell(messages, isStale = false) {
  redraw(notices, messages.map((each) => h("p", {}, sentence(each))));
  main.classList.toggle("stale", isStale);
}

function clear(...content) {
  main.replaceChildren(...content);
  updated.textContent = "";
  tell([]);
}

function askForToken(problem) {
  leave();
  token.forget();
  clear();
  tell(problem ? [problem] : []);
  login.hidden = false;
  find("nav").hidden = find("#sign-out").hidden = true;
  login.elements.token.focus();
}

// Asks at once, and again after a pause that grows with the time that the answer took.
function poll({ address, seconds = 2, deadline }, onAnswer, onError) {
  let timer, isOn = true;
  (async function next() {
    const started = performance.now();
    const [answer, error] = await ask(address, deadline).then((found) => [found], (failure) => [null, failure]);
    if (!isOn) return;
    const pause = answer?.loading ? 500 : Math.max(1000 * seconds, error ? 0 : 3 * (performance.now() - started));
    timer = setTimeout(function whenVisible() {
      if (document.hidden) timer = setTimeout(whenVisible, 500);
      else next();
    }, pause);
    if (error) onError(error);
    else onAnswer(answer);
  })();
  return { address, stop: () => { isOn = false; clearTimeout(timer); } };
}

function open() {
  leave();
  const { parts: [wanted, ...parts], query } = current();
  const name = Object.hasOwn(VIEWS, wanted) ? wanted : session.views[0], view = VIEWS[name];
  const page = { parts, query, session, set }, answers = [], polls = [];
  let shownAt = null;

  function set(changes) {
    history.replaceState(null, "", link([name, ...parts], { ...page.query, ...changes }));
    page.query = current().query;
    follow();
    draw();
  }

  const draw = () => answers[0] && redraw(main, view.render(page, ...answers));

  function show(answer) {
    if (!answer.loading) {
      [answers[0], shownAt] = [answer, clock(answer.updated ?? Date.now() / 1000)];
      updated.textContent = answer.updated === 0 ? "" : `Updated ${shownAt}`;
      draw();
    }
    const stale = answer.stale ? [`The hub cannot be reached.${answers[0] && answer.updated ? ` This is from ${shownAt}.` : ""}`] : [];
    tell([...stale, ...(answer.problems ?? [])], answer.stale ?? false);
  }

  function fail(error, index) {
    if (error.status === 401) return askForToken(token.get() && error.message);
    if (index) {
      answers[index] = { error: sentence(error.message) };
      return draw();
    }
    // What may no longer be seen, or is gone, is not left on the page.
    if (!answers[0] || error.status < 500) {
      answers[0] = null;
      clear();
    }
    tell([answers[0] ? `${sentence(error.message)} This is from ${shownAt}.` : error.message], true);
  }

  function follow() {
    view.feeds(page).forEach((feed, index) => {
      if (polls[index]?.address === feed.address) return;
      polls[index]?.stop();
      const keep = (answer) => answer.loading || ((answers[index] = answer) && draw());
      polls[index] = poll(feed, index ? keep : show, (error) => fail(error, index));
    });
  }

  leave = () => polls.forEach((each) => each.stop());
  document.title = `${view.title(page)} · berth`;
  login.hidden = true;
  find("nav").hidden = false;
  find("#sign-out").hidden = !token.get();
  for (const each of document.querySelectorAll("nav a")) {
    each.ariaCurrent = each.hash === `#${view.under?.(page) ?? name}` ? "page" : null;
    each.hidden = !session.views.includes(each.hash.slice(1));
  }
  clear(quiet("Loading…"));
  follow();
}

// Without a token every view is open, so the first need not wait for the session.
async function start() {
  const hasToken = Boolean(token.get());
  if (!hasToken) open();
  try {
    Object.assign(session, await ask("dashboard/session"));
  } catch (error) {
    if (hasToken && (error.status === 401 || error.status === 403)) return askForToken(error.message);
  }
  if (hasToken) open();
}

function setTheme(name) {
  document.documentElement.dataset.theme = name;
  localStorage.setItem("theme", name);
}

find("#theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark");
};
find("#skip").onclick = () => main.focus();
find("#sign-out").onclick = () => askForToken();
login.onsubmit = (event) => {
  event.preventDefault();
  const isKept = token.keep(login.elements.token.value.trim());
  login.reset();
  if (isKept) start();
  else tell(["That is not a whole token: it has a space, or a character such as “…”. Copy it again."]);
};
addEventListener("hashchange", () => {
  open();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("keydown", (event) => {
  const filter = find("main input[type=search]");
  if (event.key === "/" && filter && !event.target.matches("input, select")) {
    event.preventDefault();
    filter.focus();
  }
});
setTheme(localStorage.getItem("theme") ?? "");
start();
