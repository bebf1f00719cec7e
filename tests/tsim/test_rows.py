"""The faults, edges and cycles of `rows` on the RTL. hw/tb's random programs check its results."""

import itertools

import pytest

from hw.tb.campaign import BATCHED_WITH_ALL as DESIGN
from hw.tb.campaign import differences
from tests.support.random_programs import random_image
from tests.support.random_rows import faulty_rows
from vtasim.board.diagnosis import cycle_limit
from vtasim.errors import ConfigError, ProgramError
from vtasim.isa import Builder, Memory, Program, RowMap, RowReduce, RowSource, execute
from vtasim.isa.row_cycles import row_cycles
from vtasim.timing import cycles, profile
from vtasim.tsim import Tsim
from vtasim.tsim.sources import sources, write_sources

DEPTH = DESIGN.depth(Memory.ACC)


@pytest.fixture
def device():
    with Tsim(DESIGN, assertions=True) as tsim:
        yield tsim
        assert differences(random_image(DESIGN, 0, expected=False).program, tsim) == []


def program_of(*instructions):
    build = Builder(DESIGN)
    for fields in instructions:
        build.rows(**fields)
    build.finish()
    return build.build()


def test_each_kind_takes_the_cycles_of_the_formula(device):
    for codes in itertools.product(RowMap, RowReduce, RowSource, (0, 1)):
        fields = dict(zip(("map", "reduce", "source", "accumulate"), codes, strict=True))
        if fields["reduce"] == RowReduce.LENGTH and fields["map"] > RowMap.ADD:
            continue
        # The first is long enough for fetch to have dealt the rest.
        lead, timed = {"length": 99}, {"lines": 7, "length": 2, "operand": 20, "result": 30}
        programs = program_of(lead), program_of(lead, fields | timed)
        before, after = (execute(device, program)[1].cycles for program in programs)
        assert after - before == row_cycles(DESIGN, 7, 2, *codes), fields
        assert after == cycles(programs[1])


def test_each_flaw_is_a_fault_of_its_kind(device):
    words = {"invalid": "unknown code", "out-of-range": "ranges that overlap"}
    for seed in range(100):
        program, flaw = faulty_rows(DESIGN, seed)
        with pytest.raises(ProgramError, match=f"^instruction 0 .*{words[flaw]}"):
            execute(device, program)


def test_it_is_switched_off_unless_declared(device):
    declared = program_of({})
    execute(device, declared)
    with pytest.raises(ProgramError, match=r"^instruction 0 .*unknown opcode"):
        execute(device, Program(DESIGN.with_extensions("plus"), declared.insn, declared.buffers))
    assert device.identity.config == DESIGN


def test_the_driver_waits_for_long_ones_and_the_profile_names_them(device):
    third = DEPTH // 3
    fields = {"map": RowMap.CURVE, "reduce": RowReduce.PEAK, "source": RowSource.EACH}
    fields |= {"accumulate": 1, "lines": third, "operand": third, "result": DEPTH - third}
    program = program_of(*[fields] * 12, {"length": DEPTH})
    assert execute(device, program)[1].cycles == cycles(program) < cycle_limit(program, 1)
    assert profile(program).limit == "ROWS"


def test_rtl_from_before_rows_is_refused(tmp_path):
    files = sources(DESIGN)
    files["vta_compute.sv"] = files["vta_compute.sv"].replace("OpRows", "3'd7")
    write_sources(files, tmp_path)
    with pytest.raises(ConfigError, match="from before that extension"):
        sources(DESIGN, tmp_path)
