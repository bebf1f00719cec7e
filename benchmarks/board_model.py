"""The pynq profile against board times: those it is fitted to, left out in turn, and others.

The others are TopHub's times for layers of MobileNet-G, DCGAN and an LSTM on the default design
(tlc-pack/tophub, vta_v0.10.log). Their programs were not kept, so `in_tvm_order` rebuilds the
sizes and tokens of each from its logged schedule.
"""

import itertools
from statistics import fmean

from benchmarks.harness import Figure, report, shared
from vtasim.isa import AluOp, Builder, Image, Memory, Opcode, Program
from vtasim.timing import PynqTiming, TvmTerms, calibrate, cycles
from vtasim.timing.measurements import read_measurements

CLOCK_HZ = 100e6

# Side, channel blocks, stride, tile_h, tile_w, milliseconds.
GROUPED = [
    (112, 2, 1, 14, 56, 5.1718),
    (112, 4, 2, 4, 56, 4.5108),
    (56, 8, 1, 14, 56, 5.1586),
    (56, 8, 2, 7, 28, 2.0377),
    (28, 16, 1, 28, 28, 2.6138),
    (28, 16, 2, 14, 14, 1.1045),
    (14, 32, 1, 14, 14, 1.5891),
    (14, 32, 2, 7, 7, 0.9624),
    (7, 64, 1, 7, 7, 1.4894),
]
# Side, input blocks, output blocks, tile_h, tile_co, milliseconds.
TRANSPOSED = [(4, 64, 32, 8, 16, 24.2736), (8, 32, 16, 16, 4, 21.7852), (16, 16, 8, 16, 2, 22.3315)]
DENSE_MILLISECONDS = 0.1408


def in_tvm_order(
    *, tiles, threads, depth, inputs, pads, weights, steps, store, shares_inputs, bias=True
):
    """Threads reset, then load and multiply `depth` times, then finish and store their tiles."""
    builder, fresh = Builder(), itertools.count()
    outputs = store[0] * store[1]

    def move(memory, rows, width, opcode=Opcode.LOAD, **fields):
        builder.instruction(opcode, memory_type=memory, y_size=rows, x_size=width, **fields)

    def loop(opcode, count, **fields):
        if first:  # TVM loads each kernel's micro-ops when it first needs them.
            move(Memory.UOP, 1, steps if "pop_prev" in fields else 1)
        builder.instruction(opcode, uop_end=1, iter_out=count[0], iter_in=count[1], **fields)

    def epilogue():
        loop(Opcode.ALU, store, alu_opcode=AluOp.SHR, use_imm=1)
        if bias:
            move(Memory.ACC, 1, 1)
            loop(Opcode.ALU, store, alu_opcode=AluOp.ADD)
        loop(Opcode.ALU, store, alu_opcode=AluOp.MIN, use_imm=1)
        loop(Opcode.ALU, store, alu_opcode=AluOp.MAX, use_imm=1, push_next=1)

    for _ in range(threads):
        builder.instruction(Opcode.STORE, push_prev=1)
    for group in range(tiles // threads):
        first = group == 0
        for _ in range(threads):
            loop(Opcode.GEMM, store, reset=1, pop_next=1, push_prev=1)
        for step in range(depth):
            first = group == step == 0
            for _ in range(threads):
                source = step if shares_inputs else next(fresh)
                move(Memory.INP, *inputs, dram_base=(1 << 24) + source, pop_next=1, **pads)
                move(Memory.WGT, *weights, dram_base=next(fresh), push_next=1)
            for _ in range(threads):
                loop(Opcode.GEMM, (steps, outputs), pop_prev=1, push_prev=step < depth - 1)
                if depth == 1:
                    epilogue()
        first = group == 0
        for _ in range(threads if depth > 1 else 0):
            epilogue()
        for _ in range(threads):
            move(Memory.OUT, *store, Opcode.STORE, pop_prev=1, push_prev=1)
    for _ in range(threads):
        move(Memory.UOP, 0, 0, pop_next=1)
    builder.finish()
    return builder.build()


def other_layers() -> list[tuple[Program, float]]:
    layers = []
    for side, blocks, stride, rows, columns, milliseconds in GROUPED:
        out = side // stride
        program = in_tvm_order(
            tiles=blocks * out * out // (rows * columns),
            threads=2,
            depth=1,
            inputs=[min(side, (extent - 1) * stride + 3) for extent in (rows, columns)],
            pads={
                "y_pad_0": rows == out,
                "y_pad_1": rows == side,
                "x_pad_0": 1,
                "x_pad_1": columns == side,
            },
            weights=(1, 9),
            steps=9,
            store=(1, rows * columns) if columns == out else (rows, columns),
            shares_inputs=False,
        )
        layers.append((program, milliseconds))
    for side, depth, blocks, rows, tile_co, milliseconds in TRANSPOSED:
        out = 2 * side
        program = in_tvm_order(
            tiles=blocks * out // (rows * tile_co),
            threads=2,
            depth=depth,
            inputs=(min(out - 1, rows + 3), out - 1),
            pads=dict.fromkeys(("y_pad_0", "y_pad_1", "x_pad_0", "x_pad_1"), 2),
            weights=(tile_co, 16),
            steps=16,
            store=(1, tile_co * rows * out) if rows == out else (tile_co, rows * out),
            shares_inputs=True,
        )
        layers.append((program, milliseconds))
    row = {"inputs": (1, 16), "pads": {}, "weights": (1, 16), "steps": 16, "store": (1, 1)}
    dense = in_tvm_order(tiles=8, threads=1, depth=1, shares_inputs=True, bias=False, **row)
    return [*layers, (dense, DENSE_MILLISECONDS)]


def measure() -> list[Figure]:
    rows = read_measurements(shared("programs/resnet18/board-times.csv"))
    programs = [Image.load(row.image).program for row in rows]
    fit = calibrate(programs, [row.seconds * CLOCK_HZ for row in rows], tvm=True).errors()
    mean, worst = (100 * fit[f"leave_one_out_{name}_error"] for name in ("mean", "worst"))
    under_tvm = TvmTerms().applied_to(PynqTiming())  # TVM measured these too.
    others = [100 * abs(cycles(p, under_tvm) / CLOCK_HZ * 1e3 / ms - 1) for p, ms in other_layers()]
    unseen = f"pynq timing, {len(others)} rebuilt layers of other networks"
    return [
        Figure("pynq timing, leave-one-out mean error", mean, "%", at_most=6),
        Figure("pynq timing, leave-one-out worst error", worst, "%"),
        Figure(f"{unseen}, mean error", fmean(others), "%", at_most=8),
        Figure(f"{unseen}, worst error", max(others), "%"),
    ]


if __name__ == "__main__":
    report(measure())
