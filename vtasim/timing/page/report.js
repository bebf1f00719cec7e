// Fills the page from the data that report.py embeds.

const { programs, overview } = data;
let chosen, listing, layerRows = [];

async function readLane({ name, columns }) {
  const arrays = {};
  for (const [key, packed] of Object.entries(columns)) {
    arrays[key] = new Float64Array(await inflate(packed).arrayBuffer());
  }
  return new Lane(name, arrays);
}

function showInstruction(lane, i) {
  const index = lane.index[i], senders = lane.senders(i).map((sender) => `#${sender}`).join(" and ");
  byId("detail").className = "";
  byId("detail").textContent =
    `#${index} ${listing[index] ?? KINDS[lane.kind[i]].name}\n` +
    `cycles ${grouped(lane.start[i])} to ${grouped(lane.end[i])}: ${grouped(lane.busy[i])} busy, ` +
    `${grouped(lane.memory[i])} waiting for memory` +
    (senders && `, after waiting ${grouped(lane.token[i])} for the token of ${senders}`);
}

const hint = byId("detail").textContent;
const timeline = new Timeline(
  byId("timeline"),
  (from, to) => (byId("range").value = `cycles ${grouped(from)} to ${grouped(to)}`),
  showInstruction,
);

async function choose(program) {
  chosen = program;
  delete document.body.dataset.ready;
  const bulk = data.bulks[program.bulk];
  const lanes = await Promise.all(bulk.lanes.map(readLane));
  const text = await inflate(bulk.listing).text();
  if (chosen !== program) return;
  listing = text ? text.split("\n") : [];
  document.title = `${program.name}: vtasim profile`;
  byId("program").selectedIndex = programs.indexOf(program);
  byId("index").max = program.instructions - 1;
  byId("subtitle").textContent = program.subtitle;
  byId("bottleneck").textContent = program.bottleneck;
  Object.assign(byId("detail"), { className: "hint", textContent: hint });
  fillFigures(byId("figures"), program.figures);
  layerRows.forEach((row, number) => row.setAttribute("aria-selected", programs[overview.programs[number]] === program));
  fillTable(byId("buckets"), program.buckets);
  fillTable(byId("traffic"), program.traffic);
  drawRoofline(byId("roofline"), programs, program, choose);
  timeline.show(lanes, program.cycles);
  document.body.dataset.ready = "true";
}

function showOverview() {
  byId("overview").hidden = false;
  byId("network").textContent = overview.title;
  byId("warnings").textContent = overview.warnings.join("\n");
  fillFigures(byId("totals"), overview.figures);
  fillTable(byId("energy"), overview.energy);
  layerRows = fillTable(byId("layers"), overview.layers);
  layerRows.forEach((row, number) => {
    const program = programs[overview.programs[number]];
    if (program) makeChoosable(row, () => choose(program).then(() => byId("timeline-card").scrollIntoView({ block: "nearest" })));
  });
  byId("layer-bar").append(byId("chooser"));
}

if (overview) showOverview();
for (const { name, colour } of [...STATES, { name: "idle", colour: "#fff" }]) {
  const swatch = element("i");
  swatch.style.background = colour;
  byId("legend").append(element("li", swatch, name));
}
byId("program").append(...programs.map(({ name }) => element("option", name)));
byId("program").addEventListener("change", ({ target }) => choose(programs[target.selectedIndex]));
byId("zoom-in").addEventListener("click", () => timeline.zoom(0.5));
byId("zoom-out").addEventListener("click", () => timeline.zoom(2));
byId("zoom-all").addEventListener("click", () => timeline.view(0, Infinity));
byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  timeline.goTo(byId("index").valueAsNumber);
});
choose(programs[0]);
