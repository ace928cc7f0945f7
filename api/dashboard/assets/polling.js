// Asks for the queue and the chosen job or ranking, over and over, and says when it cannot.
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

// The curves of a job that has succeeded no longer change.
const finalCurves = new Map();

async function readCurves({ job_id: id, state }) {
  const curves = finalCurves.get(id) ?? (await read(`api/curves/${id}`));
  if (state === "succeeded") finalCurves.set(id, curves);
  return curves;
}

// A job's id, or a ranking's key. The address keeps the choice, so the page does not jump when a job ends.
function choiceIn({ running, queued, paused, finished, rankings }) {
  if (/^#\d+$/.test(location.hash)) return Number(location.hash.slice(1));
  if (rankings.some((ranking) => `#${keyOf(ranking)}` === location.hash)) return location.hash.slice(1);
  const first = [...running, ...queued, ...paused, ...finished][0];
  if (!first) return null;
  const ranking = rankings.find(({ jobs }) => jobs.some((job) => job.job_id === first.job_id));
  const chosen = ranking ? keyOf(ranking) : first.job_id;
  history.replaceState(null, "", `#${chosen}`);
  return chosen;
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

function show(overview, chosen, reading, ranking, curves) {
  const isEmpty = Object.values(overview.service.jobs).every((count) => count === 0);
  document.querySelector("#nothing").hidden = !isEmpty || overview.steps !== null;
  document.querySelector("main").hidden = isEmpty;
  document.querySelector("#job").hidden = reading === null;
  document.querySelector("#ranking").hidden = !ranking;
  const noJob = document.querySelector("#no-job");
  noJob.hidden = reading !== null || typeof chosen !== "number";
  setText(noJob, `The service has no job ${chosen}.`);
  showTotals(overview.service);
  showSteps(overview.steps);
  showQueue(overview, chosen);
  if (reading !== null) showJob(reading);
  if (ranking) showRanking(ranking, curves);
}

async function refresh() {
  clearTimeout(timer);
  const round = ++latestRound;
  const start = performance.now();
  try {
    const overview = await read("api/overview");
    const chosen = choiceIn(overview);
    const reading = typeof chosen === "number" ? await readJob(chosen) : null;
    const ranking = overview.rankings.find((each) => keyOf(each) === chosen);
    const curves = await Promise.all((ranking?.jobs ?? []).slice(0, MOST_CURVES).map(readCurves));
    if (round !== latestRound) return;
    show(overview, chosen, reading, ranking, curves);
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
