"""The extensions' faults and edges on the RTL. hw/tb's random programs check their results."""

import numpy as np
import pytest

from hw.tb.campaign import differences
from tests.check.programs import CODE, LOOP, MEMORY, STORE, edited
from tests.support.designs import DEFAULT, PLUS
from tests.support.random_programs import random_image
from vtasim.errors import DeviceError, ProgramError
from vtasim.fsim import Fsim
from vtasim.isa import Builder, Memory, Program, execute
from vtasim.isa.assembler import assemble
from vtasim.timing import cycles
from vtasim.tsim import Tsim

RECORDS = "LOAD REQUANT dram_base=0x20 y_size=1 x_size=2"
TABLE = "LOAD TABLE dram_base=0x20 y_size=1 x_size=1"
TWO_ROWS = "STORE OUT dram_base=0x400 y_size=2 x_size=1 x_stride=1"


def program(*lines):
    return assemble(MEMORY + "\n".join(lines), PLUS).program


@pytest.fixture
def device():
    with Tsim(PLUS, assertions=True) as tsim:
        yield tsim
        assert differences(random_image(PLUS, 0, expected=False).program, tsim) == []


@pytest.mark.parametrize(
    ("last_in_range", "beyond"),
    [
        (f"{RECORDS} sram_base=62", ("sram_base", 63)),
        (TABLE, ("sram_base", 1)),
        (f"{STORE} requantise requant_base=63", ("requant_base", 64)),
        (f"{TWO_ROWS} requantise per_row requant_base=62", ("requant_base", 63)),
        ("DEPTHWISE uop_end=1 iter_out=1 iter_in=2 src_factor_in=2045", ("src_factor_in", 2046)),
        ("SCALE uop_end=2 iter_out=1 iter_in=2 src_factor_in=2046", ("src_factor_in", 2047)),
        (RECORDS, ("x_pad_1", 1)),
    ],
)
def test_one_step_too_far_is_a_fault(device, last_in_range, beyond):
    sound = program(CODE, last_in_range, "FINISH")
    assert differences(sound, device) == []
    for each in (device, Fsim(PLUS, timing=None)):
        with pytest.raises(ProgramError, match=r"^instruction 1 "):
            execute(each, edited(sound, (1, *beyond)))


@pytest.mark.parametrize("line", [RECORDS, TABLE, f"DEPTHWISE {LOOP}", f"SCALE {LOOP}"])
def test_an_extension_that_is_not_declared_is_switched_off(device, line):
    declared = program(CODE, line, "FINISH")
    execute(device, declared)
    with pytest.raises(ProgramError, match=r"instruction 1 "):
        execute(device, Program(DEFAULT, declared.insn, declared.buffers))


def test_the_hardware_says_which_extensions_it_has(device):
    assert device.identity.config == PLUS
    assert device.core.read(0x0118) == 0b111111
    with Tsim(DEFAULT, assertions=True) as plain:
        plain.core.write(0x011C, 0b111111)
        assert plain.core.read(0x0118) == plain.core.read(0x011C) == 0


def test_a_released_program_gives_the_same_in_the_same_cycles(device):
    for seed in range(5):
        image = random_image(DEFAULT, seed)
        after, result = image.run(device)
        assert after.mismatches(result) == []
        assert result.cycles == cycles(image.program)


def test_each_run_starts_with_an_empty_table_and_records(device):
    for stage in ("lookup", "requantise"):
        execute(device, random_image(PLUS, 1, expected=False).program)
        assert differences(program(f"{STORE} {stage}", "FINISH"), device) == []


def test_the_banks_of_the_input_scratchpad_read_as_one(device):
    build, data = Builder(PLUS), np.arange(160, dtype=np.uint8)
    build.load(Memory.INP, build.buffer("inp", data=data), sram_base=3)
    execute(device, build.build())
    assert (device.core.scratchpad(Memory.INP)[3:13].ravel() == data).all()
    with pytest.raises(DeviceError, match="fsim's debugger"):
        device.core.scratchpad(Memory.TABLE)
