"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const BENCHMARK = -1; // as a dimension of the pivot, where the others are axes

// Users' text only ever enters the page as a text node.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function figures(value) {
  return value >= 99.95 ? Math.round(value).toLocaleString("en") : value.toPrecision(3);
}

// A benchmark has one unit, which suits its fastest process.
for (const [i, benchmark] of data.benchmarks.entries()) {
  benchmark.least = data.cells.reduce((least, cell) => Math.min(least, ...cell.costs[i]), Infinity);
}

function quantity(cost, benchmark) {
  if (benchmark.unit) return `${figures(benchmark.higher ? 1 / cost : cost)} ${benchmark.unit}`;
  const [unit, size] = [["s", 1], ["ms", 1e-3], ["µs", 1e-6]].find(([, s]) => benchmark.least >= s) || ["ns", 1e-9];
  return `${figures(cost / size)} ${unit}`;
}

const setting = (axis, value) => `${data.axes[axis].name}=${data.axes[axis].values[value]}`;

const settings = (cell) => cell.at.map((value, axis) => setting(axis, value)).join(" ");
