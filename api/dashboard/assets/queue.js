// The header's totals, and the list of jobs.
"use strict";

// By job id, or by a ranking's key. A link stays the same node while its content changes, and so keeps the focus.
let links = new Map();

function linkTo(job, chosen) {
  const link = links.get(job.job_id) ?? element("a");
  link.href = `#${job.job_id}`;
  link.title = visible(job.name) + (job.waiting ? `\nIt waits: ${job.waiting}.` : "");
  link.dataset.state = job.state;
  link.setAttribute("aria-current", job.job_id === chosen);

  const details = [`#${job.job_id}`, slotsText(job)];
  if (job.priority !== 0) details.push(`priority ${job.priority}`);
  const progress = job.steps === null ? "" : `${brief(job.step)} / ${brief(job.steps)}`;
  const name = element("span", "name", visible(job.name));
  const rows = [
    element("span", "row", name, element("span", "badge", stateText(job))),
    element("span", "row quiet", element("span", "", details.join(" · ")), element("span", "", progress)),
  ];
  if (job.finished_at === null && job.steps !== null) {
    rows.push(element("span", "bar", element("span")));
    fillBar(rows.at(-1), job.step, job.steps);
  }
  setChildren(link, rows);
  return link;
}

function linkToRanking(ranking, chosen) {
  const key = keyOf(ranking);
  const link = links.get(key) ?? element("a");
  link.href = `#${key}`;
  link.dataset.state = "succeeded";
  link.setAttribute("aria-current", key === chosen);
  const best = winnerOf(ranking);
  const verdict = best ? `best: ${visible(best.name)}` : "no saved model yet";
  const value = best ? fixed(best[ranking.metric]) : "";
  setChildren(link, [
    element("span", "row", element("span", "name", titleOf(ranking))),
    element("span", "row quiet", element("span", "name", verdict), element("span", "", value)),
  ]);
  return link;
}

function showTotals({ slots, slots_used: used, gpus_left_out: leftOut, device, jobs }) {
  const box = document.querySelector("#slots");
  box.hidden = false;
  box.firstElementChild.hidden = slots === null;
  fillBar(box.firstElementChild, Math.min(used, slots), slots);
  const noun = `${device.toUpperCase()} slot`;
  const usage = slots === null ? counted(used, noun) : `${used} of ${counted(slots, noun)}`;
  const faults = leftOut.length > 0 ? ` · ${counted(leftOut.length, "GPU")} left out` : "";
  setText(box.lastElementChild, `${usage} in use${faults}`);
  box.title = leftOut.map(({ gpu, reason }) => visible(`${gpu}: ${reason}`)).join("\n");
  const counts = Object.entries(jobs).filter(([, count]) => count > 0);
  const words = counts.map(([state, count]) => `${whole(count)} ${state}`);
  setText(document.querySelector("#counts"), words.join(" · "));
}

function showQueue(overview, chosen) {
  const counts = overview.service.jobs;
  const groups = [
    ["Running", overview.running, counts.running],
    ["Queued, by priority and arrival", overview.queued, counts.queued],
    ["Paused", overview.paused, counts.paused],
    ["Finished", overview.finished, counts.succeeded + counts.failed + counts.cancelled],
  ];
  const shown = new Map();
  const nodes = overview.rankings.length > 0 ? [element("h3", "", "Rankings")] : [];
  for (const ranking of overview.rankings) {
    nodes.push(linkToRanking(ranking, chosen));
    shown.set(keyOf(ranking), nodes.at(-1));
  }
  for (const [title, listed, total] of groups) {
    // The lists are read one after another, so a job that has just moved may be in two.
    const jobs = listed.filter((job) => !shown.has(job.job_id));
    if (jobs.length === 0) continue;
    nodes.push(element("h3", "", title));
    for (const job of jobs) {
      nodes.push(linkTo(job, chosen));
      shown.set(job.job_id, nodes.at(-1));
    }
    if (total > listed.length) nodes.push(element("p", "more quiet", `and ${whole(total - listed.length)} more`));
  }
  links = shown;
  const queue = document.querySelector("#queue");
  const unchanged = (node, index) => node.isEqualNode(queue.children[index] ?? null);
  if (nodes.length !== queue.children.length || !nodes.every(unchanged)) queue.replaceChildren(...nodes);
}
