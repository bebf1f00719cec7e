// The zoomable timeline. Each pixel column shows the share of its cycles in each state, found from
// running totals, so that drawing costs the same for a million instructions as for a hundred.

const STATES = [
  { name: "GEMM", colour: "#0072b2" },
  { name: "ALU or ROWS", colour: "#56b4e9" },
  { name: "load inputs", colour: "#009e73" },
  { name: "load weights", colour: "#8bd3a8" },
  { name: "other loads", colour: "#7a68a6" },
  { name: "store", colour: "#cc79a7" },
  { name: "waiting for memory", colour: "#e69f00" },
  { name: "waiting for a token", colour: "#dfe3e8" },
];
const MEMORY_WAIT = 6, TOKEN_WAIT = 7;
// In the order of KINDS in accounting.py.
const KINDS = [
  ["GEMM", 0], ["ALU", 1], ["LOAD INP", 2], ["LOAD WGT", 3], ["LOAD UOP", 4], ["LOAD ACC", 4],
  ["STORE", 5], ["FINISH", 1], ["ROWS", 1],
].map(([name, state]) => ({ name, state }));
const LEFT = 68, TOP = 26, LANE = 52, GAP = 24;
const FEWEST_CYCLES = 16, MOST_OUTLINED = 250, MOST_WITH_ARROWS = 120;

function firstAbove(sorted, value) {
  let low = 0, high = sorted.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] > value) high = middle; else low = middle + 1;
  }
  return low;
}

// One unit's instructions, in order.
class Lane {
  constructor(name, columns) {
    Object.assign(this, columns, { name, length: columns.kind.length });
    [this.index, this.start, this.end] = [0, 1, 2].map(() => new Float64Array(this.length));
    this.totals = STATES.map(() => new Float64Array(this.length + 1));
    for (let i = 0, index = 0, time = 0; i < this.length; i++) {
      this.index[i] = index += this.step[i];
      this.start[i] = time += this.idle[i] + this.token[i];
      this.end[i] = time += this.busy[i] + this.memory[i];
      for (const total of this.totals) total[i + 1] = total[i];
      this.totals[KINDS[this.kind[i]].state][i + 1] += this.busy[i];
      this.totals[MEMORY_WAIT][i + 1] += this.memory[i];
      this.totals[TOKEN_WAIT][i + 1] += this.token[i];
    }
  }

  // The cycles spent in each state before `time`. Memory waits are spread over their instruction.
  spentBefore(time) {
    const i = firstAbove(this.end, time);
    const spent = this.totals.map((total) => total[i]);
    if (i === this.length) return spent;
    const running = time - this.start[i];
    spent[TOKEN_WAIT] += Math.max(0, this.token[i] + Math.min(0, running));
    if (running > 0) {
      const done = running / (this.end[i] - this.start[i]);
      spent[KINDS[this.kind[i]].state] += done * this.busy[i];
      spent[MEMORY_WAIT] += done * this.memory[i];
    }
    return spent;
  }

  positionOf(index) {
    const i = firstAbove(this.index, index) - 1;
    return this.index[i] === index ? i : -1;
  }

  // The instructions whose tokens the one at position `i` takes.
  senders(i) {
    return [this.from_prev[i], this.from_next[i]].filter(Boolean).map((gap) => this.index[i] - gap);
  }
}

class Timeline {
  constructor(canvas, onView, onPoint) {
    Object.assign(this, { canvas, onView, onPoint, lanes: [], cycles: 1, from: 0, to: 1 });
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.pan(event.deltaX / this.width);
      const pixels = event.deltaMode ? event.deltaY * 30 : event.deltaY;
      this.zoom(Math.exp(pixels * 0.003), this.timeAt(event.offsetX));
    }, { passive: false });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.dragX = event.clientX;
      this.point(event);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return this.point(event);
      this.pan((this.dragX - event.clientX) / this.width);
      this.dragX = event.clientX;
    });
    canvas.addEventListener("keydown", (event) => {
      const zoom = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
      const pan = { ArrowLeft: -0.2, ArrowRight: 0.2 }[event.key];
      if (event.ctrlKey || event.metaKey || !(zoom || pan)) return;
      event.preventDefault();
      if (zoom) this.zoom(zoom); else this.pan(pan);
    });
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  get width() { return Math.max(1, this.canvas.clientWidth - LEFT); }
  timeAt(x) { return this.from + ((x - LEFT) / this.width) * (this.to - this.from); }
  xAt(time) { return LEFT + ((time - this.from) / (this.to - this.from)) * this.width; }
  inView(lane) { return [firstAbove(lane.end, this.from), firstAbove(lane.start, this.to)]; }
  laneTop(unit) { return TOP + unit * (LANE + GAP); }

  show(lanes, cycles) {
    Object.assign(this, { lanes, cycles: Math.max(1, cycles), marked: null });
    this.view(0, this.cycles);
  }

  view(from, span) {
    span = Math.min(this.cycles, Math.max(FEWEST_CYCLES, span));
    this.from = Math.max(0, Math.min(from, this.cycles - span));
    this.to = this.from + span;
    this.onView(this.from, this.to);
    this.draw();
  }

  zoom(factor, centre = (this.from + this.to) / 2) {
    const span = this.to - this.from;
    factor = Math.max(factor, FEWEST_CYCLES / span);
    this.view(centre - (centre - this.from) * factor, span * factor);
  }

  pan(share) {
    const span = this.to - this.from;
    if (share) this.view(this.from + share * span, span);
  }

  locate(index) {
    for (const [unit, lane] of this.lanes.entries()) {
      const i = lane.positionOf(index);
      if (i >= 0) return { unit, lane, i };
    }
    return null;
  }

  goTo(index) {
    const found = this.locate(index);
    if (!found) return;
    const { lane, i } = (this.marked = found);
    const length = Math.max(FEWEST_CYCLES, lane.end[i] - lane.start[i]);
    this.view(lane.start[i] - 3 * length, 7 * length);
    this.onPoint(lane, i);
  }

  point({ offsetX, offsetY }) {
    const unit = Math.floor((offsetY - TOP) / (LANE + GAP)), lane = this.lanes[unit];
    if (!lane || offsetX < LEFT) return;
    const time = this.timeAt(offsetX), i = firstAbove(lane.end, time);
    if (i === lane.length || time < lane.start[i] - lane.token[i]) return;
    this.marked = { unit, lane, i };
    this.onPoint(lane, i);
    this.draw();
  }

  draw() {
    const { canvas } = this, scale = window.devicePixelRatio, pen = canvas.getContext("2d");
    canvas.width = canvas.clientWidth * scale;
    canvas.height = canvas.clientHeight * scale;
    pen.scale(scale, scale);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    this.drawAxis(pen);
    this.lanes.forEach((lane, unit) => pen.fillText(lane.name, 0, this.laneTop(unit) + LANE / 2));
    pen.beginPath();
    pen.rect(LEFT, 0, this.width, canvas.clientHeight);
    pen.clip();
    this.lanes.forEach((lane, unit) => this.drawShares(pen, lane, this.laneTop(unit), scale));
    const arrows = this.lanes.map((lane) => this.inView(lane)).every(([a, b]) => b - a <= MOST_WITH_ARROWS);
    this.lanes.forEach((lane, unit) => this.drawInstructions(pen, lane, unit, arrows));
    if (this.marked) {
      const { unit, lane, i } = this.marked, [left, right] = this.extent(lane, i);
      pen.strokeStyle = "#1c2430";
      pen.lineWidth = 2;
      pen.strokeRect(left, this.laneTop(unit), right - left, LANE);
      this.drawArrows(pen, lane, unit, i);
    }
  }

  drawAxis(pen) {
    const rough = Math.max(1, ((this.to - this.from) * 110) / this.width);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
    for (let time = Math.ceil(this.from / step) * step; time < this.to; time += step) {
      const x = Math.round(this.xAt(time)), label = grouped(time);
      pen.fillStyle = "#dde2e8";
      pen.fillRect(x, 2, 1, this.canvas.clientHeight);
      pen.fillStyle = "#566172";
      if (x + 4 + pen.measureText(label).width < LEFT + this.width) pen.fillText(label, x + 4, 10);
    }
    pen.fillStyle = "#566172";
    pen.fillText("cycle", 0, 10);
    pen.fillStyle = "#1c2430";
  }

  drawShares(pen, lane, top, scale) {
    const columns = Math.round(this.width * scale), perColumn = (this.to - this.from) / columns;
    let before = lane.spentBefore(this.from);
    for (let column = 0; column < columns; column++) {
      const after = lane.spentBefore(this.from + (column + 1) * perColumn);
      let y = top + LANE;
      STATES.forEach(({ colour }, state) => {
        const height = ((after[state] - before[state]) / perColumn) * LANE;
        if (height < 0.01) return;
        pen.fillStyle = colour;
        pen.fillRect(LEFT + column / scale, (y -= height), 1 / scale, height);
      });
      before = after;
    }
  }

  extent(lane, i) {
    return [Math.max(LEFT, this.xAt(lane.start[i])), Math.min(LEFT + this.width, this.xAt(lane.end[i]))];
  }

  // Edges, names and token arrows, once few enough instructions are in view to tell them apart.
  drawInstructions(pen, lane, unit, arrows) {
    const [first, last] = this.inView(lane);
    if (last - first > MOST_OUTLINED) return;
    const top = this.laneTop(unit);
    for (let i = first; i < last; i++) {
      const [left, right] = this.extent(lane, i), kind = KINDS[lane.kind[i]];
      pen.fillStyle = "#fff";
      if (right - left > 3) for (const x of [left, right]) pen.fillRect(Math.floor(x), top, 1, LANE);
      const label = [`${kind.name} #${lane.index[i]}`, kind.name, kind.name.split(" ").pop()]
        .find((text) => pen.measureText(text).width + 8 < right - left);
      pen.fillStyle = kind.name === "GEMM" ? "#fff" : "#10151c";
      if (label) pen.fillText(label, left + 4, top + LANE - 10);
      if (arrows) this.drawArrows(pen, lane, unit, i);
    }
  }

  drawArrows(pen, lane, unit, i) {
    pen.strokeStyle = pen.fillStyle = "#1c2430b0";
    pen.lineWidth = 1;
    for (const sender of lane.senders(i).map((index) => this.locate(index))) {
      const down = sender.unit < unit;
      const x0 = this.xAt(sender.lane.end[sender.i]), y0 = this.laneTop(sender.unit) + (down ? LANE : 0);
      const x1 = this.xAt(lane.start[i]), y1 = this.laneTop(unit) + (down ? 0 : LANE);
      const back = y1 + (down ? -6 : 6);
      pen.stroke(new Path2D(`M${x0} ${y0} C${x0} ${back} ${x1} ${y0} ${x1} ${back}`));
      pen.fill(new Path2D(`M${x1} ${y1} L${x1 - 3} ${back} L${x1 + 3} ${back} Z`));
    }
  }
}
