"""Extensions, from naming them to running them on every kind of device."""

import json
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.support.designs import (
    BATCHED_PLUS,
    BATCHED_ROWS,
    DEFAULT,
    PLUS,
    ROWS,
    SMALL,
    SMALL_PLUS,
    SMALL_ROWS,
    WIDE,
)
from tests.support.random_programs import random_image
from tests.support.services import Service
from vtasim.board import Driver
from vtasim.board.registers import IDENTITY, Register
from vtasim.check import check
from vtasim.compiler import insert_tokens
from vtasim.errors import ConfigError, DeviceError, FileError, ProgramError, VtaError
from vtasim.fsim import Fsim, kernels
from vtasim.isa import (
    AluOp,
    Builder,
    Config,
    Image,
    Loaded,
    Memory,
    Opcode,
    Program,
    decode,
    depthwise_weights,
    encode,
    execute,
    requant_records,
    scale_weights,
)
from vtasim.isa.assembler import assemble
from vtasim.isa.disassembler import disassemble
from vtasim.isa.table import PLUS_EXTENSIONS
from vtasim.rpc import connect
from vtasim.timing import cycles, profile

DESIGNS = [PLUS, BATCHED_PLUS, SMALL_PLUS, WIDE.with_extensions("plus")]
DESIGNS += [Config.from_name("1x64_i8w8a32_12_13_17_15+plus")]  # fsim has no loops of its size.
DESIGNS += [SMALL.with_extensions(name) for name in PLUS_EXTENSIONS]
DESIGNS += [ROWS, BATCHED_ROWS, WIDE.with_extensions("rows")]
DESIGNS += [Config.from_name("2x64_i8w8a32_12_13_17_16+rows")]
every_design = pytest.mark.parametrize("config", DESIGNS, ids=lambda config: config.name)


def mismatches(image, device):
    after, result = image.run(device)
    return after.mismatches(result)


def test_names_and_files_hold_the_extensions_in_one_order():
    config = Config.from_json('{"extensions": ["Pad", " requantize", "pad"]}')
    assert config.name == "1x16_i8w8a32_15_15_18_17+requantise+pad"
    assert Config.load(config.name) == Config.from_json(config.to_json()) == config != DEFAULT
    assert Config.load("PLUS") == Config.load(f"pynq_{DEFAULT.name}+plus") == PLUS
    assert Config.from_dict({"EXTENSIONS": []}) == DEFAULT
    assert "EXTENSIONS" not in DEFAULT.to_dict()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"EXTENSIONS": ["lookups"]}, "no extension 'lookups'; use requantise, lookup"),
        ({"EXTENSIONS": "lookup"}, "give a list"),
        ({"EXTENSIONS": [None]}, "no extension 'None'"),
        ({"EXTENSION": ["lookup"]}, "did you mean EXTENSIONS"),
        ({"EXTENSIONS": ["pad"], "HW_VER": "0.0.1"}, "need HW_VER 0.0.2"),
        ({"EXTENSIONS": ["pad"], "LOG_BLOCK": 2}, "LOG_BLOCK of 3"),
    ],
)
def test_bad_lists_are_refused(values, message):
    with pytest.raises(ConfigError, match=message):
        Config.from_dict(values)


@pytest.mark.parametrize(
    ("line", "extension"),
    [
        ("DEPTHWISE uop_end=1", "depthwise"),
        ("SCALE uop_end=1", "scale"),
        ("GEMM fresh", "fresh"),
        ("STORE OUT lookup", "lookup"),
        ("STORE OUT requantise", "requantise"),
        ("LOAD TABLE", "lookup"),
        ("LOAD INP pad_value=-3", "pad"),
    ],
)
def test_assembly_needs_the_extension_that_it_uses(line, extension):
    assemble(line, DEFAULT.with_extensions(extension))
    with pytest.raises(ProgramError, match=f"line 1: .* needs the extension {extension}"):
        assemble(line, DEFAULT.with_extensions(*set(PLUS_EXTENSIONS) - {extension}))


def test_the_fields_lie_where_the_manual_says():
    text = "LOAD INP pad_value=-2\nSTORE OUT requantise lookup requant_base=5\nSCALE fresh"
    numbers = [int.from_bytes(row.tobytes(), "little") for row in assemble(text, PLUS).program.insn]
    assert numbers == [2 << 7 | 0xFE << 56, 1 | 4 << 7 | 0b101 << 58 | 5 << 112, 6 | 1 << 63]


@every_design
def test_random_programs(config, tmp_path):
    for seed in range(6):
        image = random_image(config, seed, instructions=80)
        program = image.program
        assert check(program).findings == ()
        for kernel in kernels():
            assert mismatches(image, Fsim(config, kernel=kernel, interleave=seed)) == []
        # Ours are not the tokens that the program came with.
        retokened = insert_tokens(program)
        assert check(retokened).findings == ()
        assert mismatches(Image(retokened, image.expected), Fsim(config, interleave=seed)) == []

    assert np.array_equal(assemble(disassemble(image)).program.insn, program.insn)
    columns = decode(config, program.insn)
    again = decode(config, encode(config, columns))
    assert all(np.array_equal(again[name], columns[name]) for name in columns)
    image.save(tmp_path / "image.npz")
    assert Image.load(tmp_path / "image.npz").program.config == config
    assert profile(program).gemm_steps == image.counters["gemm_counter"]


def test_one_device_runs_programs_that_declare_less_and_ignores_their_spare_bits():
    device, every = Fsim(SMALL_ROWS), SMALL_ROWS.extensions
    for seed, declared in enumerate([(), every, (), *((name,) for name in every)] * 2):
        assert mismatches(random_image(SMALL.with_extensions(*declared), seed), device) == []


def test_a_device_names_the_extensions_that_it_lacks():
    image = random_image(PLUS, 0, expected=False)
    with pytest.raises(ConfigError, match="the device lacks: lookup, pad; use a design"):
        image.run(Fsim(DEFAULT.with_extensions("requantise", "depthwise", "scale", "fresh")))
    with pytest.raises(DeviceError, match="no extensions"):
        Fsim(PLUS, quirks="pynq")
    assert "uses an extension" in str(check(image.program, "pynq").findings)


@pytest.mark.parametrize(
    "line", ["DEPTHWISE", "SCALE", "LOAD TABLE x_size=1", "LOAD REQUANT x_size=1"]
)
def test_undeclared_codes_are_errors_even_where_the_hardware_has_them(line):
    program = Program(DEFAULT, assemble(f"{line}\nFINISH", PLUS).program.insn)
    with pytest.raises(ProgramError, match="declared extension"):
        execute(Fsim(PLUS), program)
    assert [finding.kind for finding in check(program).findings] == ["invalid"]


def test_only_programs_with_extensions_take_the_new_formats(tmp_path):
    for config, version in ((DEFAULT, 1), (PLUS, 2)):
        image = assemble("FINISH", config)
        image.save(tmp_path / "image.npz")
        assert np.load(tmp_path / "image.npz")["format"] == f"vta-image-{version}"
        assert disassemble(image).startswith(f".format vta-asm-{version}")
    config = json.dumps(PLUS.to_dict())
    np.savez(tmp_path / "image.npz", format="vta-image-1", config=config, insn=image.program.insn)
    with pytest.raises(FileError, match="cannot declare EXTENSIONS"):
        Image.load(tmp_path / "image.npz")


def faulty_programs():
    def started():
        build = Builder(PLUS)
        build.load(Memory.ACC, build.buffer("sums", data=np.zeros((2, 16), np.int32)))
        return build, build.buffer("zeros", data=np.zeros(512, np.int8))

    build, zeros = started()
    build.load(Memory.REQUANT, zeros, x_size=1, x_pad_0=1)
    yield build, "pads REQUANT", "invalid"
    build, zeros = started()
    build.load(Memory.TABLE, zeros, x_size=2)
    yield build, "reaches TABLE element 1", "out-of-range"
    build, zeros = started()
    build.store(zeros, y_size=2, x_size=1, requantise=1, per_row=1, requant_base=63)
    yield build, "reaches REQUANT element 64", "out-of-range"
    build, zeros = started()
    build.depthwise(build.micro_ops([(0, 2046, 0)]))
    yield build, "reaches INP element 2048", "out-of-range"


@pytest.mark.parametrize(("build", "message", "kind"), list(faulty_programs()))
def test_faults(build, message, kind):
    program = insert_tokens(build.build())
    with pytest.raises(ProgramError, match=message):
        execute(Fsim(PLUS), program)
    assert [finding.kind for finding in check(program).findings] == [kind]


@pytest.mark.parametrize("memory", [Memory.REQUANT, Memory.TABLE])
def test_the_new_memories_race_with_stores_and_alias_nothing(memory):
    flag = {"requantise" if memory == Memory.REQUANT else "lookup": 1}
    build = Builder(PLUS)
    constants = build.buffer("constants", data=np.ones(256, np.int8))
    build.load(Memory.ACC, constants, x_size=1, push_next=1)
    build.store(build.buffer("first", 16), pop_prev=1, **flag)
    build.load(memory, constants, push_next=1)
    build.store(build.buffer("second", 16), pop_prev=1, push_prev=1, **flag)
    build.finish(pop_next=1)
    program = build.build()
    findings = check(program).findings
    assert "race" in {finding.kind for finding in findings}
    assert {finding.memory for finding in findings} == {memory.name}
    device = Fsim(PLUS)
    with Loaded(device, program) as loaded:
        debugger = device.debug(program, loaded.regions)
        debugger.run()
        assert debugger.scratchpad(memory)[0].tobytes() == bytes([1]) * 256
        assert not debugger.scratchpad(Memory.ACC)[1:].any()


def requantised(sums, records, kernel=None):
    build = Builder(PLUS)
    build.load(Memory.ACC, build.buffer("sums", data=sums.astype(np.int32)))
    build.load(Memory.REQUANT, build.buffer("records", data=records))
    build.store(build.buffer("output", sums.size), requantise=1)
    outputs, _ = execute(Fsim(PLUS, kernel=kernel), insert_tokens(build.build()))
    return outputs["output"].view(np.int8).reshape(sums.shape)


def run_onnx(operator, feed, *constants, **attributes):
    named = [numpy_helper.from_array(value, f"c{at}") for at, value in enumerate(constants)]
    node = helper.make_node(operator, ["x", *(c.name for c in named)], ["y"], **attributes)
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(feed.dtype), feed.shape)
    y = helper.make_tensor_value_info("y", TensorProto.INT8, None)
    graph = helper.make_graph([node], "g", [x], [y], named)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": feed})[0]


@pytest.mark.parametrize("kernel", kernels())
def test_ties_round_as_quantize_linear_does(kernel):
    sums = np.repeat(np.arange(-1024, 1024), 16).reshape(-1, 16)
    steps = np.exp2(np.arange(16) % 4).astype(np.float32)
    zero_points = np.arange(-7, 9, dtype=np.int8)
    expected = run_onnx("QuantizeLinear", sums.astype(np.float32), steps, zero_points, axis=1)
    records = requant_records(1 / steps, zero_point=zero_points)
    assert np.array_equal(requantised(sums, records, kernel), expected)


@pytest.mark.parametrize("kernel", kernels())
def test_every_byte_finds_its_entry_in_the_table(kernel):
    rng = np.random.default_rng(0)
    table = rng.permutation(256).astype(np.uint8)
    keys = np.resize(rng.permutation(256), 17 * 16)  # The last element fills only half a vector.
    build = Builder(PLUS)
    build.load(Memory.ACC, build.buffer("sums", data=keys.astype(np.int32)))
    build.load(Memory.TABLE, build.buffer("table", data=table))
    build.store(build.buffer("output", keys.size), lookup=1)
    outputs, _ = execute(Fsim(PLUS, kernel=kernel), insert_tokens(build.build()))
    assert np.array_equal(outputs["output"], table[keys])


def test_any_scale_agrees_with_onnxruntime_on_all_but_a_ten_thousandth():
    rng = np.random.default_rng(0)
    data, weights = (rng.integers(-60, 60, shape, np.int8) for shape in ((2048, 64), (64, 16)))
    scales = rng.uniform(1e-3, 1e-2, 16).astype(np.float32)
    one, zero = np.array(1, np.float32), np.array(0, np.int8)
    constants = (one, zero, weights, scales, np.zeros(16, np.int8), one, np.array(-5, np.int8))
    expected = run_onnx("QLinearMatMul", data, *constants)
    actual = requantised(data.astype(np.int32) @ weights, requant_records(scales, zero_point=-5))
    assert np.abs(expected.astype(int)).mean() < 64
    assert np.mean(actual != expected) <= 1e-4


def test_records_hold_a_float32_exactly_and_refuse_what_they_cannot():
    scales = np.float32([0, 1e-9, 0.1, 1, 3.7, 2**24 - 1])
    records = requant_records(scales)
    assert np.array_equal(records["multiplier"] / 2.0 ** records["shift"], scales)
    for bad in ({"scale": -1}, {"scale": np.nan}, {"scale": 1, "zero_point": 128}):
        with pytest.raises(ProgramError):
            requant_records(**bad)


def test_a_padded_row_of_depthwise_taps_and_a_residual():
    rng = np.random.default_rng(1)
    row, taps = rng.integers(-128, 128, (4, 16), np.int8), rng.integers(-128, 128, (16, 3))
    factors = rng.integers(-(1 << 23), 1 << 23, 16)
    build = Builder(PLUS)
    weights = np.stack([depthwise_weights(taps), scale_weights(factors)])
    build.load(Memory.INP, build.buffer("row", data=row), x_pad_0=1, x_pad_1=1, pad_value=-7)
    build.load(Memory.WGT, build.buffer("weights", data=weights))
    along = {"iter_in": 4, "dst_factor_in": 1, "src_factor_in": 1}
    build.depthwise(build.micro_ops([(0, 0, 0)]), fresh=1, **along)
    build.scale(build.micro_ops([(0, 1, 1)]), **along)
    program = insert_tokens(build.build())

    padded = np.pad(row, ((1, 1), (0, 0)), constant_values=-7)
    expected = sum(padded[tap : tap + 4] * taps[:, tap] for tap in range(3)) + row * factors
    device = Fsim(PLUS)
    with Loaded(device, program) as loaded:
        debugger = device.debug(program, loaded.regions)
        debugger.run()
        assert np.array_equal(debugger.scratchpad(Memory.ACC)[:4, 0], expected)


def test_new_steps_take_a_cycle_each():
    def time(opcode, **fields):
        build = Builder(PLUS)
        build.instruction(opcode, uop_end=1, iter_out=10, iter_in=100, **fields)
        return cycles(insert_tokens(build.build()))

    assert time(Opcode.DEPTHWISE) == time(Opcode.SCALE, fresh=1) == time(Opcode.GEMM)
    assert time(Opcode.ALU, alu_opcode=AluOp.MAX) == time(Opcode.GEMM) + 1000


def test_a_server_runs_what_declares_less_and_names_what_it_lacks():
    held = SMALL.with_extensions("requantise", "fresh")
    server = Service("server", "--host", "127.0.0.1", "--port", 0, "--config", held.name)
    with server, closing(connect(server.address)) as device:
        for config in (held, SMALL, SMALL.with_extensions("fresh")):
            assert mismatches(random_image(config, 1), device) == []
        with pytest.raises(VtaError, match=r"EXTENSIONS is lookup here and requantise\+fresh"):
            random_image(SMALL.with_extensions("lookup"), 1).run(device)


@pytest.mark.parametrize("identified", [True, False])
def test_a_driver_names_the_extensions_that_the_hardware_lacks(identified):
    registers = {
        Register.IDENTITY: IDENTITY,
        Register.MAP_VERSION: 1,
        Register.SHAPE: int.from_bytes(bytes([0, 4, 1, 6]), "little"),
        Register.SCRATCHPADS: int.from_bytes(bytes([15, 15, 18, 17]), "little"),
        Register.EXTENSIONS: 0b100001,
    }
    port = SimpleNamespace(read=lambda offset: registers.get(offset, 0) * identified)
    Driver(DEFAULT, port, None)
    if identified:
        Driver(DEFAULT.with_extensions("requantise", "pad"), port, None)
    with pytest.raises(ConfigError, match="lookup"):
        Driver(DEFAULT.with_extensions("lookup"), port, None)
