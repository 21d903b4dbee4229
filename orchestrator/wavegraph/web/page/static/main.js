// Shows the view that the address names: `#/runs?status=failed`, `#/run?id=…`.
// A view is a function of that query and of a signal that it is no longer shown. It returns its elements.

import { request } from "./api.js";
import { fill } from "./dom.js";
import { dropAllDrafts } from "./drafts.js";
import { showTrouble } from "./live.js";
import { session } from "./session.js";
import { inbox } from "./views/inbox.js";
import { log } from "./views/log.js";
import { overview } from "./views/overview.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";
import { schedules } from "./views/schedules.js";
import { scratch } from "./views/scratch.js";
import { workers } from "./views/workers.js";

const VIEWS = new Map(Object.entries({ overview, runs, run, inbox, schedules, workers, log, scratch }));
const main = document.querySelector("main");
let shown = new AbortController();

function show() {
  const [, name, query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const view = VIEWS.get(name) ?? overview;
  const parameters = new URLSearchParams(query);
  shown.abort();
  shown = new AbortController();
  showTrouble("");
  fill(main, view({ ...Object.fromEntries(parameters), label: parameters.getAll("label") }, shown.signal));
  document.title = `${main.querySelector("h1").textContent} · wavegraph`;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#/${view === run ? "runs" : view.name}` ? "page" : null;
  }
}

addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
show();

const signOut = document.getElementById("sign-out");
document.body.classList.toggle("read-only", Boolean(session.read_only));
document.getElementById("who").textContent = session.name ?? "";
signOut.hidden = !session.token_required;
signOut.addEventListener("click", () =>
  request("v1/session", { method: "DELETE" }).then(
    () => {
      dropAllDrafts();
      location.assign("sign-in");
    },
    (error) => showTrouble(error.message),
  ),
);
