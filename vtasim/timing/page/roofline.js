// The roofline: each program's operations per cycle, under the limits of the bus and the GEMM core.

function drawRoofline(svg, programs, chosen, choose) {
  const add = (tag, attributes, text, parent = svg) => addShape(parent, tag, attributes, text);
  svg.replaceChildren();
  const { peak, bandwidth } = chosen.roofline, ridge = peak / bandwidth;
  const placed = programs.filter(({ roofline }) => roofline.intensity > 0 && roofline.rate > 0);
  const xs = [ridge, ...placed.map(({ roofline }) => roofline.intensity)];
  const ys = [peak / 4, peak, ...placed.map(({ roofline }) => roofline.rate)];
  const [x0, x1] = [Math.min(...xs) / 4, Math.max(...xs) * 4];
  const [y0, y1] = [Math.min(...ys) / 2, Math.max(...ys) * 1.5];
  const x = (value) => 56 + (450 * Math.log(value / x0)) / Math.log(x1 / x0);
  const y = (value) => 296 - (286 * Math.log(value / y0)) / Math.log(y1 / y0);
  const ticks = (low, high) => {
    const stride = Math.ceil(Math.log2(high / low) / 8), values = [];
    for (let power = Math.ceil(Math.log2(low)); 2 ** power <= high; power += stride) values.push(2 ** power);
    return values;
  };
  const short = (value) => (value < 1 ? `1/${1 / value}` : grouped(value));

  for (const value of ticks(x0, x1)) {
    add("line", { class: "grid", x1: x(value), x2: x(value), y1: y(y0), y2: y(y1) });
    add("text", { x: x(value), y: 312, "text-anchor": "middle" }, short(value));
  }
  for (const value of ticks(y0, y1)) {
    add("line", { class: "grid", x1: x(x0), x2: x(x1), y1: y(value), y2: y(value) });
    add("text", { x: 50, y: y(value) + 4, "text-anchor": "end" }, short(value));
  }
  add("text", { x: 281, y: 333, "text-anchor": "middle" }, "GEMM operations per DRAM byte read");
  add("text", { transform: "translate(12 153) rotate(-90)", "text-anchor": "middle" }, "operations per cycle");

  const foot = Math.max(x0, y0 / bandwidth);
  add("path", { class: "roof", d: `M${x(foot)} ${y(foot * bandwidth)} L${x(ridge)} ${y(peak)} H${x(x1)}` });
  add("text", { x: x(x1), y: y(peak) - 8, "text-anchor": "end" },
    `peak ${grouped(peak)} operations and ${bandwidth} bytes a cycle`);

  for (const program of placed.sort((a, b) => (a === chosen) - (b === chosen))) {
    const { intensity, rate } = program.roofline, style = program === chosen ? "chosen" : "";
    const dot = add("circle", { class: style, cx: x(intensity), cy: y(rate), r: 6 });
    add("title", {}, `${program.name}: ${rate.toFixed(1)} a cycle, ${intensity.toFixed(1)} a byte`, dot);
    dot.addEventListener("click", () => choose(program));
    if (style) add("text", { class: style, x: x(intensity), y: y(rate) + 21, "text-anchor": "middle" }, program.name);
  }
  if (!placed.includes(chosen)) {
    add("text", { x: 281, y: 270, "text-anchor": "middle" }, "This program has no point: it multiplies or moves nothing.");
  }
}
