const key = (cell, axes) => String(axes.map((axis) => cell.at[axis]));

// What a benchmark's figures may be averaged over, with these axes on show. The rules are those of
// averaging.py: unlike times stay apart, and every place averages over the same hidden values.
function layout(benchmark, asked, view) {
  const every = [...data.axes.keys()], cells = view.cells.filter((cell) => cell.seconds[benchmark]);
  const split = data.benchmarks[benchmark].apart.filter((axis) => !asked.includes(axis));
  const shown = [...asked, ...split], hidden = every.filter((axis) => !shown.includes(axis) && !view.held.includes(axis));
  const places = new Map(cells.map((cell) => [key(cell, shown), new Set()]));
  for (const cell of cells) places.get(key(cell, shown)).add(key(cell, hidden));
  const contexts = [...places.values()];
  if (contexts.every((each) => each.size === 1)) return { split, cells, averaged: [] };
  const matched = cells.filter((cell) => contexts.every((each) => each.has(key(cell, hidden))));
  return matched.length >= (1 - data.mostLeftOut) * cells.length
    ? { split, cells: matched, averaged: hidden }
    : { split: every.filter((axis) => !asked.includes(axis)), cells, averaged: [] };
}

// A place in the table holds the axes in `at` still, and averages over the others.
function costAt({ benchmark, cells, at }) {
  const held = Object.entries(at);
  const costs = cells
    .filter((cell) => held.every(([axis, value]) => cell.at[axis] === value))
    .map((cell) => Math.log(cell.seconds[benchmark]));
  return costs.length ? Math.exp(costs.reduce((a, b) => a + b) / costs.length) : null;
}

function combinations(axes, cells) {
  const distinct = new Map(cells.map((cell) => [key(cell, axes), cell]));
  const order = (x, y) => axes.map((a) => x.at[a] - y.at[a]).find(Boolean) || 0;
  return [...distinct.values()].sort(order).map((cell) => ({
    at: Object.fromEntries(axes.map((a) => [a, cell.at[a]])),
    label: axes.map((a) => setting(a, cell.at[a])).join(" "),
  }));
}

// One table's worth of cells for each benchmark and each combination of the axes that it keeps apart.
function panels(benchmarks, asked, view) {
  return benchmarks.flatMap((benchmark) => {
    const { split, cells, averaged } = layout(benchmark, asked, view), name = data.benchmarks[benchmark].name;
    return combinations(split, view.cells).map(({ at, label }) => ({ benchmark, cells, averaged, at, name, label }));
  });
}

function whyMissing({ benchmark, at }) {
  const own = data.cells.filter((cell) => Object.entries(at).every(([axis, value]) => cell.at[axis] === value));
  return own.map((cell) => cell.lacks[benchmark]).find(Boolean) ?? "–";
}

function heatCell(place, reference, isReference, compared) {
  const benchmark = data.benchmarks[place.benchmark], cost = costAt(place), base = costAt(reference);
  if (cost === null) return element("td", "quiet", whyMissing(place));
  const cell = element("td", "", quantity(cost, benchmark));
  if (base === null || isReference) return cell;
  const size = Math.log(cost / base), factor = `${figures(Math.exp(Math.abs(size)))}×`;
  if (Math.abs(size) > Math.log1p(data.threshold) && compared.some((axis) => benchmark.moved.includes(axis))) {
    cell.className = size > 0 ? "slower" : "faster";
    cell.style.setProperty("--heat", `${Math.min(45, 14 + 18 * Math.abs(size))}%`);
    cell.append(element("span", "", `${size > 0 ? "▲" : "▼"} ${factor}`));
  } else {
    const percent = Math.round(100 * Math.expm1(benchmark.higher ? -size : size)); // of the figure beside it
    cell.append(element("span", "quiet", `${percent > 0 ? "+" : ""}${percent}%`));
  }
  return cell;
}

// On a narrow screen, the first change would start beyond its edge.
function scrollToAChange() {
  const frame = byId("heat").parentElement, changed = byId("heat").querySelector("td.slower, td.faster");
  frame.scrollLeft = 0;
  frame.firstElementChild.style.marginRight = "";
  if (!changed || changed.getBoundingClientRect().right <= frame.getBoundingClientRect().right) return;
  // A column that is half under the headings would read as another number, so stop at an edge.
  const [heading, ...others] = [...changed.parentElement.children].map((cell) => cell.getBoundingClientRect());
  const needed = changed.getBoundingClientRect().right - frame.getBoundingClientRect().right;
  const stop = others.map((box) => box.left - heading.right).find((offset) => offset >= needed) ?? needed;
  frame.firstElementChild.style.marginRight = `${stop - needed}px`;
  frame.scrollLeft = stop;
}

function drawPivot(view) {
  const down = view.rows.filter((dimension) => dimension !== BENCHMARK);
  const across = view.columns.filter((dimension) => dimension !== BENCHMARK && !down.includes(dimension));
  const asked = [...down, ...across], panelsDown = view.rows.includes(BENCHMARK);
  const panelsAcross = !panelsDown && view.columns.includes(BENCHMARK), single = !panelsDown && !panelsAcross;
  const shown = panels(single ? [view.measured] : view.benchmarks, asked, view);
  const downs = combinations(down, view.cells), acrosses = combinations(across, view.cells);
  const title = (name, ...labels) => element("th", "", name, " ", element("span", "quiet", labels.join(" ").trim()));
  const place = (panel, row, column) => ({ ...panel, at: { ...panel.at, ...row.at, ...column.at } });
  const figure = (panel, row, column) => {
    const rows = panelsDown && across.length ? [row] : downs;
    const [firstRow, firstColumn] = rows.flatMap((r) => acrosses.map((c) => [r, c]))
      .find(([r, c]) => costAt(place(panel, r, c)) !== null) ?? [row, column];
    return heatCell(
      place(panel, row, column), place(panel, firstRow, firstColumn), row === firstRow && column === firstColumn, asked);
  };
  const columns = panelsAcross ? shown.flatMap((panel) => acrosses.map((column) => [panel, column])) : [];
  const lines = panelsAcross
    ? downs.map((row) => [title(row.label), ...columns.map(([panel, column]) => figure(panel, row, column))])
    : shown.flatMap((panel) => downs.map((row) => [
      single ? title(row.label, panel.label) : title(panel.name, row.label, panel.label),
      ...acrosses.map((column) => figure(panel, row, column)),
    ]));
  const header = panelsAcross
    ? columns.map(([panel, column]) => title(panel.name, column.label, panel.label))
    : acrosses.map((column) => title(column.label));
  byId("of").hidden = !single;
  byId("heat").replaceChildren(...[[element("th"), ...header], ...lines].map((cells) => element("tr", "", ...cells)));
  const averaged = [...new Set(shown.flatMap((panel) => panel.averaged))].map((axis) => data.axes[axis].name);
  const first = panelsDown && across.length ? "first figure of its row" : single ? "first figure" : "first figure of its benchmark";
  const isPartial = shown.some((panel) => panel.cells.length < view.cells.filter((cell) => cell.seconds[panel.benchmark]).length);
  byId("legend").textContent = `▲ slower and ▼ faster than the ${first}, on an axis that a finding names.`
    + (averaged.length ? ` Where they aren't named, figures average over ${averaged.join(", ")}.` : "")
    + (isPartial ? " The averages leave out the cells that lack a counterpart in another row or column." : "");
  scrollToAChange();
}
