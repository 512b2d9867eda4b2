// The address holds the view, by names, so that it survives Back and can be sent to someone.
const axisNames = data.axes.map(({ name }) => name), benchmarkNames = data.benchmarks.map(({ name }) => name);
const controls = new Map([["filter", { control: byId("filter"), first: "" }]]);

function offer(name, control, values, first, texts = values) {
  control.append(...values.map((value, i) => new Option(texts[i], value)));
  controls.set(name, { control, first });
}

const dimensionsIn = (control) => control.value.split(",").filter(Boolean).map((name) => axisNames.indexOf(name));

// A word of the filter narrows the benchmarks if it is in the name of one, and otherwise the cells.
function currentView() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasAll = (text, some) => some.every((word) => text.toLowerCase().includes(word));
  const ofNames = words.filter((word) => benchmarkNames.some((name) => hasAll(name, [word])));
  const ofCells = words.filter((word) => !ofNames.includes(word));
  const wanted = axisNames.map((name) => controls.get(`hold.${name}`).control.value);
  const fits = (cell) => cell.at.every((value, axis) => ["", data.axes[axis].values[value]].includes(wanted[axis]));
  return {
    held: [...wanted.keys()].filter((axis) => wanted[axis]),
    cells: data.cells.filter((cell) => fits(cell) && hasAll(settings(cell), ofCells)),
    benchmarks: [...benchmarkNames.keys()].filter((i) => hasAll(benchmarkNames[i], ofNames)),
    dotted: byId("dotted").selectedIndex,
    ...(byId("pivot") && {
      rows: dimensionsIn(byId("rows")),
      columns: dimensionsIn(byId("columns")),
      measured: byId("measured").selectedIndex,
    }),
  };
}

function draw() {
  const view = currentView(), isWhole = view.cells.length === data.cells.length && view.benchmarks.length === benchmarkNames.length;
  byId("narrowed").textContent = isWhole ? "" : `The tables show ${view.cells.length} of ${data.cells.length} cells, `
    + `and ${view.benchmarks.length} of ${benchmarkNames.length} benchmarks. The verdict and the effects are those of all.`;
  if (byId("pivot")) drawPivot(view);
  drawDots(view);
}

function rememberAndDraw() {
  const changed = [...controls].filter(([, { control, first }]) => control.value !== first);
  history.replaceState(null, "", `#${new URLSearchParams(changed.map(([name, { control }]) => [name, control.value]))}`);
  draw();
}

function followAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  for (const [name, { control, first }] of controls) {
    control.value = asked.get(name) ?? first;
    if (control.selectedIndex < 0) control.value = first;
  }
  draw();
}

for (const [axis, { name, values }] of data.axes.entries()) {
  const used = values.filter((_, value) => data.cells.some((cell) => cell.at[axis] === value));
  const select = Object.assign(element("select"), { autocomplete: "off" });
  offer(`hold.${name}`, select, ["", ...used], "", ["all", ...used]);
  byId("held").append(element("label", "", `${name} `, select));
}
if (byId("pivot")) {
  const first = [String(data.view.rows), String(data.view.columns)];
  const dimensions = [...new Set(["benchmark", ...axisNames, ...first])];
  const texts = dimensions.map((names) => names.replaceAll(",", ", ") || "nothing");
  offer("rows", byId("rows"), dimensions, first[0], texts);
  offer("cols", byId("columns"), dimensions, first[1], texts);
  offer("of", byId("measured"), benchmarkNames, benchmarkNames[0]);
  byId("swap").addEventListener("click", () => {
    [byId("rows").value, byId("columns").value] = [byId("columns").value, byId("rows").value];
    rememberAndDraw();
  });
}
offer("processes", byId("dotted"), benchmarkNames, benchmarkNames[0]);
byId("narrow").hidden = axisNames.length < 2 && data.cells.length + benchmarkNames.length < 20;
for (const { control } of controls.values()) control.addEventListener("input", rememberAndDraw);
addEventListener("hashchange", followAddress);
addEventListener("pageshow", followAddress);
