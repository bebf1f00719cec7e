"""The matcher against a direct interpreter of loop nests."""

import itertools
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.designs import DEFAULT
from vtasim.check import check
from vtasim.compiler.dma import LANE, Affine, Copy, CopyError, LanePadding, match, variables
from vtasim.compiler.emitter import Emitter
from vtasim.compiler.folding import Axis
from vtasim.fsim import Fsim
from vtasim.isa import AluOp, Config, Memory, execute

a, b, c, d, tile = variables("a b c d tile")
DEEP = Config.from_name("1x16_i8w8a32_15_20_16_14")  # 65,536 inputs.


def interpret(copy, outer):
    """Destination to source, or None if one destination gets two different things."""
    moves = {}
    for point in itertools.product(*map(range, copy.loops.values())):
        values = outer | dict(zip(copy.loops, point, strict=True))
        if all(guard.margin.at(values) >= 0 for guard in copy.guards):
            target, source = Affine.of(copy.sram).at(values), Affine.of(copy.dram).at(values)
            if any(condition.margin.at(values) >= 0 for condition in copy.pad_if):
                source = ("pad", copy.pad_value)
            if copy.memory == Memory.OUT:
                target, source = source, target
            if moves.setdefault(target, source) != source:
                return None
    return moves


def replay(copy, plan, portable=True):
    """What the plan's instructions do, by the definition of LOAD and STORE."""
    moves = {}
    for t in plan.transfers:
        assert t.x_size > 0 and max(t[2:5]) < 1 << 16 and min(t[:9]) >= 0 and max(t[5:9]) < 16
        assert not any(t[5:9]) or copy.memory == Memory.INP or not portable
        assert t.y_size == 1 or copy.memory != Memory.UOP or not portable
        rows = range(-t.y_pad_0, t.y_size + t.y_pad_1)
        columns = range(-t.x_pad_0, t.x_size + t.x_pad_1)
        for cell, (y, x) in enumerate(itertools.product(rows, columns), start=t.sram_base):
            source = t.dram_base + y * t.x_stride + x
            if not (0 <= y < t.y_size and 0 <= x < t.x_size):
                moves[cell] = ("pad", 0)
            elif copy.memory == Memory.OUT:
                moves[source] = cell
            else:
                moves[cell] = ("pad", copy.pad_value) if t.from_pad_value else source
    return moves


def matched(copy, outer=None, config=DEFAULT, portable=True):
    plan = match(copy, config, outer, portable=portable)
    assert replay(copy, plan, portable) == interpret(copy, outer or {})
    return plan.transfers


@st.composite
def nests(draw, memories=(Memory.INP, Memory.INP, Memory.WGT, Memory.ACC, Memory.OUT, Memory.UOP)):
    memory = draw(st.sampled_from(memories))
    loops = {name: draw(st.integers(1, 4)) for name in "abcd"[: draw(st.integers(0, 4))]}

    def layout(slack):
        index, stride = Affine(), 1
        for name in draw(st.permutations(list(loops))):
            (variable,) = variables(name)
            index += stride * draw(st.sampled_from([variable] * 5 + [loops[name] - 1 - variable]))
            stride = max(0, stride * loops[name] + draw(st.sampled_from(slack)))
        return index

    def condition():
        terms = (v * draw(st.integers(-2, 2)) for v in variables(" ".join([*loops, "tile"])))
        return sum(terms, Affine()) >= draw(st.integers(-4, 4))

    def conditions(most):
        return [condition() for _ in range(draw(st.integers(0, most)))]

    return Copy(
        memory,
        loops,
        sram=layout([0] * 8 + [1, -1]) + 3 * tile,
        dram=layout([0, 0, 0, 1, 7, -1, -999]) + 5 * tile,
        guards=conditions(1),
        pad_if=[] if memory == Memory.OUT else conditions(3),
        pad_value=draw(st.sampled_from([0, 0, 9])),
    )


@settings(max_examples=1000)
@given(nests(), st.integers(0, 3), st.booleans())
def test_random_nests(copy, position, portable):
    if interpret(copy, {"tile": position}) is None:
        with pytest.raises(CopyError, match="twice") as refused:
            match(copy, DEFAULT, {"tile": position}, portable=portable)
        assert refused.value.loop in copy.loops
    else:
        matched(copy, {"tile": position}, portable=portable)


@settings(max_examples=500)
@given(st.data())
def test_any_padded_rectangle_is_one_instruction(data):
    top, bottom, left, right = (data.draw(st.just(0) | st.integers(0, 15)) for _ in range(4))
    rows, width, split = (data.draw(st.integers(low, 6)) for low in (0, 1, 1))
    stride = data.draw(st.sampled_from([0, 1, width, width + 3, 65535]))
    height, pitch = max(1, top + rows + bottom), left + width + right
    # The rows are split under a guard, and the loops come in any order with a unit loop.
    loops = {"a": -(-height // split), "b": split, "c": pitch, "d": 1}
    y, x = a * split + b - top, c - left
    copy = Copy(
        Memory.INP,
        {name: loops[name] for name in data.draw(st.permutations("abcd"))},
        sram=7 + (y + top) * pitch + c + d * 999,
        dram=y * stride + x + d * 31,
        guards=[y + top < height],
        pad_if=[y < 0, y >= rows, x < 0, x >= width],
    )
    assert len(matched(copy)) == 1


def bordered(memory, blocks, size, pad, value=0):
    side = size + 2 * pad
    y, x = b - pad, c - pad
    return Copy(
        memory,
        {"a": blocks, "b": side, "c": side},
        sram=(a * side + b) * side + c,
        dram=(a * size + y) * size + x,
        pad_if=[y < 0, y >= size, x < 0, x >= size],
        pad_value=value,
    )


@pytest.mark.parametrize(
    ("copy", "instructions"),
    [
        (bordered(Memory.INP, 2, 7, 1), 2),
        (bordered(Memory.INP, 1, 4, 20), 1 + 4),
        (bordered(Memory.ACC, 1, 4, 1, value=-(2**31)), 1 + 4),
        (bordered(Memory.WGT, 1, 3, 1), 1 + 3),
        (Copy(Memory.INP, {"a": 3, "b": 5}, a * 5 + b, a * 70_000 + b), 3),
        (Copy(Memory.INP, {"a": 40, "b": 50}, a * 50 + b, -9, pad_if=[a >= 0]), 1),
        (Copy(Memory.OUT, {"a": 2, "b": 8, "c": 8}, a * 64 + b * 8 + c, a * 3136 + b * 56 + c), 2),
        (Copy(Memory.INP, {"a": 5}, a, a, guards=[a > 9]), 0),
    ],
)
def test_few_instructions_for_the_rest(copy, instructions):
    assert len(matched(copy)) == instructions


def test_hardware_that_pads_everything_needs_no_workaround():
    assert len(matched(bordered(Memory.ACC, 1, 4, 1), portable=False)) == 1


def test_sizes_above_16_bits():
    assert len(matched(Copy(Memory.INP, {"a": 1 << 16}, a, a), config=DEEP)) == 1
    assert len(matched(Copy(Memory.INP, {"a": 1 << 16}, a, 0), config=DEEP)) == 2
    assert len(matched(Copy(Memory.INP, {"a": 1 << 16}, a, 0, pad_if=[a >= 0]), config=DEEP)) == 2


@pytest.mark.parametrize("channels", [3, 255])
@pytest.mark.parametrize(
    ("memory", "value", "way"),
    [
        (Memory.INP, 0, LanePadding.ZEROED_WEIGHTS),
        (Memory.INP, -128, LanePadding.HOST_PACKING),
        (Memory.WGT, 0, LanePadding.HOST_PACKING),
        (Memory.ACC, 5, LanePadding.MASKING),
    ],
)
def test_the_plan_says_how_lanes_are_padded(channels, memory, value, way):
    copy = Copy(memory, {"a": 17}, a, a, pad_if=[a * 16 + LANE >= channels], pad_value=value)
    plan = match(copy, DEFAULT)
    assert plan.lane_padding == way
    is_pad = tuple(lane >= channels % 16 for lane in range(16))
    assert plan.partial == ((channels // 16, channels // 16, is_pad),)


def through_the_accumulator(copy, source, positions, cells):
    """Emit a load for each outer position, each followed by a store of what it loaded."""
    emitter, when = Emitter(DEFAULT), np.arange(len(positions))
    emitter.reset([Axis(cells, 1)], when, 0)
    loaded = emitter.buffer("source", data=source)
    emitter.copy(copy, loaded, when, {"tile": np.array(positions)}, scratch=cells)
    emitter.alu(AluOp.ADD, [Axis(cells, 1)], when, 0, imm=0)
    output = emitter.buffer("output", len(positions) * cells * 16)
    emitter.copy(Copy(Memory.OUT, {"a": cells}, a, tile * cells + a), output, when, {"tile": when})
    program = emitter.build()
    assert check(program, target="pynq").findings == ()
    outputs, _ = execute(Fsim(quirks="pynq"), program)
    return outputs["output"].view(np.int8).reshape(len(positions), cells, 16)


@settings(max_examples=100)
@given(nests([Memory.ACC]))
def test_emitted_copies_do_what_the_nest_says_at_every_outer_position(copy):
    source = np.random.default_rng(0).integers(-128, 128, (1200, 16), np.int32)
    positions = [0, 3, 1, 2, 9, 3]
    plans = [interpret(copy, {"tile": position}) for position in positions]
    if None not in plans:
        expected = np.zeros((len(positions), 400, 16), np.int8)
        for result, moves in zip(expected, plans, strict=True):
            for cell, origin in moves.items():
                result[cell] = copy.pad_value if isinstance(origin, tuple) else source[origin]
        assert np.array_equal(through_the_accumulator(copy, source, positions, 400), expected)


def test_masking_forces_pad_lanes_to_the_pad_value():
    source = np.random.default_rng(0).integers(-128, 128, (4, 16), np.int32)
    past_the_end = (tile * 2 + a) * 16 + LANE >= 35
    copy = Copy(Memory.ACC, {"a": 2}, a, tile * 2 + a, pad_if=[past_the_end], pad_value=-7)
    actual = through_the_accumulator(copy, source, [0, 1], 2).ravel()
    assert np.array_equal(actual, np.where(np.arange(64) < 35, source.ravel(), -7))


@pytest.mark.parametrize(
    ("copy", "loop", "cause"),
    [
        (Copy(Memory.INP, {"a": 2, "b": 4}, b, a * 4 + b), "a", "twice"),
        (Copy(Memory.INP, {"a": 4, "b": 900}, a * 900 + b, b), "a", "holds 2048"),
        (Copy(Memory.INP, {"a": 2, "b": 4}, a * 4 + b, 2 + a - b), "b", "element -1"),
        (Copy(Memory.OUT, {"a": 2, "b": 4}, a * 4 + b, a * 4 + b, pad_if=[b > 2]), "b", "STORE"),
        (Copy(Memory.INP, {"a": 2, "b": 1 << 40}, a, b), "b", "points"),
    ],
)
def test_errors_print_the_nest_and_name_the_loop(copy, loop, cause):
    with pytest.raises(CopyError, match=f"loop {loop} .*{cause}") as refused:
        match(copy, DEFAULT)
    assert f"for {loop} in range({copy.loops[loop]}):    <-- here" in str(refused.value)


@pytest.mark.parametrize(
    ("copy", "position", "cause"),
    [
        (Copy(Memory.INP, {"a": 5}, a, a * (1 << 62)), 0, "more than 64 bits"),
        (Copy(Memory.INP, {"a": 5}, a, a, [a < 1 << 70]), 0, "more than 64 bits"),
        (Copy(Memory.INP, {}, 0, 0, pad_if=[sys.maxsize <= LANE * 3]), 0, "more than 64 bits"),
        (Copy(Memory.INP, {}, 0, tile), 1 << 63, "tile is given 9223372036854775808"),
        (Copy(Memory.INP, {}, 0, tile), 2.5, "tile is given 2.5"),
        (Copy(Memory.INP, {}, 0, tile), None, "tile is given None"),
        (Copy(Memory.INP, {"a": 2.0}, a, a), 0, "loop a .* whole"),
    ],
)
def test_numbers_that_no_int64_holds_are_refused(copy, position, cause):
    with pytest.raises(CopyError, match=cause):
        match(copy, DEFAULT, {"tile": position})


@pytest.mark.parametrize("position", [np.array(3), np.uint8(3), 3.0])
def test_any_whole_number_can_place_a_copy(position):
    copy = Copy(Memory.INP, {"a": 4}, a, a + tile, [a < sys.maxsize])
    (transfer,) = match(copy, DEFAULT, {"tile": position}).transfers
    assert (transfer.dram_base, transfer.x_size) == (3, 4)


def test_misuse_is_explained():
    with pytest.raises(CopyError, match="tile is not in the nest"):
        match(Copy(Memory.INP, {"a": 2}, a, a + tile), DEFAULT)
    with pytest.raises(CopyError, match="allow zeroed weights or host packing"):
        masked = Copy(Memory.INP, {}, 0, 0, pad_if=[LANE > 2], lane_padding=[LanePadding.MASKING])
        match(masked, DEFAULT)
    with pytest.raises(CopyError, match="chained"):
        assert 0 <= a < 4
    with pytest.raises(CopyError, match="not affine"):
        a * b
