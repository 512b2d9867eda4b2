// The address holds the view, by names, so that it survives Back and can be sent to someone.
const axisNames = data.axes.map(({ name }) => name), benchmarkNames = data.benchmarks.map(({ name }) => name);
const controls = new Map([["filter", { control: byId("filter"), first: "" }]]);

function offer(name, control, values, first, texts = values) {
  control.append(...values.map((value, i) => new Option(texts[i], value)));
  controls.set(name, { control, first });
}

const asChoice = (names) => names.map((name) => name.replace(/[%,]/g, encodeURIComponent)).join();
const namesIn = (choice) => choice.split(",").filter(Boolean).map(decodeURIComponent);
const dimensionsIn = (control) => namesIn(control.value).map((name) => axisNames.indexOf(name));

// A word of the filter narrows the benchmarks if it is in the name of one, and otherwise the cells.
function currentView() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasAll = (text, some) => some.every((word) => text.toLowerCase().includes(word));
  const ofNames = words.filter((word) => benchmarkNames.some((name) => hasAll(name, [word])));
  const ofCells = words.filter((word) => !ofNames.includes(word));
  const wanted = axisNames.map((name) => controls.get(`hold.${name}`).control.value);
  const fits = (cell) => cell.at.every((value, axis) => ["", data.axes[axis].values[value]].includes(wanted[axis]));
  // A word that is a whole setting means just that one: cudnn=9.1 is not 9.10.
  const settingsOf = (cell) => cell.at.map((value, axis) => setting(axis, value).toLowerCase());
  const whole = new Set(ofCells.length ? data.cells.flatMap(settingsOf) : []);
  const has = (cell, word) => whole.has(word) ? settingsOf(cell).includes(word) : hasAll(settings(cell), [word]);
  const benchmarks = [...benchmarkNames.keys()].filter((i) => hasAll(benchmarkNames[i], ofNames));
  for (const control of [byId("dotted"), byId("measured")].filter(Boolean)) {
    if (benchmarks.length && !benchmarks.includes(control.selectedIndex)) control.selectedIndex = benchmarks[0];
  }
  return {
    held: [...wanted.keys()].filter((axis) => wanted[axis]),
    cells: data.cells.filter((cell) => fits(cell) && ofCells.every((word) => has(cell, word))),
    benchmarks,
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
  const first = [asChoice(data.view.rows), asChoice(data.view.columns)];
  const dimensions = [...new Set(["benchmark", ...axisNames.map((name) => asChoice([name])), ...first])];
  const texts = dimensions.map((names) => namesIn(names).join(", ") || "nothing");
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
