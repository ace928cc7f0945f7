// Turns values into text, and text into nodes. Nothing here or elsewhere parses a string as HTML.
"use strict";

const SCORES = {
  eval_loss: "Held-out loss",
  eval_accuracy: "Held-out accuracy",
  eval_f1: "Held-out F1",
  eval_f1_micro: "Held-out micro F1",
  eval_mse: "Held-out MSE",
  eval_mae: "Held-out MAE",
  eval_pearson: "Held-out correlation",
  "eval_rewards/accuracies": "Held-out preference accuracy",
  "eval_rewards/margins": "Held-out preference margin",
  eval_reward: "Held-out reward",
};

// Children are nodes or plain text.
function element(name, className, ...children) {
  const node = document.createElement(name);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Controls, and the marks that reorder a line, show as escapes.
function visible(text) {
  const hidden = /[\u0000-\u0008\u000B-\u001F\u007F-\u009F\u202A-\u202E\u2066-\u2069]/g;
  const escape = (mark) => `\\u${mark.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return text.replace(hidden, escape);
}

// Leaves equal text alone, so that a selection in it survives.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Leaves equal nodes alone, so that focus, a selection or a click that is under way survives.
function setChildren(parent, nodes) {
  nodes.forEach((node, index) => {
    const old = parent.children[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastElementChild.remove();
}

function fillBar(bar, part, total) {
  bar.firstElementChild.style.width = `${total > 0 ? (100 * part) / total : 0}%`;
}

function whole(number) {
  return Number.isFinite(number) ? Math.round(number).toLocaleString("en-US") : "–";
}

function fixed(number) {
  if (!Number.isFinite(number)) return "–";
  return number === 0 || (Math.abs(number) >= 0.01 && Math.abs(number) < 1e4)
    ? number.toFixed(4)
    : number.toExponential(2);
}

// 0.25, 12K, 3e-5
function brief(number, digits = 3) {
  if (!Number.isFinite(number)) return "–";
  if (number !== 0 && (Math.abs(number) < 0.001 || Math.abs(number) >= 1e15)) {
    return Number(number.toPrecision(digits)).toExponential();
  }
  return number.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: digits });
}

// 42s, 3m 07s, 2h 05m, 3d 04h
function duration(seconds) {
  const total = Math.max(0, Math.round(seconds));
  const pair = (large, small, size, count) =>
    `${Math.floor(total / size / count)}${large} ` +
    `${String(Math.floor(total / size) % count).padStart(2, "0")}${small}`;
  if (total < 60) return `${total}s`;
  if (total < 3600) return pair("m", "s", 1, 60);
  return total < 86400 ? pair("h", "m", 60, 60) : pair("d", "h", 3600, 24);
}

function clock(secondsSinceEpoch) {
  return new Date(secondsSinceEpoch * 1000).toLocaleTimeString("en-GB");
}

function memory(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function counted(number, noun) {
  return `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
}

// 4 slots, and for an elastic job 1–4 slots or, while it runs, 3 of 4 slots
function slotsText(job) {
  const most = counted(job.slots, "slot");
  if (job.min_slots === null) return most;
  return job.state === "running" ? `${job.slots_held} of ${most}` : `${job.min_slots}–${most}`;
}

// Takes a job or an event. A running job that is being stopped says why.
function stateText({ state, stopping }) {
  const words = { cancel: "cancelling", pause: "pausing", preempt: "making way", shutdown: "stopping", stop: "finishing" };
  return words[stopping] ?? state;
}
