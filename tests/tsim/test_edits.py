"""A user's edit of the RTL. One build serves every test, since a build takes half a minute."""

import pickle
import shutil

import numpy as np
import pytest

from tests.check.programs import CODE, LOOP, program
from tests.support.designs import DEFAULT, SMALL
from tests.support.edited_rtl import CORE, HANGS, LOST, STOPS, replace_in, write_edited
from tests.support.networks import Net, infer_and_compare, small_resnet
from tests.support.random_programs import random_image
from vtasim import rpc
from vtasim.autotune import tune
from vtasim.board import HangError
from vtasim.cli.flags.devices import Backend, DeviceOptions
from vtasim.compiler.registry import parse_operator
from vtasim.errors import DeviceError, ProgramError, TuningError
from vtasim.estimate.energy import estimate_energy
from vtasim.fsim import Fsim
from vtasim.isa import AluOp, execute
from vtasim.schedules import read_log
from vtasim.timing import RtlTiming, cycles, timing_of
from vtasim.tsim import Tsim
from vtasim.tsim.edits import RtlFolder

SHAPE = "height=6,width=6,in_filter=16,out_filter=32,hkernel=3,wkernel=3"
ANY_PORT = rpc.ServerSettings(port=0)
LONG = "GEMM reset uop_end=1 iter_out=1 iter_in=900"
ON_TSIM = ("--config", SMALL.name, "--backend", "tsim")
BENCH = ("bench", "conv2d", "--workload", SHAPE, *ON_TSIM)
TUNE = ("tune", "--workload", SHAPE, *ON_TSIM, "--tuner", "random", "--workers", 1, "--no-plot")


@pytest.fixture
def edited(tmp_path):
    return write_edited(tmp_path / "my rtl")


@pytest.fixture
def plain(cli, tmp_path):
    cli("rtl", tmp_path / "plain", "--config", SMALL.name)
    return tmp_path / "plain"


def test_an_edit_changes_the_cycles_and_is_named(cli, edited):
    (ours,), (theirs,) = (cli(*BENCH, *flags, "--json").json() for flags in ([], ["--rtl", edited]))
    assert theirs["correct"] and theirs["cycles"] > ours["cycles"]
    assert theirs["device"]["timing"] == f"rtl:sources={RtlFolder(edited).digest}"
    assert RtlFolder(edited).digest in cli(*BENCH, "--rtl", edited).out
    assert "does not know an edit" in cli(*BENCH, "--rtl", edited, "--profile").err


@pytest.mark.parametrize("memory", [{}, {"latency": 150}, {"latency": 1, "bandwidth": 3}], ids=str)
def test_the_model_of_a_varied_core_is_exact(edited, memory):
    programs = [random_image(SMALL, seed, expected=False).program for seed in range(10)]
    programs += [
        program(
            LONG, *["FINISH"] * 99, "STORE OUT dram_base=0x400 y_size=99 x_size=1", design=SMALL
        ),
        program(LONG, *["LOAD INP push_next"] * 20, *["FINISH pop_prev"] * 20, design=SMALL),
    ]
    with Tsim(SMALL, rtl=edited, **memory) as device:
        measured = [execute(device, each)[1].cycles for each in programs]
    assert [cycles(each, RtlTiming(**memory, **CORE)) for each in programs] == measured


def test_each_layers_cycles_are_measured(edited):
    net = Net()
    model = net.model(small_resnet(net))

    def layers_on(device):
        inference = infer_and_compare(model, net.feed, SMALL, device=device, precision="fast")
        return [layer.cycles or 0 for layer in inference.layers]

    with (
        Tsim(SMALL, rtl=edited) as device,
        rpc.Server(device, "tsim", ANY_PORT) as server,
        rpc.connect(server.address) as remote,
    ):
        measured = layers_on(remote)
    assert measured == pytest.approx(layers_on(Fsim(SMALL, timing=RtlTiming(**CORE))), abs=2)


def test_energy_is_for_the_measured_cycles(cli, edited, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = Net()
    net.save("net.onnx", small_resnet(net))
    np.savez("x.npz", **net.feed)
    flags = ("net.onnx", "x.npz", "--precision", "fast", "--objective", "energy", "--json")
    ours = cli("infer", *flags, "--config", SMALL.name).json()
    theirs = cli("infer", *flags, *ON_TSIM, "--rtl", edited).json()
    idling = estimate_energy(program("FINISH", design=SMALL), theirs["cycles"] - ours["cycles"])
    assert 0 < theirs["energy_joules"] - ours["energy_joules"] == pytest.approx(idling.clock)


def test_an_unedited_folder_is_our_rtl(plain):
    (plain / "notes.txt").write_text("not a source")
    (plain / ".#vta_top.sv").symlink_to("an editor's lock")
    (plain / "vta_top.sv").write_bytes((plain / "vta_top.sv").read_bytes().replace(b"\n", b"\r\n"))
    with Tsim(SMALL, rtl=plain) as copy, Tsim(SMALL) as ours:
        assert (copy.timing, copy.core.library) == (ours.timing, ours.core.library)


def test_records_of_each_rtl_are_kept_apart(cli, edited, tmp_path):
    log, job = tmp_path / "log.jsonl", tmp_path / "job.toml"
    job.write_text(f'rtl = "{edited.name}"\nlog = "{log.name}"')
    (tuned,) = cli(*TUNE, job, "--trials", 4, "--json").json()
    assert {r.timing for r in read_log(log)} == {f"rtl:sources={RtlFolder(edited).digest}"}
    (used,) = cli(*BENCH, "--rtl", edited, "--log", log, "--json").json()
    assert (used["schedule"], used["cycles"]) == (tuned["schedule"], tuned["cycles"])
    assert "for the timing rtl:sources=" in cli(*BENCH, "--log", log).err
    assert cli(*TUNE, "--log", log, "--trials", 2, "--json").json()[0]["resumed"] == 0
    assert cli(*TUNE, job, "--trials", 4, "--json").json()[0]["resumed"] == 4


def test_wrong_outputs_are_the_rtls_and_rule_out_no_schedule(cli, edited, tmp_path):
    log, workload = tmp_path / "log.jsonl", f"{SHAPE},clip_min={LOST},clip_max={LOST}"
    flags = ("--workload", workload, *ON_TSIM)
    assert "differs from NumPy" in cli("bench", "conv2d", *flags, "--rtl", edited).err
    outcome = cli("tune", *flags, "--rtl", edited, "--log", log, "--workers", 1)
    assert outcome.code == 1 and "wrong output where fsim gives the right one" in outcome.err
    assert not log.exists() or not log.read_text()


def test_an_edit_that_hangs_or_stops_is_reported_as_such(edited):
    def adding(immediate):
        return program(CODE, f"ALU ADD use_imm imm={immediate} {LOOP}", "FINISH", design=SMALL)

    with Tsim(SMALL, rtl=edited) as device:
        with pytest.raises(HangError, match=r"edited RTL in .*my rtl did not finish a sound"):
            execute(device, adding(HANGS))
        many = program(
            CODE, f"ALU ADD use_imm imm={HANGS} {LOOP}", CODE, *[LONG] * 999, design=SMALL
        )
        with pytest.raises(HangError, match="no instruction had completed"):
            execute(device, many)
        with pytest.raises(DeviceError, match=r"stopped the simulation at .*my rtl/my_watch.sv:\d"):
            execute(device, adding(STOPS))
        with pytest.raises(ProgramError, match="deadlock"):
            execute(device, program("FINISH pop_prev", design=SMALL))
        assert execute(device, adding(1))[1].cycles


def test_a_further_edit_is_noticed(edited):
    options = DeviceOptions(backend=Backend.TSIM, rtl=edited)
    sent = pickle.dumps(options)
    assert b"endmodule" not in sent
    with (
        options.create(SMALL) as device,
        rpc.Server(device, "tsim", ANY_PORT) as server,
        rpc.connect(server.address) as remote,
    ):
        assert timing_of(remote) == RtlTiming(sources=RtlFolder(edited).digest)
        replace_in(edited / "my_codes.svh", "\n", " \n")
        with pytest.raises(DeviceError, match="has been edited since"):
            execute(remote, program("FINISH", design=SMALL))
    with pytest.raises(DeviceError, match="has been edited since"):
        pickle.loads(sent).create(SMALL)


def test_the_model_is_never_logged_as_edited_rtl():
    with pytest.raises(TuningError, match="tune on tsim"):
        layers = {"layer": parse_operator("conv2d", SHAPE)}
        tune(layers, timing=RtlTiming(sources="0123456789ab"), workers=1)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (shutil.rmtree, "cannot read the folder"),
        (lambda at: (at / "vta_top.sv").unlink(), "has no vta_top.sv"),
        (lambda at: (at / "vta_map_pkg.sv").unlink(), "lacks vta_map_pkg.sv"),
        (lambda at: (at / "vta_lane.sv").unlink(), "lacks vta_lane.sv"),
        (lambda at: replace_in(at / "vta_lane.sv", "a_q + b_q", "a_q +"), "plain/vta_lane.sv:"),
        (lambda at: shutil.copy(at / "vta_lane.sv", at / "old_lane.sv"), "Duplicate declaration"),
        (lambda at: shutil.copy(at / "vta_lane.sv", at / "-o.sv"), "cannot take a file named"),
        (lambda at: (at / "my.sv").write_text('`include "../x.svh"'), "reads only the sources"),
    ],
)
def test_a_folder_that_cannot_be_built(cli, plain, damage, said):
    damage(plain)
    outcome = cli(*BENCH, "--rtl", plain)
    assert outcome.code == 1 and said in outcome.err


def test_a_folder_of_another_design_or_other_instructions(cli, plain, monkeypatch):
    flags = ("--backend", "tsim", "--rtl", plain)
    assert f"of {SMALL.name}, not of {DEFAULT.name}" in cli("bench", "conv2d", *flags).err
    monkeypatch.setattr(AluOp.ADD, "row", AluOp.ADD.row._replace(slots=3))
    assert "another version of vtasim" in cli(*BENCH, "--rtl", plain).err
    assert cli("rtl", plain, "--config", SMALL.name).code == 0
    assert not RtlFolder(plain).digest


def test_an_earlier_releases_folder_is_not_sent_to_a_command_that_refuses_it(cli, plain):
    package = plain / "vta_isa_pkg.sv"
    package.write_text(package.read_text().partition("  localparam logic [7:0] AluKnown")[0])
    assert cli("rtl", plain, "--config", SMALL.name).code == 1
    assert "on a new folder" in cli(*BENCH, "--rtl", plain).err


def test_rtl_is_only_for_a_local_tsim(cli, plain, dead_address):
    assert "--rtl is only for tsim" in cli("bench", "conv2d", "--rtl", plain).err
    assert "--rtl is only for tsim" in cli("server", "--backend", "pynq", "--rtl", plain).err
    assert "`vtasim server`" in cli(*BENCH, "--rtl", plain, "--remote", dead_address).err
