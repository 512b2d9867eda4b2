"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const BENCHMARK = -1;

// Users' text only ever enters the page as a text node.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function median(values) {
  const sorted = [...values].sort((a, b) => a - b), middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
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

function offer(select, choices, chosen, redraw) {
  select.append(...choices.map(([value, text]) => new Option(text, value)));
  select.value = chosen;
  select.addEventListener("change", redraw);
}

// A place in the table holds the axes in `at` still, and averages over the others.
function costAt({ benchmark, at }) {
  const held = Object.entries(at);
  const costs = data.cells
    .filter((cell) => cell.costs[benchmark].length && held.every(([axis, value]) => cell.at[axis] === value))
    .map((cell) => Math.log(median(cell.costs[benchmark])));
  return costs.length ? Math.exp(costs.reduce((a, b) => a + b) / costs.length) : null;
}

function combinations(axes) {
  const distinct = new Map(data.cells.map((cell) => [String(axes.map((a) => cell.at[a])), cell]));
  const order = (x, y) => axes.map((a) => x.at[a] - y.at[a]).find(Boolean) || 0;
  return [...distinct.values()].sort(order).map((cell) => ({
    at: Object.fromEntries(axes.map((a) => [a, cell.at[a]])),
    label: axes.map((a) => setting(a, cell.at[a])).join(" "),
  }));
}

// Down the side, a benchmark splits by the axes that its findings name.
function headings(dimension, other, splits) {
  if (dimension !== BENCHMARK) return combinations([dimension]);
  return data.benchmarks.flatMap(({ name, moved }, benchmark) =>
    combinations(splits ? moved.filter((axis) => axis !== other) : [])
      .map(({ at, label }) => ({ benchmark, at, name, label })));
}

function heatCell(place, reference, compared) {
  const benchmark = data.benchmarks[place.benchmark], cost = costAt(place), base = costAt(reference);
  if (cost === null) return element("td", "quiet", "–");
  const cell = element("td", "", quantity(cost, benchmark));
  if (base === null || JSON.stringify(place) === JSON.stringify(reference)) return cell;
  const size = Math.log(cost / base), factor = `${figures(Math.exp(Math.abs(size)))}×`;
  if (Math.abs(size) > Math.log1p(data.threshold) && compared.some((axis) => benchmark.moved.includes(axis))) {
    cell.className = size > 0 ? "slower" : "faster";
    cell.style.setProperty("--heat", `${Math.min(45, 14 + 18 * Math.abs(size))}%`);
    cell.append(element("span", "", `${size > 0 ? "▲" : "▼"} ${factor}`));
  } else {
    const percent = Math.round(100 * Math.expm1(size));
    cell.append(element("span", "quiet", `${percent > 0 ? "+" : ""}${percent}%`));
  }
  return cell;
}

function drawPivot() {
  const down = +byId("rows").value, across = +byId("columns").value;
  const rows = headings(down, across, true), columns = down === across ? [{ at: {} }] : headings(across, down, false);
  const single = down !== BENCHMARK && across !== BENCHMARK;
  const place = (row, column) => ({
    benchmark: row.benchmark ?? column.benchmark ?? +byId("measured").value,
    at: { ...row.at, ...column.at },
  });
  const title = ({ name, label }) => element("th", "", name ?? label ?? "", " ", element("span", "quiet", name ? label : ""));
  const line = (row) => element("tr", "", title(row), ...columns.map((column) => heatCell(
    place(row, column),
    place(down === BENCHMARK ? row : rows[0], across === BENCHMARK ? column : columns[0]),
    [down, across],
  )));
  byId("of").hidden = !single;
  byId("heat").replaceChildren(element("tr", "", element("th"), ...columns.map(title)), ...rows.map(line));
  const hidden = data.axes.filter((_, axis) => axis !== down && axis !== across).map((axis) => axis.name);
  const first = single ? "top left cell" : down === BENCHMARK ? "first column" : "first row";
  byId("legend").textContent = `▲ slower and ▼ faster than the ${first}, on an axis that a finding names.`
    + (hidden.length ? ` Where they aren't named, figures average over ${hidden.join(", ")}.` : "");
}

function drawDots() {
  const index = +byId("dotted").value, benchmark = data.benchmarks[index];
  const cells = data.cells.filter((cell) => cell.costs[index].length);
  byId("scale").textContent = "";
  if (!cells.length) return byId("dots").replaceChildren("Nothing was measured.");
  const logs = cells.flatMap((cell) => cell.costs[index].map(Math.log));
  const low = logs.reduce((a, b) => Math.min(a, b)), high = logs.reduce((a, b) => Math.max(a, b));
  const dot = (cost) => {
    const made = element("i", "dot");
    made.style.left = `${50 + 94 * (Math.log(cost) - (low + high) / 2) / Math.max(high - low, 0.1)}%`;
    made.title = quantity(cost, benchmark);
    return made;
  };
  byId("scale").textContent = `${quantity(Math.exp(low), benchmark)} to ${quantity(Math.exp(high), benchmark)}, on a log scale`;
  byId("dots").replaceChildren(...cells.map((cell) => element("div", "line",
    element("div", "quiet", cell.at.map((value, axis) => setting(axis, value)).join(" ")),
    element("div", "track", ...cell.costs[index].map(dot)),
    element("div", "figure", quantity(median(cell.costs[index]), benchmark)),
  )));
}

const benchmarks = data.benchmarks.map(({ name }, i) => [i, name]);
if (byId("pivot")) {
  const dimensions = [[BENCHMARK, "benchmark"], ...data.axes.map(({ name }, i) => [i, name])];
  offer(byId("rows"), dimensions, BENCHMARK, drawPivot);
  offer(byId("columns"), dimensions, data.across ?? BENCHMARK, drawPivot);
  offer(byId("measured"), benchmarks, 0, drawPivot);
  byId("swap").addEventListener("click", () => {
    [byId("rows").value, byId("columns").value] = [byId("columns").value, byId("rows").value];
    drawPivot();
  });
  drawPivot();
}
offer(byId("dotted"), benchmarks, 0, drawDots);
drawDots();
