"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const filter = document.getElementById("filter"), count = document.getElementById("count");
const advice = count.textContent;
const cards = [...document.querySelectorAll("article")].map((card) => {
  const texts = [...card.querySelectorAll("h3, p")].map((part) => part.textContent);
  return [card, texts.join(" ").toLowerCase()];
});

function show() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const [card, text] of cards) card.hidden = !words.every((word) => text.includes(word));
  const shown = cards.filter(([card]) => !card.hidden).length;
  count.textContent = words.length ? `${shown} of ${cards.length} series have all of these words.` : advice;
}

function followAddress() {
  filter.value = new URLSearchParams(location.hash.slice(1)).get("filter") ?? "";
  show();
}

function runAt(event) {
  const chart = event.target.closest("svg");
  if (!chart) return null;
  const near = (line) => Math.abs(line.getBoundingClientRect().x - event.clientX) < 5;
  const step = [...chart.querySelectorAll("line.step")].find(near);
  if (step) return step.dataset.run;
  const runs = data.spans[chart.closest("article").dataset.span], box = chart.getBoundingClientRect();
  const share = (1010 * (event.clientX - box.left) / box.width - 5) / 1000;
  return runs[Math.round(Math.min(Math.max(share, 0), 1) * (runs.length - 1))];
}

filter.addEventListener("input", () => {
  history.replaceState(null, "", `#${new URLSearchParams({ filter: filter.value })}`);
  show();
});
addEventListener("pointermove", (event) => {
  const run = runAt(event);
  if (run) event.target.closest(".chart").title = data.dates[run];
});
addEventListener("click", (event) => {
  const run = runAt(event);
  if (run) location.href = `${data.results}/${encodeURIComponent(run)}/report.html`;
});
addEventListener("hashchange", followAddress);
addEventListener("pageshow", followAddress);
