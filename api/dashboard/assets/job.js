// One job: its summary, curves, ranks and log.
"use strict";

const charts = {
  loss: new Chart(document.querySelector("#loss"), fixed),
  gradNorm: new Chart(document.querySelector("#grad-norm"), fixed, { fromZero: true }),
  throughput: new Chart(document.querySelector("#throughput"), whole, { fromZero: true }),
};

// From the usual pace of the last logged steps, which one pause does not upset.
function secondsLeft(job, steps) {
  const recent = steps.slice(-21);
  const paces = recent.slice(1).map((event, at) => (event.time - recent[at].time) / (event.step - recent[at].step));
  return paces.sort((a, b) => a - b)[Math.floor(paces.length / 2)] * (job.steps - job.step);
}

function factsOf(job, steps) {
  const now = Date.now() / 1000;
  const facts = [["Step", job.steps === null ? "not started" : `${whole(job.step)} of ${whole(job.steps)}`]];
  if (job.started_at !== null) facts.push(["Elapsed", duration((job.finished_at ?? now) - job.started_at)]);
  else if (job.finished_at === null) facts.push(["Waiting", duration(now - job.submitted_at)]);
  const left = secondsLeft(job, steps);
  if (job.state === "running" && Number.isFinite(left)) facts.push(["Left", `about ${duration(left)}`]);
  if (job.learning_rate !== null) facts.push(["Learning rate", brief(job.learning_rate)]);
  if (job.eval_loss !== null) facts.push(["Evaluation loss", fixed(job.eval_loss)]);
  facts.push(["Priority", String(job.priority)]);
  if (job.runs > 1) facts.push(["Runs", whole(job.runs)]);
  if (job.owner !== null) facts.push(["Owner", visible(job.owner)]);
  facts.push(["Output", visible(job.output_dir)]);
  return facts;
}

function showSummary(job, steps) {
  const summary = document.querySelector("#summary");
  summary.dataset.state = job.state;
  setText(summary.querySelector("h2"), visible(job.name));
  setText(summary.querySelector(".badge"), stateText(job));
  setText(summary.querySelector("#job-id"), `job ${job.job_id}`);
  fillBar(summary.querySelector(".bar"), job.step, job.steps);
  const pair = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));
  setChildren(summary.querySelector("#facts"), factsOf(job, steps).map(pair));
  const error = summary.querySelector("#error");
  error.hidden = job.error === null;
  setText(error, visible(job.error ?? ""));
}

function showCurves(steps, evaluations) {
  const curve = (events, field) => events.map((event) => [event.step, event[field]]);
  charts.loss.show(curve(steps, "loss"), curve(evaluations, "eval_loss"));
  charts.gradNorm.show(curve(steps, "grad_norm"));
  charts.throughput.show(curve(steps, "tokens_per_second"));
  document.querySelector("#legend").hidden = evaluations.length === 0;
}

function rankCard(rank) {
  const details = [rank.device === "cpu" ? "CPU" : `GPU ${rank.device}`, `pid ${rank.pid}`];
  if (rank.memory_bytes > 0) details.push(memory(rank.memory_bytes));
  const card = element(
    "div",
    "rank",
    element("strong", "", `Rank ${rank.rank}`),
    element("span", "badge", rank.state),
    element("span", "quiet", details.join(" · ")),
    element("span", "quiet activity", visible(rank.activity)),
  );
  card.title = visible(rank.activity);
  card.dataset.state = rank.state;
  return card;
}

function showRanks(job) {
  const reasons = { running: "The job is reading its data.", queued: `Waiting for ${counted(job.slots, "slot")}.` };
  const none = element("p", "empty", reasons[job.state] ?? "No rank is running.");
  setChildren(document.querySelector("#ranks"), job.ranks.length > 0 ? job.ranks.map(rankCard) : [none]);
}

function logLine(event) {
  const text = event.text ?? `The job is ${stateText(event)}${event.reason ? `: ${event.reason}` : "."}`;
  const kind = event.level ?? (event.state === "failed" ? "error" : "quiet");
  return element("li", kind, element("time", "", clock(event.time)), element("span", "", visible(text)));
}

// Keeps to the end, unless the reader has scrolled away from it.
function showLog(job, events) {
  const log = document.querySelector("#log");
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8 || log.dataset.job !== `${job.job_id}`;
  log.dataset.job = job.job_id;
  setChildren(log, events.map(logLine));
  if (atEnd) log.scrollTop = log.scrollHeight;
}

function showJob({ job, steps, evaluations, log }) {
  document.title = `${visible(job.name)} · troupe`;
  showSummary(job, steps);
  showCurves(steps, evaluations);
  showRanks(job);
  showLog(job, log);
}
