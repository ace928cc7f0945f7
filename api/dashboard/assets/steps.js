// The step service: its base, and a table of its clients with their models.
"use strict";

const CLIENT_COLUMNS = ["Session or model", "Pending", "Tokens/s", "Trained", "Sampled", "Rank", "Updates", "Loss"];

function tableRow(className, ...cells) {
  return element("tr", className, ...cells.map((cell) => element("td", "", cell)));
}

function wideRow(className, text) {
  const row = tableRow(className, text);
  row.firstElementChild.colSpan = CLIENT_COLUMNS.length;
  return row;
}

function clientRows(client) {
  const owner = element("span", "quiet", ` ${visible(client.owner)}`);
  const name = element("span", "", element("code", "", visible(client.session)), owner);
  const pending = `${whole(client.pending_requests)} (${brief(client.pending_tokens)} tokens)`;
  const tokens = [whole(client.tokens_per_second), brief(client.trained_tokens), brief(client.sampled_tokens)];
  const rows = [tableRow("client", name, pending, ...tokens, "", "", "")];
  for (const model of client.models) {
    const id = element("code", "", visible(model.id.replace(`${client.session}:`, "")));
    const training = [whole(model.rank), whole(model.updates), fixed(model.loss)];
    rows.push(tableRow("model", id, whole(model.pending_requests), "", "", "", ...training));
    if (model.problem) rows.push(wideRow("model problem", visible(model.problem)));
  }
  const more = client.model_count - client.models.length;
  if (more > 0) rows.push(wideRow("model quiet", `and ${whole(more)} more`));
  return rows;
}

function baseFacts({ ranks, totals }) {
  const places = ["device", "host", "disk"].map((place) => `${whole(ranks[`adapters_on_${place}`])} on ${place}`);
  return [
    ["Clients", `${whole(totals.clients)}, with ${counted(totals.models, "model")}`],
    ["Pending", `${counted(totals.pending_requests, "request")}, ${brief(totals.pending_tokens)} tokens`],
    ["Tokens/s", whole(totals.tokens_per_second)],
    ["Tokens", `${brief(totals.trained_tokens)} trained, ${brief(totals.sampled_tokens)} sampled`],
    ["Passes", `${brief(ranks.passes)}, ${brief(ranks.shared_passes)} shared`],
    ["Adapters", places.join(", ")],
    ["Ranks", `${whole(ranks.processes.length)}, ${counted(ranks.restarts, "restart")}`],
    ["Memory of rank 0", memory(ranks.device_bytes)],
  ];
}

// `steps` is null without a base.
function showSteps(steps) {
  const section = document.querySelector("#steps");
  section.hidden = steps === null;
  if (steps === null) return;
  section.dataset.state = steps.ranks.state;
  setText(section.querySelector("h2"), visible(steps.base.name));
  setText(section.querySelector(".badge"), steps.ranks.state);
  const problem = section.querySelector("#base-problem");
  problem.hidden = !steps.ranks.problem;
  setText(problem, visible(steps.ranks.problem ?? ""));
  const fact = ([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value));
  setChildren(section.querySelector("dl"), baseFacts(steps).map(fact));

  section.querySelector("#clients").hidden = steps.clients.length === 0;
  const headings = CLIENT_COLUMNS.map((name) => element("th", "", name));
  setChildren(section.querySelector("thead"), [element("tr", "", ...headings)]);
  setChildren(section.querySelector("tbody"), steps.clients.flatMap(clientRows));
  const more = steps.totals.clients - steps.clients.length;
  const note = more > 0 ? `and ${counted(more, "quieter client")}` : "";
  setText(section.querySelector("#clients-note"), steps.totals.clients === 0 ? "No client has a session." : note);
}
