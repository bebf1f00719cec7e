"""Kernels that use `rows`: against NumPy, and the interpreter against fsim on random ones."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

from examples import attention
from tests.support.designs import BATCHED_ROWS, PLUS, ROWS, SMALL_ROWS
from vtasim.autotune import measure
from vtasim.check import check
from vtasim.compiler import KernelError, ScheduleError
from vtasim.compiler.lang import Kernel, Knobs, Within, kernel, link
from vtasim.compiler.lang.definition import agrees_with
from vtasim.compiler.lang.fingerprint import fingerprint
from vtasim.compiler.lang.pointwise import is_pointwise
from vtasim.compiler.lang.reuse import Recompiler
from vtasim.compiler.lang.tracer import trace
from vtasim.errors import ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import Config, Opcode, RowMap, RowReduce, decode, execute
from vtasim.timing import cycles

DESIGNS = [ROWS, BATCHED_ROWS, SMALL_ROWS, Config.load("2x8_i8w8a32_15_15_16_17+rows")]
KEEP, ADD, MULTIPLY, GROW, CURVE = RowMap
NONE, SUM, MAX, PEAK, LENGTH = RowReduce


def verified(operator, config, knobs=None):
    """Every output is right with the units in a random order, and nothing races."""
    measured = measure(operator, Fsim(config, interleave=5), knobs)
    assert measured.mismatch is None, operator.explain(config, knobs)["fuse lines"]
    assert check(measured.program).findings == ()
    return measured.program


def fields_of(program, opcode, *names):
    fields = decode(program.config, program.insn)
    chosen = fields["opcode"] == opcode
    return list(zip(*(fields[name][chosen].tolist() for name in names), strict=True))


def on_tiles(body, order="ji", rows=6, columns=40, tile=6):
    """A kernel that stores `body(k, tile, i, j)`, where the tile's spans come in this order."""

    @kernel
    def tiles(k):
        x = k.input("x", (rows, columns))
        out = k.output((rows, columns))
        j = k.span(out.blocks[1], "j")
        for i in k.loop(k.split(out.blocks[0], tile)):
            spans = [{"i": i, "j": j}[letter] for letter in order]
            out[i, j] = body(k, k.acc.full(k.acc(x[i, j]), *spans), i, j)

    return tiles()


@dataclass(frozen=True)
class RandomKernel(Kernel):
    """Maps and reductions of a tile of three spans, whose results feed the later ones."""

    seed: int

    def define(self, k):
        draw, block = random.Random(self.seed), k.config.block
        columns = draw.randint(1, 3 * block)
        shape = draw.randint(1, 7), columns, draw.randint(1, 4)
        x = k.input(
            "x", shape, "int32", within=(-(3 ** draw.randint(1, 19)), 3 ** draw.randint(4, 19))
        )
        by_row = k.input("by_row", (shape[0], block, shape[2]), "int32", within=(-3000, 3000))
        by_channel, table = k.per_channel("by_channel", columns), k.table("table")
        out = k.output((4, *shape), blocked=(1, 2))
        last = k.output((4, shape[0], block, shape[2]), blocked=(1, 2), name="last")
        rows = k.split(x.blocks[0], "tile_i", threads="threads")
        j = k.span(x.blocks[1], "j")
        for i, s in k.loop(rows, k.split(shape[2], draw.choice([1, 4, "tile_s"])), order="order"):
            spans = draw.sample([i, j, s], 3)
            tile = k.acc.full(k.acc(x[i, j, s]), *spans, buffers="buffers")
            whole = draw.random() < 0.5
            operands = [k.acc(by_row[i, 0, s], whole=whole), k.acc(by_row[0, 0, 0])]
            operands.append(k.acc(by_row[i, 0, 0], whole=whole))
            results = k.acc.zeros(i, s)
            for _ in range(draw.randint(1, 6)):
                line = tile.along(j, length=draw.choice([None, columns]))
                kind = draw.randrange(7)
                if kind == 0:
                    _random_map(draw, tile.along(), [tile, k.acc(x[i, j, s]), *operands], table)
                elif kind == 1 and spans[1] is not j:
                    factors = k.acc(by_channel[j], whole=whole)
                    _random_map(draw, tile.along(i, s), [factors], table)
                elif kind == 2:
                    _random_map(draw, results.along(), operands, table)
                elif kind > 3:
                    _random_map(draw, line, operands, table)
                if kind in (3, 4, 5):
                    start = draw.choice([None, 0, 70_000, *operands])
                    reduce = draw.choice([line.sum, line.max, line.log_peak, line.log_length])
                    operands.append(reduce(start))
                    results += operands[-1]
            for byte in range(4):
                out[byte, i, j, s], last[byte, i, 0, s] = tile, results
                tile >>= 8
                results >>= 8


def _random_map(draw, line, tiles, table):
    v, plus = draw.choice([draw.randint(-3000, 3000), *tiles]), draw.randint(-2000, 2000)
    draw.choice(
        [
            lambda: line.add(v, plus),
            lambda: line.add(draw.randint(-(1 << 30), 1 << 30)),
            lambda: line.subtract(v, plus),
            lambda: line.multiply(v, draw.randint(0, 14)),
            lambda: line.grow(v, plus),
            lambda: line.shrink(v, plus),
            lambda: line.curve(table, draw.randint(0, 15), draw.randint(0, 20), v, plus),
        ]
    )()


@pytest.mark.parametrize("config", DESIGNS, ids=lambda config: config.name)
def test_random_kernels_give_what_the_interpreter_does(config, seeds=30):
    compiled = 0
    for seed in range(seeds):
        operator, draw = RandomKernel(seeds * DESIGNS.index(config) + seed), random.Random(seed)
        declared = trace(operator, config).knobs
        knobs = Knobs(**{name: draw.choice(knob.values[:3]) for name, knob in declared.items()})
        try:
            verified(operator, config, knobs if seed % 8 else None)
            compiled += 1
        except ScheduleError:
            continue
    assert compiled > 0.8 * seeds


@pytest.mark.parametrize("config", DESIGNS[:2], ids=lambda config: config.name)
@pytest.mark.parametrize("tokens", [7, 32, 50])
def test_the_example_comes_close_to_floats(config, tokens):
    queries, keys, values = np.random.default_rng(tokens).integers(-128, 128, (3, tokens, 40))
    mixed = attention.attention(queries, keys, values, 1e-4, config)
    floats = attention.in_floats(queries, keys, values, 1e-4)
    assert np.linalg.norm(mixed - floats) < 0.02 * np.linalg.norm(floats)
    # Nearly all of that error comes from rounding the exponentials to seven bits.
    scores = 1e-4 * queries @ keys.T
    shares = np.rint(127 * np.exp(scores - scores.max(axis=1, keepdims=True)))
    assert abs(mixed - shares @ values / shares.sum(axis=1, keepdims=True)).mean() < 0.5


@pytest.mark.parametrize("order", ["ij", "ji"])
def test_a_line_is_a_row_s_real_values(order):
    def centred(k, tile, i, j):
        line = tile.along(j, length=40)
        line.subtract(line.sum().along().multiply(3, shift=7).max())
        return tile

    x = np.random.default_rng(0).integers(-99, 0, (6, 40))
    expected = x - ((x.sum(axis=1, keepdims=True) * 3 + 64) >> 7)
    operator = on_tiles(centred, order, tile="tile")
    assert np.array_equal(operator.run({"x": x}, Fsim(ROWS)), expected)
    assert np.array_equal(operator.interpret({"x": x}, ROWS), expected)


def _one(k):
    return k.acc(k.input("one", (1, 16), "int32")[0, 0])


INSTRUCTIONS = {
    "a number needs no lines": (lambda k, t, j: t.along(j).grow(5), [(GROW, NONE, 1, 18)]),
    "nor a shared tile": (lambda k, t, j: t.along(j).add(_one(k)), [(ADD, NONE, 1, 18)]),
    "a length does": (lambda k, t, j: t.along(j, length=40).add(1), [(ADD, NONE, 6, 3)]),
    "a norm": (
        lambda k, t, j: t.along(j).subtract(t.along(j).sum()).log_length(start=_one(k)),
        [(KEEP, SUM, 6, 3), (ADD, LENGTH, 6, 3)],
    ),
    "a curve": (
        lambda k, t, j: t.along(j).curve(k.table("t"), 3, 4).log_peak(start=9),
        [(CURVE, PEAK, 6, 3)],
    ),
    "both need the multipliers": (
        lambda k, t, j: t.along(j).multiply(3).log_length(),
        [(MULTIPLY, NONE, 1, 18), (KEEP, LENGTH, 6, 3)],
    ),
    "the operand is the start": (
        lambda k, t, j: t.along(j).subtract(top := t.along(j).max()).sum(start=top),
        [(KEEP, MAX, 6, 3), (ADD, NONE, 6, 3), (KEEP, SUM, 6, 3)],
    ),
}


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_steps_take_the_fewest_instructions(name):
    steps, expected = INSTRUCTIONS[name]

    def body(k, tile, i, j):
        result = steps(k, tile, j)
        return tile + result if isinstance(result, type(tile)) else tile

    program = verified(on_tiles(body), ROWS)
    assert fields_of(program, Opcode.ROWS, "map", "reduce", "lines", "length") == expected


def _wide(op, x, records):
    scales = np.ldexp(records["multiplier"], -records["shift"].astype(int))
    sums = x.transpose(1, 2, 0) + records["bias"]
    values = np.rint(sums * scales).clip(-32768, 32639).astype(int).transpose(2, 0, 1)
    return np.stack([values, (values + 128) >> 8])


@kernel(reference=_wide)
def widened(k, tokens=10):
    x = k.input("x", (48, 2, tokens), "int32", blocked=(2, 0), within=(-(1 << 28), 1 << 28))
    records = k.records("records", 48)
    out = k.output((2, 48, 2, tokens), blocked=(3, 1), like_weights=True)
    axes = (k.split(n, f"tile_{name}") for n, name in zip(x.blocks, "jsi", strict=True))
    for j, s, i in k.loop(*axes):
        tile, of_channels = k.acc(x[j, s, i], buffers="buffers"), k.requant(records[j], whole=True)
        for byte in range(2):
            out[byte, j, s, i] = tile.requantise(of_channels, byte)


@pytest.mark.parametrize(
    ("tokens", "knobs", "stores"),
    [
        (10, Knobs(tile_j=3, tile_i=5), 8),
        (10, Knobs(tile_j=2, tile_i=4), 24),
        (16, Knobs(tile_j=3, tile_s=2, tile_i=16), 2),
        (10, Knobs(tile_j=3, tile_s=2, tile_i=10), 6),
    ],
)
def test_a_wide_store_takes_its_records_by_row_where_it_can(tokens, knobs, stores):
    program = verified(widened(tokens=tokens), ROWS, knobs)
    assert len(fields_of(program, Opcode.STORE, "wide")) == stores
    verified(widened(tokens=tokens), BATCHED_ROWS, knobs)


@kernel
def raised_twice(k, tokens=21, depth=20):
    x = k.input("x", (depth, tokens), blocked=(1, 0))
    out = k.output((depth, tokens), blocked=(1, 0), like_weights=True)
    beside = k.output((depth, tokens), blocked=(1, 0), like_weights=True, name="beside")
    for c, t in k.loop(k.split(x.blocks[0], "tile_c"), k.split(x.blocks[1], "tile_t")):
        out[c, t] = beside[c, t] = (k.acc(x[c, t]) >> 5) + 1  # Its padding is not zero.


@dataclass(frozen=True)
class Gram(Kernel):
    """The products of its tokens, each with each, or those of its channels with some shares."""

    tokens: int
    transposed: bool

    def define(self, k):
        x = k.input("x", (20, self.tokens), blocked=(1, 0), like_weights=True)
        w = k.weights("w", (20, self.tokens), blocked=(1, 0))
        c, t = map(k.span, w.blocks)
        if self.transposed:
            shares, out = k.input("shares", (1, self.tokens)), k.output((1, 20))
            total = k.acc.zeros(c)
            total += k.inp(shares[0, t]) @ k.wgt(w[c, t], transposed=True).T
            out[0, c] = total
        else:
            out, i = k.output((self.tokens, self.tokens)), k.span(x.blocks[1])
            total = k.acc.zeros(i, t)
            total += k.inp(x[c, i]) @ k.wgt(w[c, t]).T
            out[i, t] = total


@pytest.mark.parametrize("config", DESIGNS, ids=lambda config: config.name)
@pytest.mark.parametrize("place", ["w", Within("room", 0)], ids=["named", "within"])
@pytest.mark.parametrize("tokens", [21, 32])
def test_a_kernel_s_outputs_are_another_s_weights(config, place, tokens):
    numbers = np.random.default_rng(0)
    x, shares = numbers.integers(-128, 128, (20, tokens)), numbers.integers(-2, 3, (1, tokens))
    first, y = raised_twice(tokens=tokens).compile(config), (x >> 5) + 1
    second, third = (Gram(tokens, transposed).compile(config) for transposed in (False, True))
    program = link(
        [
            (first, {"x": "x", "output": "y", "beside": place}),
            (second, {"x": "y", "w": place, "output": "gram"}),
            (third, {"shares": "shares", "w": "y", "output": "mixed"}),
        ]
    )
    dirt = {"room": np.full(program.buffer("room").nbytes, 7, np.uint8)} if place != "w" else {}
    outputs, _ = execute(Fsim(config), program, {"x": x, "shares": shares, **dirt})
    assert np.array_equal(outputs["gram"], (y.T @ y).astype(np.int8))
    assert np.array_equal(outputs["mixed"], (shares @ y.T).astype(np.int8))
    assert (Gram(tokens, False).operations, Gram(tokens, True).operations) == (
        2 * 20 * tokens * tokens,
        2 * 20 * tokens,
    )


def test_a_kernel_that_ignores_its_data_s_padding_still_has_zeros_in_its_weights():
    class Careless(Gram):
        ignores_padding = True

    first = raised_twice().compile(ROWS), {"x": "x", "output": "y", "beside": "w"}
    second = Careless(21, False).compile(ROWS), {"x": "y", "w": "w", "output": "gram"}
    program, x = link([first, second]), np.random.default_rng(0).integers(-128, 128, (20, 21))
    assert {b.name.split(".")[1] for b in program.buffers if "cleared" in b.name} == {"w"}
    y = (x >> 5) + 1
    assert np.array_equal(execute(Fsim(ROWS), program, {"x": x})[0]["gram"], np.int8(y.T @ y))


def test_every_output_is_verified():
    def doubled(wrong):
        @kernel(reference=lambda op, x: {"output": x, "twice": 2 * x + wrong})
        def both(k):
            x, out = k.input("x", (1, 16)), k.output((1, 16))
            out[0, 0] = tile = k.acc(x[0, 0])
            k.output((1, 16), name="twice")[0, 0] = tile << 1

        return both()

    right, wrong = doubled(0), doubled(1)
    x = np.arange(16)[None]
    for outputs in (right.run_all({"x": x}), right.interpret_all({"x": x})):
        assert {name: y.tolist() for name, y in outputs.items()} == {
            "output": x.tolist(),
            "twice": (2 * x).tolist(),
        }
    assert len(measure(right, Fsim()).image().expected) == 2
    assert measure(wrong, Fsim()).mismatch.startswith("in twice, 16 of 16 outputs differ")
    assert [agrees_with(one, ROWS, one.example(ROWS)) for one in (right, wrong)] == [True, False]


def test_a_further_output_may_not_leave_another_tensor_s_values():
    @kernel
    def half_done(k):
        x, out = k.input("x", (1, 16)), k.output((1, 16))
        out[0, 0] = k.output((2, 16), name="half")[0, 0] = k.acc(x[0, 0])

    program, room = half_done().compile(ROWS), Within("room", 0)
    with pytest.raises(ProgramError, match="never stores some of its half"):
        link([(program, {"output": room}), (program, {"half": room})])


def _within_a_loop(k, tile, i, j):
    for _ in k.loop(k.split(4, "tile_steps")):
        tile.along(j).add(1)


def _apart(k, tile, i, j):
    k.acc.zeros(i, k.span(2), j).along(i, j)


MISTAKES = {
    "one tile of i only": lambda k, t, i, j: t.along(i).sum(),
    "a loop cuts i": lambda k, t, i, j: t.along(i, length=90),
    "from 33 to 48": lambda k, t, i, j: t.along(j, length=32),
    "has no span s": lambda k, t, i, j: t.along(k.span(2)),
    "along takes different spans": lambda k, t, i, j: t.along(j, 40),
    "not neighbours": _apart,
    "this tile has the span j": lambda k, t, i, j: t.along(j).add(t),
    "factor is 8388608": lambda k, t, i, j: t.along(j).multiply(1 << 23),
    "shift is 64": lambda k, t, i, j: t.along(j).multiply(1, 64),
    "plus is 8388608": lambda k, t, i, j: t.along().add(t, 1 << 23),
    "start is -1": lambda k, t, i, j: t.along(j).log_peak(-1),
    "lines are a view": lambda k, t, i, j: t.along(j).add(1).clip(0, 9),
    "use that tile here": lambda k, t, i, j: t.along().add(t.along(j)),
    "it is no knob": lambda k, t, i, j: k.wgt(np.eye(16), transposed="turned"),
    "one whole number, not float": lambda k, t, i, j: t.along(j).multiply(0.5),
    "comes from k.table": lambda k, t, i, j: t.along(j).curve([1], 0, 0),
    "nothing uses": lambda k, t, i, j: t.along(j).sum(),
    "change with the schedule": _within_a_loop,
    "byte is 2": lambda k, t, i, j: t.requantise(k.requant(k.records("r", 40)[j]), byte=2),
    "must be its last axis": lambda k, t, i, j: k.input("y", (4, 4), like_weights=True),
    "stores nothing to its logs": lambda k, t, i, j: k.output((4, 4), name="logs"),
    "cannot be named 'micro_ops'": lambda k, t, i, j: k.output((4, 4), name="micro_ops"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    def body(k, tile, i, j):
        MISTAKES[message](k, tile, i, j)
        return tile

    with pytest.raises(KernelError, match=message):
        on_tiles(body, tile="tile_i").compile(ROWS)


@pytest.mark.parametrize(
    "operator",
    [attention.softmax(), widened(), Gram(21, True)],
    ids=["along", "byte", "transposed"],
)
def test_a_design_without_rows_refuses_it_by_name(operator):
    with pytest.raises(KernelError, match="needs the extension rows"):
        operator.compile(PLUS)


def test_tables_take_turns():
    @kernel
    def two_curves(k, together=0):
        x, out = k.input("x", (8, 16)), k.output((2, 8, 16), blocked=(1, 2))
        early = k.table("table1") if together else None
        for half in range(2):
            table = early if half and together else k.table(f"table{half}")
            for i in k.loop(k.split(8, "tile", threads="threads")):
                tile = k.acc(x[i, 0])
                tile.along().curve(table, 2, 9, plus=128)
                out[half, i, 0] = tile.lookup(table)

    for knobs in (None, Knobs(tile=3, threads=2)):
        verified(two_curves(), ROWS, knobs)
        with pytest.raises(ScheduleError, match="one table at a time"):
            two_curves(together=1).compile(ROWS, knobs)


def test_a_slice_of_an_inlined_kernel_may_not_cut_its_lines():
    def outer(along_columns):
        @kernel
        def inner(k):
            x, out = k.input("x", (4, 32), "int32"), k.output((4, 32))
            for i, j in k.loop(k.split(4, "tile"), k.split(2, 2)):
                tile = k.acc(x[i, j])
                line = tile.along(j) if along_columns else tile.along()
                line.subtract(line.max())
                out[i, j] = tile

        @kernel
        def sliced(k):
            x, out = k.inline(inner()), k.output((4, 32))
            for i, j in k.loop(k.split(4, "tile_i"), k.split(2, "tile_j")):
                out[i, j] = k.acc(x[i, j])

        return inner(), sliced()

    inner, sliced = outer(along_columns=False)
    case = inner.example(ROWS)
    assert np.array_equal(sliced.run(case.inputs, Fsim(ROWS)), case.expected)
    with pytest.raises(KernelError, match="would cut its lines"):
        outer(along_columns=True)[1].compile(ROWS)


INLINED_SUMS = {
    "a length": (lambda k, x, j: k.acc(x[0, j]).along(j, length=20), 20),
    "a map's zeros": (lambda k, x, j: _trimmed(k.acc(x[0, j]), j).along(j), 20),
    "whole blocks": (lambda k, x, j: k.acc(x[0, 0]).along(), 16),
    "every block": (lambda k, x, j: k.acc(x[0, j]).along(j), None),
    "the last block": (lambda k, x, j: k.acc(x[0, 1]).along(), None),
    "a copy": (lambda k, x, j: (k.acc.zeros(j) + k.acc(x[0, j]) >> 0).along(j), None),
}


def _trimmed(tile, j):
    tile.along(j, length=20).add(0)
    return tile


@pytest.mark.parametrize("name", INLINED_SUMS)
def test_no_line_sees_the_padding_of_an_inlined_kernel(name):
    line_of, expected = INLINED_SUMS[name]

    @kernel
    def plus_one(k):
        x, out = k.input("x", (1, 20)), k.output((1, 20))
        for j in k.loop(k.split(2, "tile")):
            out[0, j] = k.acc(x[0, j]) + 1

    @kernel
    def total(k):
        k.output((1, 1))[0, 0] = line_of(k, k.inline(plus_one()), k.span(2)).sum()

    if expected is None:
        with pytest.raises(KernelError, match="lanes that pad an inlined"):
            total().compile(ROWS)
    else:
        assert total().run({"x": np.zeros((1, 20), int)}, Fsim(ROWS)) == [[expected]]


def test_lines_tell_kernels_apart():
    steps = [
        lambda t, j: t.along(j).multiply(3),
        lambda t, j: t.along(j).multiply(3, 1),
        lambda t, j: t.along(j, length=40).multiply(3),
        lambda t, j: t.along(j).subtract(t.along(j).max()),
        lambda t, j: t.along(j).add(t.along(j).max()),
        lambda t, j: t.along(j).add(t.along(j).max(start=0)),
    ]
    operators = [on_tiles(lambda k, t, i, j, f=f: f(t, j) and t, "ij") for f in steps]
    assert len({fingerprint(operator, ROWS) for operator in operators}) == len(steps)
    alike = [is_pointwise(trace(operator, ROWS), ["x"]) for operator in operators]
    assert alike == [True, True, False, False, False, False]


def test_a_program_is_packed_again_for_another_accumulator():
    operator, recompiler, knobs = attention.softmax(tokens=20), Recompiler(), Knobs(tile_rows=7)
    for config in (ROWS, SMALL_ROWS):
        again = recompiler.compile(operator, config, knobs)
        assert np.array_equal(again.insn, operator.compile(config, knobs).insn)


def test_tiles_that_could_share_a_slot_take_spare_ones_to_hide_their_loads():
    @kernel
    def planes(k, rows=1):
        x, out = k.input("x", (2, 4 * rows, 16), blocked=(1, 2)), k.output((4 * rows, 16))
        for i in k.loop(k.split(4 * rows, rows)):
            total = k.acc.zeros(i)
            for byte in range(2):
                total += k.inp(x[byte, i, 0]) * 256**byte
            out[i, 0] = total >> 4

    for rows, config, slots in ((100, ROWS, 2), (100, PLUS, 1), (1500, ROWS, 1)):
        assert f"x_tile, x_tile2: {slots} x" in planes(rows=rows).explain(config)["allocate"]
        verified(planes(rows=rows), config)


@pytest.mark.parametrize("operator", [attention.softmax(tokens=196), attention.mix(tokens=196)])
def test_the_derived_cost_predicts_the_timing_model(operator):
    space = operator.space(ROWS)
    for row in np.argsort(space.costs["cycles"])[:20:4]:
        timed = cycles(operator.compile(ROWS, space[row]))
        assert space.costs["cycles"][row] == pytest.approx(timed, rel=0.03), space[row]
