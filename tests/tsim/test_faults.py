"""A bad program or a bad setting gives a typed error, and the device goes on working."""

import signal

import numpy as np
import pytest

from tests.check.programs import CODE, INPUTS, LOOP, PRODUCT, STORE, edited, program
from tests.support.designs import DEFAULT
from tests.support.random_programs import random_image
from vtasim.board import Driver, HangError
from vtasim.errors import ConfigError, DeviceError, FileError, ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import Config, Program, execute
from vtasim.tsim import Core, DivergenceError, Tsim

ENDLESS = "GEMM reset uop_end=8000 iter_out=16000 iter_in=16000"
HEALTHY = random_image(DEFAULT, 0)


@pytest.fixture
def device():
    with Tsim(stalls=0.2, assertions=True) as tsim:
        yield tsim
        after, result = HEALTHY.run(tsim)
        assert after.mismatches(result) == []


@pytest.mark.parametrize(
    "line",
    [
        f"{INPUTS} sram_base=2045",
        f"{INPUTS} sram_base=2044 x_pad_1=1",
        "LOAD WGT sram_base=1020 x_size=1 y_pad_0=15",
        f"{CODE} sram_base=65535",
        f"{STORE} sram_base=2045",
        "GEMM uop_bgn=8190 uop_end=8193 iter_out=1 iter_in=1",
        "GEMM uop_end=4 iter_out=2 iter_in=1 dst_factor_out=2045",
        "GEMM uop_end=1 iter_out=1 iter_in=5 src_factor_in=1024",
        "GEMM uop_end=1 iter_out=2 iter_in=2 wgt_factor_out=512 wgt_factor_in=512",
        "ALU ADD uop_end=4 iter_out=1 iter_in=2 src_factor_in=2045",
    ],
)
def test_an_index_out_of_range_names_its_instruction(device, line):
    source = program(CODE, f"GEMM reset {LOOP}", INPUTS, STORE, line, "FINISH")
    for each in (device, Fsim(timing=None)):
        with pytest.raises(ProgramError, match=r"^instruction 4 \(.*(beyond|reaches)"):
            execute(each, source)


@pytest.mark.parametrize(
    "line",
    [
        "GEMM reset uop_end=1 iter_out=1 iter_in=5 src_factor_in=1024 wgt_factor_in=1000",
        "ALU ADD use_imm uop_end=4 iter_out=1 iter_in=2 src_factor_in=2045",
        "GEMM uop_end=9000 iter_out=0 iter_in=1",
        "LOAD OUT sram_base=9000 y_size=5 y_pad_0=3",
        "STORE UOP sram_base=9000 x_size=5",
    ],
)
def test_what_is_not_used_need_not_be_in_range(device, line):
    source = program(CODE, line)
    assert execute(device, source)[1].counters == execute(Fsim(), source)[1].counters


def test_unknown_codes(device):
    source = program(CODE, f"ALU ADD {LOOP}", INPUTS, STORE, "FINISH")
    unknown_opcode = source.insn.copy()
    unknown_opcode[4, 0] = 6
    for index, faulty in {
        1: edited(source, (1, "alu_opcode", 5)),
        2: edited(source, (2, "memory_type", 7)),
        3: edited(source, (3, "memory_type", 3)),
        4: Program(DEFAULT, unknown_opcode, source.buffers),
    }.items():
        with pytest.raises(ProgramError, match=rf"^instruction {index} \(.*unknown"):
            execute(device, faulty)


@pytest.mark.parametrize(
    ("source", "phrases"),
    [
        (
            edited(program(*PRODUCT), (3, "push_next", 0)),
            [
                "compute waits for a token from load at instruction 4 (GEMM",
                "at instruction 5 (STORE",
            ],
        ),
        (
            program(*["LOAD UOP pop_prev"] * 514, *["LOAD INP push_next"] * 514),
            ["from load at instruction 0 ", "load is held up at instruction 514 "],
        ),
        (program(*["LOAD INP push_next"] * 1025), ["instruction 1024 ", "no room behind 1024"]),
    ],
    ids=["a missing push", "a full command queue", "a full token queue"],
)
def test_a_deadlock_names_the_blocked_instructions(device, source, phrases):
    with pytest.raises(ProgramError, match=r"^deadlock") as raised:
        execute(device, source)
    assert [phrase for phrase in phrases if phrase not in str(raised.value)] == []


def test_garbage_ends_as_it_does_on_fsim(device):
    random, source = np.random.default_rng(0), program(*PRODUCT)
    outcomes = set()
    for _ in range(300):
        insn = source.insn.copy()
        insn[random.integers(len(insn)), random.integers(16)] ^= 1 << random.integers(8)
        ends = []
        for each in (device, Fsim(timing=None)):
            try:
                ends.append(execute(each, Program(DEFAULT, insn, source.buffers))[1].counters)
            except ProgramError:
                ends.append(None)
        assert ends[0] == ends[1]
        outcomes.add(ends[0] is None)
    assert outcomes == {True, False}


def test_a_timeout_names_where_the_run_was(device):
    device.timeout = 0.01
    with pytest.raises(HangError, match=r"timeout of 0.01 s: compute .* instruction 0 \(GEMM"):
        execute(device, program(ENDLESS))
    device.timeout = None


def test_a_run_can_be_interrupted(device):
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            execute(device, program(ENDLESS))
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_the_watchdog_stops_a_run_that_takes_far_too_long():
    core = Core(latency=200_000)
    with pytest.raises(HangError, match=r"far more than it can need: .* instruction 0 \(LOAD"):
        execute(Driver(DEFAULT, core, core), program(*PRODUCT))


@pytest.mark.parametrize(("line", "culprit"), [(INPUTS, "LOAD"), (STORE, "STORE")])
def test_memory_that_the_core_cannot_reach_is_a_bus_error(line, culprit):
    class Astray(Core):
        def allocate(self, nbytes):
            block = super().allocate(nbytes)
            return block._replace(address=block.address + (1 << 30)) if nbytes == 4096 else block

    core = Astray()
    with pytest.raises(DeviceError, match=rf"instruction 0 \({culprit}.*memory bus"):
        execute(Driver(DEFAULT, core, core), program(line))


def test_cosimulation_agrees_on_sound_programs():
    with Tsim(cosim=True, stalls=0.3, assertions=True) as device:
        for seed in range(5):
            after, result = random_image(DEFAULT, seed).run(device)
            assert after.mismatches(result) == []


@pytest.mark.parametrize(
    ("lines", "index", "where"),
    [
        # fsim takes each instruction whole, so a write in the middle of a reader sets them apart.
        (
            [
                "LOAD WGT dram_base=0x20 y_size=1 x_size=1",
                "GEMM uop_end=1 iter_out=1 iter_in=500",
                INPUTS,
            ],
            1,
            r"ACC\[0\]\[0\]\[0\] is \d+ in the RTL and 8000 in fsim",
        ),
        (
            [
                "STORE OUT dram_base=0x400 y_size=1 x_size=200",
                "LOAD ACC dram_base=0x80 y_size=1 x_size=1",
            ],
            0,
            r"DRAM 0x4000 \(byte 0 of out\) is 0 in the RTL and 1 in fsim",
        ),
    ],
)
def test_cosimulation_names_the_first_instruction_that_differs(lines, index, where):
    with Tsim(cosim=True) as device, pytest.raises(DivergenceError, match=where) as raised:
        execute(device, program(*lines), {"data": np.ones(4096, np.uint8)})
    assert raised.value.instruction == index


@pytest.mark.parametrize(
    ("settings", "error", "phrase"),
    [
        ({"latency": 0}, ConfigError, "latency is 0"),
        ({"bus_bits": 32}, ConfigError, "32 bits"),
        ({"bandwidth": -1}, ConfigError, "bandwidth"),
        ({"stalls": 1.0}, ConfigError, "probability"),
        ({"stalls": float("nan")}, ConfigError, "probability"),
        ({"waves": "no/such/folder/w.fst"}, FileError, "does not exist"),
        ({"rtl": "no/such/folder"}, FileError, "vta_top.sv"),
        ({"cosim": True, "keep_state": True}, ConfigError, "keep_state"),
        ({"config": Config(log_block=7)}, ConfigError, "16,384 multipliers"),
        ({"config": Config(0, 0, 8, 8, 8, 8)}, ConfigError, "LOG_BLOCK"),
        ({"config": Config(log_wgt_buff_size=8)}, ConfigError, "LOG_WGT_BUFF_SIZE"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(settings, error, phrase):
    with pytest.raises(error, match=phrase):
        Tsim(**settings)


def test_misused_memory_and_a_closed_device():
    with Tsim() as device:
        region = device.allocate(10)
        for action in (
            lambda: device.allocate(-1),
            lambda: device.write(region, np.zeros(9, np.uint8)),
            lambda: device.read(region._replace(offset=1)),
            lambda: device.core.read(0x4000),
            lambda: [device.core.allocate(1 << 31) for _ in range(2)],
        ):
            with pytest.raises(DeviceError):
                action()
        device.free(region)
        with pytest.raises(DeviceError, match="freed"):
            device.read(region)
    with pytest.raises(DeviceError, match="closed"):
        device.run(Program(DEFAULT, program("FINISH").insn), {})
