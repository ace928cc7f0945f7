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

function factsOf(job, steps, learningRate) {
  const now = Date.now() / 1000;
  const facts = [["Step", job.steps === null ? "not started" : `${whole(job.step)} of ${whole(job.steps)}`]];
  if (job.started_at !== null) facts.push(["Elapsed", duration((job.finished_at ?? now) - job.started_at)]);
  else if (job.finished_at === null) facts.push(["Waiting", duration(now - job.submitted_at)]);
  const left = secondsLeft(job, steps);
  if (job.state === "running" && Number.isFinite(left)) facts.push(["Left", `about ${duration(left)}`]);
  facts.push(["Learning rate", brief(learningRate)]);
  if (job.loss !== null) facts.push(["Last step's loss", fixed(job.loss)]);
  const f1Class = job.result?.f1_class ? ` for ${visible(job.result.f1_class)}` : "";
  for (const [field, name] of Object.entries(SCORES)) {
    if (job[field] !== null) facts.push([name, fixed(job[field]) + (field === "eval_f1" ? f1Class : "")]);
  }
  if (job.eval_step !== null) {
    facts.push(["Scored", `${job.result ? "the saved model, of" : "at"} step ${whole(job.eval_step)}`]);
  }
  facts.push(["Priority", String(job.priority)]);
  if (job.min_slots !== null) facts.push(["Size", slotsText(job)]);
  if (job.slurm_job_id !== null) facts.push(["Slurm job", String(job.slurm_job_id)]);
  if (job.runs > 1) facts.push(["Runs", whole(job.runs)]);
  if (job.owner !== null) facts.push(["Owner", visible(job.owner)]);
  facts.push(["Output", visible(job.output_dir)]);
  return facts;
}

function pair([name, value]) {
  return element("div", "", element("dt", "", name), element("dd", "", value));
}

// A chat template may be pages long.
function showSettings({ settings }) {
  const cut = (text) => (text.length > 300 ? `${text.slice(0, 300)}…` : text);
  const pairs = Object.entries(settings).map(([name, text]) => pair([visible(name), visible(cut(text))]));
  setChildren(document.querySelector("#settings"), pairs);
}

function showSummary(job, steps, learningRate) {
  const summary = document.querySelector("#summary");
  summary.dataset.state = job.state;
  setText(summary.querySelector("h2"), visible(job.name));
  setText(summary.querySelector(".badge"), stateText(job));
  setText(summary.querySelector("#job-id"), `job ${job.job_id}`);
  fillBar(summary.querySelector(".bar"), job.step, job.steps);
  setChildren(summary.querySelector("#facts"), factsOf(job, steps, learningRate).map(pair));
  const error = summary.querySelector("#error");
  error.hidden = job.error === null;
  setText(error, visible(job.error ?? ""));
}

function showCurves(steps, evaluations) {
  charts.loss.show(curve(steps, "loss"), curve(evaluations, "eval_loss"));
  charts.gradNorm.show(curve(steps, "grad_norm"));
  charts.throughput.show(curve(steps, "tokens_per_second"));
  document.querySelector("#legend").hidden = evaluations.length === 0;
}

function rankCard(rank) {
  const details = [rank.device === "cpu" ? "CPU" : `GPU ${rank.device}`];
  if (rank.pid > 0) details.push(`pid ${rank.pid}`);
  if (rank.host) details.unshift(visible(rank.host));
  if (rank.memory_bytes > 0) details.push(memory(rank.memory_bytes));
  const card = element(
    "div",
    "rank",
    element("strong", "", `Rank ${rank.rank}`),
    element("span", "badge", rank.state),
    element("span", "quiet", details.join(" · ")),
    element("span", "quiet activity", visible(rank.activity)),
  );
  if (rank.slowdown !== null) {
    card.append(element("span", "straggler", `takes ${rank.slowdown.toFixed(1)} times as long as its peers`));
  }
  card.title = visible(rank.activity);
  card.dataset.state = rank.state;
  return card;
}

function showRanks(job) {
  const reasons = { running: "The job is reading its data.", queued: `The job waits: ${job.waiting}.` };
  const none = element("p", "empty", reasons[job.state] ?? "No rank is running.");
  setChildren(document.querySelector("#ranks"), job.ranks.length > 0 ? job.ranks.map(rankCard) : [none]);
}

function logLine(event) {
  const verb = { succeeded: "has", failed: "has", cancelled: "was" }[event.state] ?? "is";
  const text = event.text ?? `The job ${verb} ${stateText(event)}${event.reason ? `: ${event.reason}` : "."}`;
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

function showJob({ job, steps, evaluations, log, completions, learning_rate: learningRate }) {
  document.title = `${visible(job.name)} · troupe`;
  showSummary(job, steps, learningRate);
  showCurves(steps, evaluations);
  showObjectiveCurves(steps, evaluations);
  showCompletions(completions);
  showRanks(job);
  showLog(job, log);
  showSettings(job);
}
