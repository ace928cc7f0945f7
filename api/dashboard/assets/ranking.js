// One ranking: its jobs by their held-out metric, the settings that differ, and their curves on shared axes.
"use strict";

// As many as style.css has colours for.
const MOST_CURVES = 10;

const overlays = {
  metric: new Overlay(document.querySelector("#metric-overlay"), fixed),
  loss: new Overlay(document.querySelector("#loss-overlay"), fixed),
};

// Names a ranking in the page's address.
function keyOf({ metric, greater_is_better: greater, held_out: heldOut }) {
  return `${greater ? "highest" : "lowest"}-${metric}-${heldOut}`;
}

function titleOf({ metric, jobs }) {
  return `${counted(jobs.length, "job")} by ${SCORES[metric].replace("Held", "held")}`;
}

function winnerOf({ jobs, best }) {
  return jobs.find((job) => job.job_id === best);
}

// By job id, so that a job keeps its colour when it changes places.
function coloursOf(jobs) {
  const ids = jobs.slice(0, MOST_CURVES).map((job) => job.job_id);
  return new Map(ids.sort((a, b) => a - b).map((id, colour) => [id, colour]));
}

function placeRow(job, place, ranking, scores, colours) {
  const link = element("a", "", visible(job.name));
  link.href = `#${job.job_id}`;
  const swatch = element("span", "swatch");
  if (colours.has(job.job_id)) swatch.dataset.colour = colours.get(job.job_id);
  const row = element(
    "tr",
    job.job_id === ranking.best ? "best" : "",
    element("td", "", String(place)),
    element("td", "job", swatch, link, element("span", "quiet", ` #${job.job_id}`)),
    element("td", "", element("span", "badge", stateText(job))),
    ...scores.map((field) => element("td", field === ranking.metric ? "metric" : "", fixed(job[field]))),
    element("td", "", whole(job.eval_step)),
    ...Object.values(job.settings).map((text) => element("td", "setting", visible(text ?? "default"))),
  );
  row.dataset.state = job.state;
  return row;
}

// `curves` has the metrics of the first jobs, in their order.
function showRanking(ranking, curves) {
  const { jobs, metric } = ranking;
  const box = document.querySelector("#ranking");
  document.title = `${titleOf(ranking)} · troupe`;
  setText(box.querySelector("h2"), `${titleOf(ranking)}, ${ranking.greater_is_better ? "highest" : "lowest"} first`);
  const best = winnerOf(ranking);
  const isOpen = jobs.some((job) => job.state !== "succeeded");
  const verdict = best
    ? `The best saved model${isOpen ? " so far" : ""} is that of job ${best.job_id}, in ${visible(best.output_dir)}`
    : "None of these jobs has saved its model yet.";
  setText(box.querySelector("#winner"), verdict);

  const scores = Object.keys(SCORES).filter((field) => jobs.some((job) => job[field] !== null));
  const headings = ["Place", "Job", "State", ...scores.map((field) => SCORES[field]), "At step"];
  headings.push(...Object.keys(jobs[0].settings).map(visible));
  setChildren(box.querySelector("thead"), [element("tr", "", ...headings.map((text) => element("th", "", text)))]);
  const colours = coloursOf(jobs);
  setChildren(box.querySelector("tbody"), jobs.map((job, at) => placeRow(job, at + 1, ranking, scores, colours)));
  const notes = [`All are scored on the same held-out rows, ${ranking.held_out.slice(0, 8)}.`];
  if (isOpen) notes.push("An unfinished job shows its latest evaluation.");
  if (jobs.length > MOST_CURVES) notes.push(`The curves are those of the first ${MOST_CURVES}.`);
  setText(box.querySelector("#ranking-note"), notes.join(" "));

  const series = (list, field) =>
    curves.map((each, at) => {
      const id = jobs[at].job_id;
      return { id, colour: colours.get(id), points: curve(each[list], field) };
    });
  setText(box.querySelector("#metric-overlay figcaption span"), SCORES[metric]);
  overlays.metric.show(series("evaluations", metric));
  overlays.loss.show(series("steps", "loss"));
}
