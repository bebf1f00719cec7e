// Fills the page from the data that html_page.py embeds.

const { designs, axes } = data;
const PLOT = { left: 62, right: 506, top: 12, bottom: 296 };
let chosen;

// A logarithmic axis that holds the values, with ticks at round numbers.
function scale(values, from, to) {
  const positive = values.filter((value) => value > 0);
  const [low, high] = positive.length ? [Math.min(...positive) / 1.15, Math.max(...positive) * 1.15] : [1, 10];
  const place = (value) => from + ((to - from) * Math.log(Math.max(value, low) / low)) / Math.log(high / low);
  const steps = high / low > 300 ? [1] : high / low > 8 ? [1, 2, 5] : [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8];
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    ticks.push(...steps.map((step) => Number(`${step}e${power}`)).filter((tick) => tick >= low && tick <= high));
  }
  return { place, ticks };
}

function drawFront() {
  const svg = byId("front"), number = byId("axis").selectedIndex, { title, limit } = axes[number];
  const { left, right, top, bottom } = PLOT, label = (tick) => tick.toLocaleString("en-US", { maximumSignificantDigits: 3 });
  const x = scale([...designs.map(({ costs }) => costs[number]), limit], left, right);
  const y = scale(designs.map(({ milliseconds }) => milliseconds), bottom, top);
  svg.replaceChildren();
  for (const tick of x.ticks) {
    addShape(svg, "line", { class: "grid", x1: x.place(tick), x2: x.place(tick), y1: top, y2: bottom });
    addShape(svg, "text", { x: x.place(tick), y: bottom + 16, "text-anchor": "middle" }, label(tick));
  }
  for (const tick of y.ticks) {
    addShape(svg, "line", { class: "grid", x1: left, x2: right, y1: y.place(tick), y2: y.place(tick) });
    addShape(svg, "text", { x: left - 6, y: y.place(tick) + 4, "text-anchor": "end" }, label(tick));
  }
  addShape(svg, "text", { x: (left + right) / 2, y: bottom + 37, "text-anchor": "middle" }, title);
  addShape(svg, "text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" },
    data.time);
  if (limit) addShape(svg, "line", { class: "limit", x1: x.place(limit), x2: x.place(limit), y1: top, y2: bottom });

  const prominence = (design) => 2 * (design === chosen) + design.pareto;
  for (const design of designs.toSorted((a, b) => prominence(a) - prominence(b))) {
    const style = [design.pareto && "front", design.fits === false && "unfit", design === chosen && "chosen"];
    const at = { cx: x.place(design.costs[number]), cy: y.place(design.milliseconds), r: design.pareto ? 6 : 4.5 };
    const dot = addShape(svg, "circle", { class: style.filter(Boolean).join(" "), ...at });
    addShape(dot, "title", {}, design.name);
    dot.addEventListener("click", () => choose(design));
  }
}

async function choose(design) {
  chosen = design;
  delete document.body.dataset.ready;
  const layers = await inflate(design.layers).json();
  if (chosen !== design) return;
  byId("design").textContent = design.name;
  byId("warnings").textContent = design.warning;
  byId("config").textContent = design.config;
  fillFigures(byId("figures"), design.figures);
  fillTable(byId("layers"), layers);
  rows.forEach((row, number) => row.setAttribute("aria-selected", designs[number] === design));
  drawFront();
  document.body.dataset.ready = "true";
}

document.title = `${data.title}: vtasim sweep`;
byId("subtitle").textContent = data.title;
byId("verdict").textContent = data.verdict;
byId("caveats").textContent = data.caveats.join(" ");
byId("axis").append(...axes.map(({ title }) => element("option", title)));
byId("axis").addEventListener("change", drawFront);
byId("left-out-card").hidden = !fillTable(byId("left-out"), data.left_out).length;
const rows = fillTable(byId("designs"), data.table);
rows.forEach((row, number) => makeChoosable(row, () => choose(designs[number])));
choose(designs.find(({ recommended }) => recommended) ?? designs[0]);
