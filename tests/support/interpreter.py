"""The instruction set in plain NumPy, a step at a time, to hold the simulators to.

It runs in program order and ignores tokens, so it suits programs whose tokens all point forward.
"""

import collections
import itertools

import numpy as np

from vtasim.isa import AluOp, Memory, Opcode, RowMap, RowReduce, RowSource, decode, rows
from vtasim.isa.codec import decode_micro_ops


def shift_right(values, amounts):
    return np.where(amounts < 0, values << np.clip(-amounts, 0, 32), values >> amounts.clip(0, 31))


OPERATIONS = {
    AluOp.MIN: np.minimum,
    AluOp.MAX: np.maximum,
    AluOp.ADD: np.add,
    AluOp.SHR: shift_right,
    AluOp.MUL: np.multiply,
}


def requantise(sums, records, wide=False):
    """`sums` is int32 `[..., block]`, and `records` is bytes `[block, 16]`."""
    bias, multiplier = records.view("<i4")[:, 0], records.view("<i4")[:, 1] & 0xFFFFFF
    shift, zero_point, low, high = records[:, 8:12].astype(np.int64).T
    divisor = 2 ** (shift & 63).astype(object)  # Python's integers never overflow.
    product = (sums + bias).astype(object) * multiplier.astype(object)
    floor, twice_the_rest = product // divisor, 2 * (product % divisor)
    up = (twice_the_rest > divisor) | ((twice_the_rest == divisor) & (floor % 2 == 1))
    rounded = (floor + up).astype(np.int64)
    if wide:
        return rows.split_bytes(rounded)
    return np.minimum(np.maximum(rounded + zero_point, low), high)


def map_rows(insn, values, operands, table):
    """The arrays are `[lines, length, batch, block]`, or broadcast to that."""
    kind, shift = insn["map"], insn["shift"]
    if kind == RowMap.MULTIPLY:
        return rows.multiply(values, operands, shift)
    if kind == RowMap.GROW:
        return rows.grow(values, operands[..., :1])
    sums = rows.wrapped(values + operands)
    return rows.curve(sums, table, insn["segment_bits"], shift) if kind == RowMap.CURVE else sums


#: Each takes values `[lines, batch, n]`, and what the results start from.
REDUCTIONS = {
    RowReduce.SUM: lambda values, start=0: rows.wrapped(values.sum(-1) + start),
    RowReduce.MAX: lambda values, start=-(1 << 31): np.maximum(values.max(-1), start),
    RowReduce.PEAK: rows.log_peak,
    RowReduce.LENGTH: rows.log_length,
}


def gemm_step(inp, src, tile):
    return inp[src].astype(np.int32) @ tile.T


def depthwise_step(inp, src, tile):
    batch, block = inp[src].shape
    taps = np.stack([inp[src + tap] for tap in range(3)]).reshape(3, batch, 4, block // 4)
    weights = tile.reshape(4, block // 4, 4, block // 4)[:, :, :3].astype(np.int32)
    return np.einsum("tbgj,gotj->bgo", taps, weights).reshape(batch, block)


def scale_step(inp, src, tile):
    factors = [int.from_bytes(column.tobytes(), "little", signed=True) for column in tile[:3].T]
    return inp[src] * np.array(factors, np.int32)


PRODUCTS = {Opcode.GEMM: gemm_step, Opcode.DEPTHWISE: depthwise_step, Opcode.SCALE: scale_step}
DRAM_TYPES = {Memory.UOP: "<u4", Memory.ACC: "<i4"}


class Interpreter:
    """After `run`, `dram` holds each buffer by name, and `scratchpads` each `Memory`."""

    def __init__(self, program):
        self.program = program
        self.config = config = program.config
        self.dram = {
            b.name: np.zeros(b.nbytes, np.uint8) if b.data is None else b.data.copy()
            for b in program.buffers
        }
        tile = (config.batch, config.block)
        self.scratchpads = {
            memory: np.zeros((config.depth(memory), *shape), dtype)
            for memory, shape, dtype in (
                (Memory.UOP, (), np.uint32),
                (Memory.WGT, (config.block, config.block), np.int8),
                (Memory.INP, tile, np.int8),
                (Memory.ACC, tile, np.int32),
                (Memory.REQUANT, (config.block, 16), np.int8),
                (Memory.TABLE, (256,), np.int8),
            )
            if config.has(memory)
        }

    def run(self):
        columns = {k: v.tolist() for k, v in decode(self.config, self.program.insn).items()}
        handlers = {
            Opcode.LOAD: self.load,
            Opcode.STORE: self.store,
            **dict.fromkeys(PRODUCTS, self.gemm),
            Opcode.ALU: self.alu,
            Opcode.ROWS: self.run_rows,
            Opcode.FINISH: lambda _: None,
        }
        for values in zip(*columns.values(), strict=True):
            # The field of an extension that is not declared reads as zero.
            insn = collections.defaultdict(int, zip(columns, values, strict=True))
            handlers[insn["opcode"]](insn)
        return self

    def rows(self, insn, memory):
        """Each row of a transfer, as a view of DRAM."""
        size = self.config.element_bytes(memory)
        for y in range(insn["y_size"] if insn["x_size"] else 0):
            start = (insn["dram_base"] + y * insn["x_stride"]) * size
            end = start + insn["x_size"] * size
            (owner,) = (b for b in self.program.buffers if b.address <= start and end <= b.end)
            row = self.dram[owner.name][start - owner.address : end - owner.address]
            yield row.view(DRAM_TYPES.get(memory, np.int8))

    def load(self, insn):
        if insn["x_size"] == 0:
            return
        memory = Memory(insn["memory_type"])
        scratchpad = self.scratchpads[Memory.ACC if memory == Memory.ACC_8BIT else memory]
        height = insn["y_pad_0"] + insn["y_size"] + insn["y_pad_1"]
        width = insn["x_pad_0"] + insn["x_size"] + insn["x_pad_1"]
        element = scratchpad.shape[1:]
        target = scratchpad[insn["sram_base"] :][: height * width].reshape(height, width, *element)
        target[:] = insn["pad_value"] if memory == Memory.INP else 0
        for y, row in enumerate(self.rows(insn, memory), insn["y_pad_0"]):
            elements = row.reshape(-1, *element)
            if insn["transpose"] and memory == Memory.WGT:
                elements = elements.swapaxes(1, 2)
            target[y, insn["x_pad_0"] :][: insn["x_size"]] = elements

    def store(self, insn):
        for y, row in enumerate(self.rows(insn, Memory.OUT)):
            first = insn["sram_base"] + y * insn["x_size"]
            values = self.scratchpads[Memory.ACC][first:][: insn["x_size"]]
            if insn["requantise"]:
                element = insn["requant_base"] + y * insn["per_row"]
                values = requantise(values, self.scratchpads[Memory.REQUANT][element], insn["wide"])
                values = values[insn["high"]].astype(np.int64) if insn["wide"] else values
            if insn["lookup"]:
                values = self.scratchpads[Memory.TABLE][0][values % 256]
            row[:] = values.astype(np.int8).ravel()

    def run_rows(self, insn):
        acc, lines, length = self.scratchpads[Memory.ACC], insn["lines"], insn["length"]
        if not lines * length:
            return
        i, j = np.ogrid[:lines, :length]
        places = insn["base"] + (j * lines + i if insn["interleaved"] else i * length + j)
        values, block = acc[places].astype(np.int64), self.config.block
        if insn["map"] != RowMap.KEEP:
            given = np.zeros((1, 1, 1, 1), np.int64)
            if insn["source"] != RowSource.NONE:
                given = given + acc[insn["operand"] + i * (insn["source"] == RowSource.EACH)]
            operands = rows.wrapped(insn["imm"] + (-given if insn["negate"] else given))
            values = map_rows(insn, values, operands, self.scratchpads[Memory.TABLE])
            values[:, -1, :, insn["lanes"] or block :] = 0
            acc[places] = values
        if insn["reduce"] != RowReduce.NONE:
            results = acc[insn["result"] :][:lines]
            along = values.swapaxes(1, 2).reshape(lines, self.config.batch, -1)
            belonging = along[..., : (length - 1) * block + (insn["lanes"] or block)]
            start = [results[..., 0].astype(np.int64)] * insn["accumulate"]
            results[:] = REDUCTIONS[insn["reduce"]](belonging, *start)[..., None]

    def steps(self, insn):
        """The `(dst, src, wgt)` of each step, in order."""
        words = self.scratchpads[Memory.UOP][insn["uop_bgn"] : insn["uop_end"]]
        fields = decode_micro_ops(self.config, words)
        loops = itertools.product(range(insn["iter_out"]), range(insn["iter_in"]))
        outer, inner = np.array(list(loops), np.int64).reshape(-1, 2, 1).transpose(1, 0, 2)
        indices = [
            fields[name] + outer * insn[f"{name}_factor_out"] + inner * insn[f"{name}_factor_in"]
            for name in ("dst", "src", "wgt")
        ]
        return zip(*(index.ravel().tolist() for index in indices), strict=True)

    def gemm(self, insn):
        acc, inp, wgt = (self.scratchpads[m] for m in (Memory.ACC, Memory.INP, Memory.WGT))
        visited = set()
        for dst, src, tile in self.steps(insn):
            if insn["reset"] or (insn["fresh"] and dst not in visited):
                acc[dst] = 0
            if not insn["reset"]:
                acc[dst] += PRODUCTS[insn["opcode"]](inp, src, wgt[tile])
            visited.add(dst)

    def alu(self, insn):
        acc, op = self.scratchpads[Memory.ACC], AluOp(insn["alu_opcode"])
        operation = OPERATIONS.get(op, op.row.meaning)
        for dst, src, _ in self.steps(insn):
            operand = np.full(
                acc[dst].shape, insn["imm"] if insn["use_imm"] else acc[src], np.int64
            )
            acc[dst] = operation(acc[dst].astype(np.int64), operand).astype(np.int32)
