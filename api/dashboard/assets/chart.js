// Line charts over steps, drawn as SVG at the size of their box.
"use strict";

const MARGIN = { left: 48, right: 12, top: 8, bottom: 22 };

function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

// About `count` multiples of 1, 2 or 5 times a power of ten, the outer ones at or beyond low and high.
function ticks(low, high, count, leastGap = 0) {
  if (high - low <= Math.abs(high) * 1e-9) {
    const room = Math.max(Math.abs(high) / 10, leastGap) || 1;
    [low, high] = [low >= 0 ? Math.max(0, low - room) : low - room, high + room];
  }
  const rough = Math.max((high - low) / count, leastGap);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * (1 - 1e-9));
  const first = Math.floor(low / gap);
  return Array.from({ length: Math.ceil(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}

// The lowest and highest point of each of `columns` runs, so that a spike survives. So does a gap.
function thin(points, columns) {
  const run = Math.ceil(points.length / columns);
  if (run <= 2) return points;
  const kept = [];
  for (let start = 0; start < points.length; start += run) {
    const part = points.slice(start, start + run);
    const finite = part.filter(([, value]) => Number.isFinite(value));
    if (finite.length === 0) {
      kept.push(part[0]);
      continue;
    }
    const low = finite.reduce((best, point) => (point[1] < best[1] ? point : best));
    const high = finite.reduce((best, point) => (point[1] > best[1] ? point : best));
    kept.push(...(low[0] <= high[0] ? [low, high] : [high, low]));
  }
  return kept;
}

// A value that is not finite leaves a gap.
function lineThrough(points, x, y) {
  let path = "";
  let joined = false;
  for (const [step, value] of points) {
    if (Number.isFinite(value)) path += `${joined ? "L" : "M"}${x(step).toFixed(1)} ${y(value).toFixed(1)}`;
    joined = Number.isFinite(value);
  }
  return shape("path", { class: "line", d: path });
}

function curve(events, field) {
  return events.map((event) => [event.step, event[field]]);
}

class Chart {
  // `figure` holds an <output> for the reading and a .plot for the drawing.
  constructor(figure, format, { fromZero = false } = {}) {
    this.plot = figure.querySelector(".plot");
    this.reading = figure.querySelector("output");
    this.format = format;
    this.fromZero = fromZero;
    this.points = [];
    this.marks = [];
    this.pointer = null;
    new ResizeObserver(() => this.draw()).observe(this.plot);
    this.plot.addEventListener("pointermove", (event) => {
      this.pointer = event.clientX - this.plot.getBoundingClientRect().left;
      this.pointerY = event.clientY - this.plot.getBoundingClientRect().top;
      this.draw();
    });
    this.plot.addEventListener("pointerleave", () => {
      this.pointer = null;
      this.draw();
    });
  }

  // Both are lists of [step, value] by rising step. Points make the line, and marks are dots beside it.
  show(points, marks = []) {
    this.points = points;
    this.marks = marks.filter(([, value]) => Number.isFinite(value));
    this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.plot;
    const points = thin(this.points, Math.max(width / 2, 1));
    const finite = points.filter(([, value]) => Number.isFinite(value));
    this.reading.textContent = this.points.length > 0 ? this.format(this.points.at(-1)[1]) : "";
    if (finite.length === 0 || width === 0) {
      const reason = this.points.length > 0 ? "No finite value" : "No steps yet";
      this.plot.replaceChildren(element("p", "empty", reason));
      return;
    }
    const svg = shape("svg", { width, height, role: "img", "aria-label": this.plot.dataset.label });
    const [x, y] = this.drawAxes(svg, [...finite, ...this.marks], this.points.at(-1)[0], width, height);
    svg.append(lineThrough(points, x, y));
    for (const [step, value] of this.marks) {
      svg.append(shape("circle", { class: "mark", cx: x(step), cy: y(value), r: 3 }));
    }

    let chosen = finite.at(-1);
    if (this.pointer !== null) {
      const distance = ([step]) => Math.abs(x(step) - this.pointer);
      chosen = finite.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      this.reading.textContent = `step ${whole(chosen[0])}: ${this.format(chosen[1])}`;
    }
    if (this.pointer !== null || finite.length === 1) {
      svg.append(shape("circle", { class: "cursor", cx: x(chosen[0]), cy: y(chosen[1]), r: 3.5 }));
    }
    this.plot.replaceChildren(svg);
  }

  // Returns the functions from a step and from a value to a pixel. The steps reach `leastSteps` or further.
  drawAxes(svg, points, leastSteps, width, height) {
    const values = points.map(([, value]) => value);
    const levels = ticks(this.fromZero ? 0 : Math.min(...values), Math.max(...values), 4);
    const lastStep = Math.max(1, leastSteps, ...points.map(([step]) => step));
    const [left, right] = [MARGIN.left, width - MARGIN.right];
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
    const x = (step) => left + ((right - left) * step) / lastStep;
    const y = (value) => bottom - ((bottom - top) * (value - levels[0])) / (levels.at(-1) - levels[0]);
    for (const level of levels) {
      svg.append(shape("line", { class: "grid", x1: left, x2: right, y1: y(level), y2: y(level) }));
      svg.append(shape("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, brief(level, 5)));
    }
    for (const step of ticks(0, lastStep, Math.max(2, width / 70), 1).filter((at) => at <= lastStep)) {
      svg.append(shape("text", { x: x(step), y: height - 5, "text-anchor": "middle" }, brief(step, 5)));
    }
    return [x, y];
  }
}

// The curves of several jobs on one pair of axes. Pointing reads the nearest point.
class Overlay extends Chart {
  series = [];

  // Each is { id, colour, points }, and the first lies on top.
  show(series) {
    this.series = series;
    this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.plot;
    const finite = (points) => points.filter(([, value]) => Number.isFinite(value));
    const all = this.series.flatMap((each) => finite(each.points).map((point) => [...point, each]));
    this.reading.textContent = "";
    if (all.length === 0 || width === 0) {
      this.plot.replaceChildren(element("p", "empty", "No points yet"));
      return;
    }
    const svg = shape("svg", { width, height, role: "img", "aria-label": this.plot.dataset.label });
    const [x, y] = this.drawAxes(svg, all, 1, width, height);
    for (const { id, colour, points } of [...this.series].reverse()) {
      const group = shape("g", { "data-job": id, "data-colour": colour });
      group.append(lineThrough(points, x, y));
      const dots = points.length <= 25 ? finite(points) : [];
      group.append(...dots.map(([step, value]) => shape("circle", { class: "dot", cx: x(step), cy: y(value), r: 2.5 })));
      svg.append(group);
    }
    if (this.pointer !== null) {
      const distance = ([step, value]) => Math.hypot(x(step) - this.pointer, y(value) - this.pointerY);
      const [step, value, each] = all.reduce((best, point) => (distance(point) < distance(best) ? point : best));
      this.reading.textContent = `job ${each.id}, step ${whole(step)}: ${this.format(value)}`;
      svg.append(shape("circle", { class: "cursor", "data-colour": each.colour, cx: x(step), cy: y(value), r: 4.5 }));
    }
    this.plot.replaceChildren(svg);
  }
}
