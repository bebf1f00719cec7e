"""Timing files that vary the core. tests/tsim/test_edits.py compares such a core with the RTL."""

import json

import pytest

from tests.check.programs import CODE, LOOP, program
from tests.support.designs import DEFAULT
from vtasim import rpc
from vtasim.compiler import resnet18_layer
from vtasim.errors import FileError, ProgramError
from vtasim.fsim import Fsim
from vtasim.schedules import best_schedule, read_log
from vtasim.timing import PynqTiming, RtlTiming, cycles, load_timing, profile, timing_of

LAYER = ("--layer", "C10")


@pytest.fixture
def written(tmp_path):
    def write(profile="rtl", **parameters):
        path = tmp_path / "core.json"
        path.write_text(json.dumps({"profile": profile, "parameters": parameters}))
        return path

    return write


def test_a_file_gives_only_what_differs(written):
    assert load_timing(written(alu_step=1.0, latency=7)) == RtlTiming(7, alu_step=1)
    assert load_timing(written("PYNQ", alu_step=1)) == PynqTiming(alu_step=1)
    ours = {"alu_immediate_step": 1, "alu_tensor_step": 2, "alu_step": 5, "token_queue": 1024}
    assert load_timing(written(**ours)) == RtlTiming()


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"alu_steps": 1}, "did you mean alu_step"),
        ({"launch": 1}, 'it needs "profile": "pynq"'),
        ({"sources": "0123456789ab"}, "no parameter 'sources'"),
        ({"profile": "asic"}, "use rtl or pynq"),
        *(({"token_queue": bad}, "use 1 to 32,768") for bad in (0, 1.5, "8", True, None, 1e9, [])),
        ({"latency": True}, "latency is True"),
    ],
)
def test_bad_parameters(written, given, said):
    with pytest.raises(FileError, match=said):
        load_timing(written(**given))


@pytest.mark.parametrize(
    ("core", "expected"),
    [
        ({}, [1, 2, 5, 5]),
        ({"alu_step": 1}, [1, 1, 1, 1]),
        ({"alu_step": 3, "alu_multiply_step": 9}, [3, 3, 9, 9]),
        ({"alu_tensor_step": 1}, [1, 1, 5, 5]),
    ],
)
def test_the_cycles_of_each_kind_of_step(core, expected):
    def total(kind):
        return cycles(program(CODE, f"{kind} {LOOP}"), RtlTiming(**core))

    kinds = ("ALU ADD use_imm", "ALU MAX", "ALU MUL use_imm", "ALU MUL")
    assert [(total(kind) - total("GEMM")) / 4 + 1 for kind in kinds] == expected


def test_a_queue_that_is_too_shallow_names_the_depth_needed():
    late_pushes = program(*["LOAD UOP pop_prev"] * 9, *["LOAD INP push_next"] * 9)
    with pytest.raises(ProgramError, match=r"raise command_queue from 2 to 8$"):
        cycles(late_pushes, RtlTiming(command_queue=2))
    assert cycles(late_pushes, RtlTiming(command_queue=8))
    with pytest.raises(ProgramError, match=r"raise token_queue from 1 to 5$"):
        cycles(program(*["LOAD INP push_next"] * 5), RtlTiming(token_queue=1))
    with pytest.raises(ProgramError, match="never ends"):
        cycles(program("FINISH pop_prev"), RtlTiming(token_queue=1))


def test_the_deepest_queues_change_nothing_that_fits_ours():
    source = resnet18_layer("C10").compile(DEFAULT)
    assert cycles(source, RtlTiming(command_queue=32_768, token_queue=32_768)) == cycles(source)


def test_commands_follow_the_file_or_refuse_it(cli, written, tmp_path):
    core, log = written(alu_step=4), tmp_path / "log.jsonl"
    layer, timing = resnet18_layer("C10"), RtlTiming(30, alu_step=4)
    flags = (*LAYER, "--timing", core, "--latency", 30)
    (row,) = cli("bench", "conv2d", *flags, "--json").json()
    expected = cycles(layer.compile(DEFAULT, best_schedule(layer, DEFAULT, timing)), timing)
    assert (row["cycles"], row["device"]["timing"]) == (expected, "rtl:latency=30,alu_step=4")
    cli("tune", *flags, "--trials", 2, "--workers", 1, "--no-plot", "--log", log)
    assert {record.timing for record in read_log(log)} == {"rtl:latency=30,alu_step=4"}
    assert "for the timing" in cli("bench", "conv2d", *LAYER, "--latency", 30, "--log", log).err
    assert "varies the core's alu_step" in cli("bench", "conv2d", *flags, "--backend", "tsim").err


def test_a_sweep_names_the_core_and_keeps_its_figures_apart(cli, written):
    sweep = ("sweep", *LAYER, "--latency", "20,90", "--workers", 1)
    slow = (*sweep, "--timing", written(alu_step=3))
    assert "under rtl:alu_step=3 timing" in cli(*slow).out
    ours, theirs = ([row["cycles"] for row in cli(*f, "--json").json()] for f in (sweep, slow))
    assert len(ours) == 2 and max(ours) < min(theirs)


def test_the_model_never_goes_by_the_name_of_edited_rtl():
    edited = RtlTiming(30, sources="0123456789ab")
    assert timing_of(Fsim(timing=edited)) == profile(program("FINISH"), edited).timing
    assert timing_of(Fsim(timing=edited)) == RtlTiming(30)


def test_a_server_states_its_core():
    timing, settings = RtlTiming(reads_in_flight=4), rpc.ServerSettings(port=0)
    with (
        rpc.Server(Fsim(timing=timing), "fsim", settings) as server,
        rpc.connect(server.address) as remote,
    ):
        assert timing_of(remote) == timing


def test_the_letter_case_of_a_files_keys_does_not_matter(tmp_path):
    path = tmp_path / "core.json"
    path.write_bytes(b'\xef\xbb\xbf{"Profile": "RTL",\r\n\r\n"Parameters": {"ALU_step": 1}}\r\n')
    assert load_timing(path) == RtlTiming(alu_step=1)
