// One cell's processes. A tap, the pointer or the arrow keys choose one, and its value is shown.
function processLine(cell, index, place) {
  const benchmark = data.benchmarks[index], typical = quantity(cell.seconds[index], benchmark);
  const isOutlier = (i) => cell.outliers.some(([name, at]) => name === benchmark.name && at === i);
  const processes = cell.costs[index].map((cost, i) => {
    const dot = element("i", isOutlier(i) ? "dot outlier" : "dot");
    dot.style.left = `${place(cost)}%`;
    return { cost, dot, text: quantity(cost, benchmark) + (isOutlier(i) ? ", left out" : "") };
  }).sort((a, b) => a.cost - b.cost);
  const track = element("div", "track", ...processes.map(({ dot }) => dot)), value = element("div", "figure", typical);
  let chosen = -1;
  const choose = (i) => {
    chosen = i;
    processes.forEach(({ dot }, at) => dot.classList.toggle("chosen", at === i));
    value.textContent = processes[i]?.text ?? typical;
  };
  const chooseNearest = ({ clientX }) => {
    const box = track.getBoundingClientRect(), at = 100 * (clientX - box.left) / box.width;
    const distances = processes.map(({ cost }) => Math.abs(place(cost) - at));
    choose(distances.indexOf(Math.min(...distances)));
  };
  Object.assign(track, { tabIndex: 0, role: "group", ariaLabel: `The processes of ${settings(cell)}` });
  value.ariaLive = "polite";
  track.addEventListener("pointerdown", chooseNearest);
  track.addEventListener("pointermove", chooseNearest);
  track.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && choose(-1));
  track.addEventListener("focus", () => chosen < 0 && choose(0));
  track.addEventListener("blur", () => choose(-1));
  track.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(Math.min(Math.max(chosen + step, 0), processes.length - 1));
  });
  return element("div", "line", element("div", "quiet", settings(cell)), track, value);
}

function drawDots(view) {
  const index = view.dotted, benchmark = data.benchmarks[index];
  const cells = view.cells.filter((cell) => cell.costs[index]?.length);
  byId("scale").textContent = "";
  if (!cells.length) return byId("dots").replaceChildren("Nothing was measured.");
  const logs = cells.flatMap((cell) => cell.costs[index].map(Math.log));
  const low = logs.reduce((a, b) => Math.min(a, b)), high = logs.reduce((a, b) => Math.max(a, b));
  const place = (cost) => 50 + 94 * (Math.log(cost) - (low + high) / 2) / Math.max(high - low, 0.1);
  byId("dots").replaceChildren(...cells.map((cell) => processLine(cell, index, place)));
  byId("scale").textContent = `${quantity(Math.exp(low), benchmark)} to ${quantity(Math.exp(high), benchmark)}, on a log scale.`
    + (byId("dots").querySelector(".outlier") ? " A ring is an outlier, which was left out." : "");
}
