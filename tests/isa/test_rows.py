"""The extension `rows`. test_extensions.py holds its random programs to the NumPy interpreter."""

import itertools

import numpy as np
import pytest

from tests.support.designs import BATCHED_ROWS, DEFAULT, PLUS, ROWS, SMALL_ROWS
from tests.support.interpreter import Interpreter
from tests.support.random_programs import random_image
from tests.support.random_rows import faulty_rows
from vtasim.check import check
from vtasim.compiler import insert_tokens
from vtasim.errors import ConfigError, ProgramError
from vtasim.fsim import Fsim, kernels
from vtasim.isa import (
    Builder,
    Config,
    Loaded,
    Memory,
    Opcode,
    Program,
    RowMap,
    RowReduce,
    RowSource,
    curve_table,
    decode,
    execute,
    requant_records,
    rows,
)
from vtasim.isa.assembler import assemble
from vtasim.isa.disassembler import describe
from vtasim.isa.fields import layout

every_kernel = pytest.mark.parametrize("kernel", kernels())


def accumulators(build, kernel=None):
    device, program = Fsim(build.config, kernel=kernel), insert_tokens(build.build())
    with Loaded(device, program) as loaded:
        debugger = device.debug(program, loaded.regions)
        debugger.run()
        return debugger.scratchpad(Memory.ACC)[:, 0]


def loaded_with(*values):
    build = Builder(ROWS)
    build.load(Memory.ACC, build.buffer("values", data=np.concatenate(values).astype(np.int32)))
    return build


def test_names():
    assert ROWS.name == "1x16_i8w8a32_15_15_17_17+plus+rows"
    assert Config.from_json(ROWS.to_json()) == ROWS
    assert Config.load("default+rows").name == f"{DEFAULT.name}+requantise+lookup+scale+rows"
    assert "rows" not in PLUS.extensions


def test_a_design_is_refused_if_its_fields_do_not_fit():
    for name, message in (
        ("1x16_i8w8a32_8_12_12_20", "a ROWS instruction needs 130 bits"),
        ("1x16_i8w8a32_10_20_12_13", "a LOAD reaches 32768 elements"),
    ):
        Config.from_name(f"{name}+plus")
        with pytest.raises(ConfigError, match=message):
            Config.from_name(f"{name}+rows")


@pytest.mark.parametrize("kind", ["memory", "store", "gemm", "alu"])
def test_no_other_field_moves(kind):
    before, after = layout(ROWS.with_extensions("plus"))[kind], layout(ROWS)[kind]
    assert {name: after[name].offset for name in before} == {n: f.offset for n, f in before.items()}


@pytest.mark.parametrize(
    "line",
    [
        "ROWS map=KEEP reduce=SUM lines=2 length=3 base=0 result=0 accumulate",
        "ROWS map=CURVE source=EACH shift=9 lines=2048 base=1 operand=0 imm=-8388608 negate",
        "ROWS map=7 source=3 base=0 operand=0",
        "STORE OUT sram_base=0 requantise wide high",
        "LOAD WGT sram_base=32767 transpose",
    ],
)
def test_assembly_text(line):
    assert describe(assemble(line, ROWS).program, 0) == line
    assert describe(assemble(line.lower(), ROWS).program, 0) == line
    with pytest.raises(ProgramError, match="needs the extension rows"):
        assemble(line, PLUS)


def test_a_mistyped_code_is_refused():
    with pytest.raises(ProgramError, match="reduce is 'MIN'; use one of NONE, SUM, MAX"):
        assemble("ROWS reduce=MIN", ROWS)
    with pytest.raises(ProgramError, match="map takes a RowMap, not <RowReduce"):
        Builder(ROWS).rows(RowReduce.SUM)


def test_an_undeclared_rows_is_an_error_and_the_bitstream_has_none():
    program = assemble("ROWS\nFINISH", ROWS).program
    assert "uses an extension" in str(check(program, "pynq").findings)
    undeclared = Program(ROWS.with_extensions("plus"), program.insn)
    with pytest.raises(ProgramError, match="unknown opcode 7"):
        execute(Fsim(ROWS), undeclared)
    assert [finding.kind for finding in check(undeclared).findings] == ["invalid"]


@pytest.mark.parametrize("config", [SMALL_ROWS, BATCHED_ROWS], ids=lambda config: config.name)
def test_faults(config):
    device, messages = Fsim(config), {"invalid": "unknown map", "out-of-range": "reaches|overlap"}
    for seed in range(60):
        program, kind = faulty_rows(config, seed)
        with pytest.raises(ProgramError, match=f"instruction 0 .*({messages[kind]})"):
            execute(device, program)
        assert [finding.kind for finding in check(program).findings] == [kind]


def test_the_checker_follows_what_it_reads_and_writes():
    build = loaded_with(np.zeros((4, 16)))
    build.rows(RowMap.CURVE, RowReduce.SUM, RowSource.SHARED, operand=5, result=7, accumulate=1)
    build.finish()
    unwritten = [(f.memory, f.addresses) for f in check(build.build()).findings]
    assert unwritten == [("ACC", ((5, 6),)), ("ACC", ((7, 8),)), ("TABLE", ((0, 1),))]

    for codes, races in (({}, False), ({"map": RowMap.ADD}, True), ({"result": 3}, True)):
        build = loaded_with(np.zeros((4, 16)))
        build.rows(lines=0, push_next=1)
        build.store(build.buffer("output", 64), pop_prev=1, push_prev=1)
        build.rows(**{"reduce": RowReduce.MAX, "result": 9, **codes})
        build.finish(pop_next=1)
        assert [finding.kind for finding in check(build.build()).findings] == ["race"] * races


def test_random_programs_reach_every_code_and_flag():
    programs = [random_image(SMALL_ROWS, seed, expected=False).program for seed in range(60)]
    c = decode(SMALL_ROWS, np.concatenate([program.insn for program in programs]))
    working = (c["opcode"] == Opcode.ROWS) & (c["lines"] * c["length"] > 0)
    pairs = set(zip(c["map"][working], c["reduce"][working], strict=True))
    invalid = {(kind, RowReduce.LENGTH) for kind in RowMap if kind > RowMap.ADD}
    assert pairs == set(itertools.product(RowMap, RowReduce)) - invalid
    for name in ("source", "negate", "interleaved", "accumulate", "shift", "lanes", "imm"):
        assert {False, True} == set(c[name][working] != 0), name
    assert set(c["high"][c["requantise"] & c["wide"] == 1]) == {0, 1}
    assert c["transpose"][c["memory_type"] == Memory.WGT].any()


@every_kernel
@pytest.mark.parametrize("interleaved", [0, 1])
def test_every_entry_of_both_tables(kernel, interleaved):
    steps = np.arange(rows.OCTAVE // 2).repeat(16).reshape(-1, 16)
    for entries in (steps, steps + rows.OCTAVE // 2):
        count, sizes = len(entries), {"lines": len(entries), "interleaved": interleaved}
        build = loaded_with(np.full_like(entries, 1 << 16), entries)
        build.rows(RowMap.GROW, source=RowSource.EACH, operand=count, **sizes)
        build.rows(RowMap.ADD, RowReduce.PEAK, base=count, result=2 * count, imm=1024, **sizes)
        powers, _, logarithms, _ = accumulators(build, kernel).reshape(4, count, 16)
        assert np.abs(powers - np.exp2(16 + entries / 1024)).max() <= 0.5
        assert np.abs(logarithms - 1024 * np.log2(1024 + entries)).max() <= 0.5


@every_kernel
def test_products_round_and_saturate_at_every_shift(kernel):
    most = (1 << 31) - 1
    values = [-most - 1, -most, -(1 << 30) - 1, -(1 << 30), -3, -1, 0, 1, 3, 1 << 30, most]
    factors = [-most, -(1 << 22), -2, -1, 0, 1, 2, 3, 1 << 22, (1 << 23) - 1, 1 << 23]
    pairs = list(itertools.product(values, factors))
    # An element has one pair throughout, so that no saturated lane speaks for its neighbours.
    x, m = np.array(pairs).T.repeat(16, axis=1).reshape(2, -1, 16)
    for shift in range(64):
        build = loaded_with(x, m)
        build.rows(
            RowMap.MULTIPLY, source=RowSource.EACH, lines=len(x), operand=len(x), shift=shift
        )
        products = (a * max(-rows.MOST_FACTOR, min(b, rows.MOST_FACTOR)) for a, b in pairs)
        expected = [max(-most - 1, min((2 * p + 2**shift) >> shift + 1, most)) for p in products]
        assert accumulators(build, kernel)[: len(x)].T.tolist() == [expected] * 16, shift


def test_a_curve_from_its_values_and_slopes():
    starts = np.arange(64) * 4
    build = loaded_with(np.arange(256).reshape(-1, 16))
    build.load(Memory.TABLE, build.buffer("table", data=curve_table(starts**2 // 2, starts + 2)))
    build.rows(RowMap.CURVE, length=16, segment_bits=2)
    assert np.abs(accumulators(build)[:16].ravel() - np.arange(256) ** 2 / 2).max() <= 2
    for values, message in (
        (starts[1:], "must be 64 numbers"),
        (starts * 1000, "from -32,768 to 32,767"),
        (starts / 2, "whole numbers"),
        ([[1], [2, 3]], "rows of one length"),
    ):
        with pytest.raises(ProgramError, match=message):
            curve_table(values, 0)


@every_kernel
def test_wide_stores_hold_every_value_and_only_the_high_byte_is_watched(kernel):
    values = np.concatenate([np.arange(-33000, -17000), np.arange(17000, 33000)]).reshape(-1, 16)
    build = loaded_with(values)
    records = requant_records(np.ones(16), zero_point=3, low=0, high=5)
    build.load(Memory.REQUANT, build.buffer("records", data=records))
    for high, name in enumerate(("low", "high")):
        build.store(build.buffer(name, values.size), requantise=1, wide=1, high=high)
    device, program = Fsim(ROWS, kernel=kernel), insert_tokens(build.build())
    device.watch_saturation(program)
    outputs, result = execute(device, program)
    low, high = (outputs[name].view(np.int8).astype(int) for name in ("low", "high"))
    assert np.array_equal(256 * high + low, values.clip(-32768, 32639).ravel())
    assert result.extremes.tolist() == [[3, (high == 127).sum(), (high == -128).sum()]]


@every_kernel
@pytest.mark.parametrize("transposed", list(itertools.product((0, 1), repeat=2)))
def test_computed_weights_never_go_stale(kernel, transposed):
    """Each turn overwrites the DRAM of weights that are in use, and replaces them in WGT."""
    rng, build = np.random.default_rng(0), Builder(ROWS)
    source = build.buffer("source", data=np.zeros((4, 16, 16), np.int8))
    weights, output = build.buffer("weights", 256), build.buffer("output", 16 * 16)
    build.load(Memory.INP, source, x_size=16)
    product, along = build.micro_ops([(16, 0, 0)]), {"dst_factor_in": 1, "src_factor_in": 1}
    for turn in range(4):
        build.load(Memory.ACC_8BIT, source, 16 * turn, x_size=16)
        build.store(weights)
        if turn:  # by the weights of the turn before
            build.gemm(product, iter_in=16, **along)
        build.load(Memory.WGT, weights, transpose=transposed[turn % 2])
        build.gemm(product, iter_in=16, fresh=not turn, **along)
    build.store(output, sram_base=16)
    program = insert_tokens(build.build())
    with Loaded(Fsim(ROWS, kernel=kernel), program) as loaded:
        for _ in range(4):  # The second run is recorded, and later ones are played.
            data = rng.integers(0, 256, source.nbytes, np.uint8)
            loaded.write("source", data)
            loaded.run()
            reference = Interpreter(program)
            reference.dram["source"] = data
            assert np.array_equal(loaded.read("output"), reference.run().dram["output"])
