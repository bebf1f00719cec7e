"""Each kind of fault, with the instructions, addresses and fix that it must name."""

import re

import pytest

from tests.check.programs import (
    BIAS,
    CODE,
    INPUTS,
    LOOP,
    PRODUCT,
    STORE,
    WEIGHTS,
    edited,
    program,
)
from tests.support.shared import recorded
from vtasim.check import check
from vtasim.errors import ConfigError
from vtasim.isa import AluOp, Builder, Image, Memory
from vtasim.isa.disassembler import disassemble

NOTHING = "LOAD UOP"


def facts(source, target=None):
    findings = check(source, target).findings
    return [(f.kind, f.instructions, f.memory, f.addresses) for f in findings]


def with_fix_applied(source, finding):
    bits = re.findall(r"(p\w+_\w+) on instruction (\d+)", finding.fix)
    return edited(source, *((int(index), bit, 1) for bit, index in bits))


def test_a_correct_program_is_clean():
    assert check(program(*PRODUCT), "pynq").ok


def test_a_missing_push_is_a_deadlock_that_names_every_waiting_instruction():
    (finding,) = check(edited(program(*PRODUCT), (3, "push_next", 0))).findings
    assert (finding.kind, finding.instructions) == ("deadlock", (4, 5))
    assert "instruction 4 (GEMM) waits for a token that load never sends" in finding.message
    assert "set push_next on a load instruction" in finding.fix


def test_a_circle_of_waits_is_a_deadlock():
    circle = program("LOAD INP pop_next push_next", f"{NOTHING} pop_prev push_prev", "FINISH")
    (finding,) = check(circle).findings
    assert (finding.kind, finding.instructions) == ("deadlock", (0, 1))
    assert "circle" in finding.fix


@pytest.mark.parametrize(("behind", "ok"), [(512, True), (513, False)])
def test_a_push_behind_a_full_command_queue_never_comes(behind, ok):
    lines = [f"{NOTHING} pop_prev", *[NOTHING] * behind, "LOAD INP push_next", "FINISH"]
    report = check(program(*lines))
    assert report.ok == ok
    if not ok:
        assert "fetch is stopped at instruction 513" in report.findings[0].message
        assert report.findings[0].fix == "move instruction 514 ahead of 513"


@pytest.mark.parametrize(("pushes", "kind"), [(1024, "leftover-token"), (1025, "deadlock")])
def test_a_token_queue_fills_up(pushes, kind):
    (finding,) = check(program(*["LOAD INP push_next"] * pushes, "FINISH")).findings
    assert finding.kind == kind


@pytest.mark.parametrize(
    ("push", "pop", "expected"),
    [
        (
            (3, "push_next"),
            (4, "pop_prev"),
            [("race", (4, 2), "INP", ((0, 4),)), ("race", (4, 3), "WGT", ((0, 1),))],
        ),
        ((4, "push_next"), (5, "pop_prev"), [("race", (5, 4), "ACC", ((0, 4),))]),
        ((5, "push_prev"), (6, "pop_next"), [("finish", (6, 5), "DRAM", ((0x4000, 0x4040),))]),
    ],
)
def test_a_missing_pair_is_reported_and_the_fix_mends_it(push, pop, expected):
    broken = edited(program(*PRODUCT), (*push, 0), (*pop, 0))
    assert facts(broken) == expected
    assert check(with_fix_applied(broken, check(broken).findings[-1])).ok


def test_overwriting_what_is_still_being_read_is_a_race():
    again = program(
        *PRODUCT[:5], "LOAD INP sram_base=3 dram_base=0x200 y_size=1 x_size=9", *PRODUCT[5:]
    )
    assert facts(again) == [("race", (5, 4), "INP", ((3, 4),))]


@pytest.mark.parametrize(("slot", "ok"), [(1, True), (2, False)])
def test_interleaved_scratchpad_addresses_do_not_race(slot, ok):
    source = program(
        *PRODUCT[:4],
        "GEMM uop_end=1 iter_out=1 iter_in=2 dst_factor_in=1 src_factor_in=2 pop_prev",
        f"LOAD INP sram_base={slot} dram_base=0x200 y_size=1 x_size=1",
        "FINISH",
    )
    assert check(source).ok == ok


@pytest.mark.parametrize(
    ("base", "expected"), [(0x402, []), (0x401, [(0x4010, 0x4020), (0x4050, 0x4060)])]
)
def test_dram_races_are_exact_between_strided_rows(base, expected):
    rows = "y_size=2 x_size=2 x_stride=4"
    source = program(
        f"{BIAS} push_next",
        f"STORE OUT dram_base=0x400 {rows} pop_prev push_prev",
        f"LOAD INP dram_base={base} {rows}",
        "FINISH pop_next",
    )
    assert facts(source) == ([("race", (2, 1), "DRAM", tuple(expected))] if expected else [])


def test_order_passes_from_store_to_load_through_compute():
    source = program(
        f"{BIAS} push_next",
        f"{STORE} pop_prev push_prev",
        f"{NOTHING} pop_next push_prev",
        "LOAD INP dram_base=0x400 y_size=1 x_size=4 pop_next",
        "FINISH",
    )
    assert check(source).ok


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([NOTHING], ("finish", (), None, ())),
        (["FINISH", NOTHING], ("finish", (1, 0), None, ())),
        (["LOAD INP push_next", "FINISH"], ("leftover-token", (0,), None, ())),
        ([f"ALU ADD {LOOP} use_imm", "FINISH"], ("unwritten", (0,), "UOP", ((0, 4),))),
        ([CODE, f"ALU ADD {LOOP} use_imm", "FINISH"], ("unwritten", (1,), "ACC", ((0, 4),))),
        (
            [CODE, BIAS, "ALU ADD uop_end=2 iter_out=1 iter_in=2 src_factor_in=3", "FINISH"],
            ("unwritten", (2,), "ACC", ((4, 5),)),
        ),
        ([f"{INPUTS} sram_base=2046", "FINISH"], ("out-of-range", (0,), "INP", ((2048, 2050),))),
        (
            [CODE, "GEMM reset uop_end=4 iter_out=2 iter_in=1 dst_factor_out=2045", "FINISH"],
            ("out-of-range", (1,), "ACC", ((2048, 2049),)),
        ),
        (
            ["LOAD INP dram_base=0x2ff y_size=1 x_size=2", "FINISH"],
            ("out-of-range", (0,), "DRAM", ((0x2FF0, 0x3010),)),
        ),
        ([".raw 07" + "00" * 15, "FINISH"], ("invalid", (0,), None, ())),
        ([f"ALU alu_opcode=6 {LOOP}", "FINISH"], ("invalid", (0,), None, ())),
        (["LOAD OUT y_size=1 x_size=1", "FINISH"], ("invalid", (0,), None, ())),
        (
            ["LOAD UOP dram_base=0x800 y_size=1 x_size=4", f"GEMM reset {LOOP}", "FINISH"],
            ("unknown-micro-ops", (1, 0), "UOP", ((0, 4),)),
        ),
    ],
)
def test_single_faults(lines, expected):
    assert facts(program(*lines)) == [expected]


@pytest.mark.parametrize(
    ("lines", "phrase"),
    [
        ([f"{BIAS} push_next", f"{STORE} pop_prev push_prev", f"{NOTHING} pop_next"], "ADD of 0"),
        (
            [f"GEMM reset {LOOP} push_next", f"{STORE} pop_prev push_prev", f"{NOTHING} pop_next"],
            "ADD of 0",
        ),
        ([f"ALU MUL {LOOP} use_imm imm=2"], "no MUL"),
        (["LOAD ACC_8BIT dram_base=0x200 y_size=1 x_size=1"], "ignores ACC_8BIT"),
        ([f"{BIAS} y_pad_1=1"], "pads only INP"),
        ([f"{WEIGHTS} x_pad_0=1"], "pads only INP"),
        (["LOAD UOP dram_base=0x400 y_size=2 x_size=2 x_stride=2"], "one row"),
        (["LOAD UOP dram_base=0x400 y_size=0 x_size=2"], "one row"),
        (["LOAD INP y_size=1 x_pad_0=1"], "writes zeros"),
        ([f"ALU SHR {LOOP} use_imm imm=16"], "five bits"),
        ([f"ALU SHR {LOOP} use_imm imm=-17"], "five bits"),
        ([f"ALU SHR {LOOP}"], "five bits"),
        (["ALU ADD uop_end=2 iter_out=2 iter_in=1 use_imm"], "two steps"),
    ],
)
def test_what_only_the_board_gets_wrong(lines, phrase):
    source = program(CODE, BIAS, *lines, "FINISH")
    assert check(source).ok
    (finding,) = check(source, "pynq").findings
    assert finding.kind == "pynq"
    assert phrase in str(finding)


@pytest.mark.parametrize(("amount", "ok"), [(-16, True), (15, True), (16, False)])
def test_a_shift_by_constants_in_range_is_portable(amount, ok):
    builder = Builder()
    lanes = [1] * 31 + [amount]
    data = b"".join(lane.to_bytes(4, "little", signed=True) for lane in lanes)
    builder.load(Memory.ACC, builder.buffer("values", data=data))
    builder.alu(AluOp.SHR, builder.micro_ops([(0, 1, 0)]))
    builder.finish()
    assert check(builder.build(), "pynq").ok == ok


def test_loops_are_not_walked():
    huge = "uop_end=4 iter_out=16383 iter_in=16383"
    lines = [f"ALU ADD {huge}"] * 1000
    assert check(program(CODE, BIAS, *lines, "FINISH"), "pynq").ok


def test_findings_are_capped_and_the_rest_counted():
    report = check(program(*[f"{INPUTS} sram_base=2046"] * 500, "FINISH"))
    assert (len(report.findings), report.omitted) == (10, 490)


def test_an_unknown_target_is_refused():
    with pytest.raises(ConfigError, match="use pynq"):
        check(program("FINISH"), "de10")


def test_the_listing_pairs_each_pop_with_its_push():
    lines = disassemble(program(*PRODUCT)).splitlines()[-7:]
    assert lines[3].endswith("# 3, pushes token to compute 4")
    assert lines[4].endswith("# 4, pops token from load 3, pushes token to store 5")


@pytest.mark.parametrize("path", recorded("resnet18/*.npz"))
def test_the_recorded_layers_are_clean(path):
    assert check(Image.load(path).program, "pynq").findings == ()


@pytest.mark.parametrize("path", recorded("small/1x16-conv-1x10x18*.npz"))
def test_the_token_that_tvm_leaves_over_is_reported(path):
    (finding,) = check(Image.load(path).program).findings
    assert finding.kind == "leftover-token"
    assert "store-to-compute" in finding.message


def test_the_command_exits_1_on_a_fault(cli, tmp_path):
    good, bad = tmp_path / "good.npz", tmp_path / "bad.npz"
    Image(program(*PRODUCT)).save(good)
    Image(program(CODE, BIAS, f"ALU MUL {LOOP} use_imm", "FINISH")).save(bad)
    assert cli("check", good, "--json").json() == {"ok": True, "findings": [], "omitted": 0}
    assert cli("check", bad).code == 0
    outcome = cli("check", bad, "--target", "PYNQ")
    assert outcome.code == 1
    assert outcome.out.startswith("pynq: instruction 2 (ALU MUL) changes ACC[0:4]")
    (finding,) = cli("check", bad, "--target", "pynq", "--json").json()["findings"]
    assert (finding["instructions"], finding["addresses"]) == ([2], [[0, 4]])
