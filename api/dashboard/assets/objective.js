// What only some objectives have: their own curves, and the latest completions.
"use strict";

// Each figure draws the first of its metrics that the job logs. An evaluation's have the prefix eval_.
const objectiveCharts = [
  { id: "reward", names: ["reward"] },
  { id: "preference-accuracy", names: ["rewards/accuracies", "accuracy"], fromZero: true },
  { id: "preference-margin", names: ["rewards/margins", "margin"] },
  { id: "kl", names: ["kl"], fromZero: true },
  { id: "completion-length", names: ["completions/mean_length"], fromZero: true, format: brief },
].map(({ id, names, fromZero = false, format = fixed }) => {
  const figure = document.getElementById(id);
  return { figure, names, chart: new Chart(figure, format, { fromZero }) };
});

// A step that samples nothing has no reward, which is no gap in the curve.
function showObjectiveCurves(steps, evaluations) {
  const stepsWith = (name) => steps.filter(({ metrics }) => name in (metrics ?? {}));
  for (const { figure, names, chart } of objectiveCharts) {
    const name = names.find((each) => stepsWith(each).length > 0);
    figure.hidden = name === undefined;
    if (figure.hidden) continue;
    const key = `eval_${name}`;
    chart.show(
      stepsWith(name).map(({ step, metrics }) => [step, metrics[name]]),
      evaluations.map((event) => [event.step, event[key] ?? event.eval_metrics?.[key]]),
    );
  }
}

function completionItem({ step, prompt, completion, reward, rewards, advantage }) {
  const parts = Object.entries(rewards).map(([name, value]) => `${visible(name)} ${fixed(value)}`);
  const scores = [`step ${whole(step)}`, `reward ${fixed(reward)}`, `advantage ${fixed(advantage)}`, ...parts];
  return element(
    "li",
    "",
    element("p", "quiet scores", scores.join(" · ")),
    element("p", "quiet prompt", visible(prompt)),
    element("p", "completion", visible(completion)),
  );
}

function showCompletions(completions) {
  const card = document.querySelector("#completions");
  card.hidden = completions.length === 0;
  setChildren(card.querySelector("ol"), completions.map(completionItem));
}
