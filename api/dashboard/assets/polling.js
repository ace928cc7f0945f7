// Asks for the queue and the chosen job, over and over, and says when it cannot.
"use strict";

const token = new URLSearchParams(location.search).get("token");
let timer = 0;
let latestRound = 0;
let lastHeard = null;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function read(path) {
  const headers = { Authorization: `Bearer ${token}` };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(15000) });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response.json();
}

// Null if the service has no such job.
async function readJob(id) {
  try {
    return await read(`api/jobs/${id}`);
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  }
}

// The address keeps the choice, so the page does not jump to another job when this one ends.
function chosenJob({ running, queued, paused, finished }) {
  if (/^#\d+$/.test(location.hash)) return Number(location.hash.slice(1));
  const first = [...running, ...queued, ...paused, ...finished][0];
  if (first) history.replaceState(null, "", `#${first.job_id}`);
  return first?.job_id ?? null;
}

function showConnection(error) {
  const badge = document.querySelector("#connection");
  badge.dataset.state = error ? "disconnected" : "live";
  setText(badge, badge.dataset.state);
  document.body.classList.toggle("stale", Boolean(error));
  const trouble = document.querySelector("#trouble");
  trouble.hidden = !error;
  if (!error) return;
  const cause = error instanceof Refusal ? visible(error.message.trim()) : "The service does not answer.";
  const age = lastHeard === null ? "" : ` This is how things stood at ${clock(lastHeard)}.`;
  setText(trouble, `${cause.replace(/\.?$/, ".")}${age} Trying again…`);
}

function show(overview, chosen, reading) {
  const isEmpty = Object.values(overview.service.jobs).every((count) => count === 0);
  document.querySelector("#nothing").hidden = !isEmpty;
  document.querySelector("main").hidden = isEmpty;
  document.querySelector("#job").hidden = reading === null;
  const noJob = document.querySelector("#no-job");
  noJob.hidden = reading !== null || chosen === null;
  setText(noJob, `The service has no job ${chosen}.`);
  showTotals(overview.service);
  showQueue(overview, chosen);
  if (reading !== null) showJob(reading);
}

async function refresh() {
  clearTimeout(timer);
  const round = ++latestRound;
  const start = performance.now();
  try {
    const overview = await read("api/overview");
    const chosen = chosenJob(overview);
    const reading = chosen === null ? null : await readJob(chosen);
    if (round !== latestRound) return;
    show(overview, chosen, reading);
    lastHeard = Date.now() / 1000;
    showConnection(null);
  } catch (error) {
    if (round !== latestRound) return;
    showConnection(error);
  }
  // A hidden tab asks nothing, and a service that is slow to answer is asked less often.
  const pause = Math.min(Math.max(1000, 5 * (performance.now() - start)), 5000);
  if (!document.hidden) timer = setTimeout(refresh, pause);
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
