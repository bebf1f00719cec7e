"""Every feature, as a command and as the Python that does the same, with its inputs.

A version's own process imports this, so it imports only what the release has too. The files that
are named here are in the current folder, where `feature_files.py` has put them.
"""

import csv
import multiprocessing
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import logs
from vtasim import autotune, rpc, sweep, timing
from vtasim.agent import RemoteBoard
from vtasim.agent.virtual import stand_in_bitstream
from vtasim.board import Bitstream
from vtasim.check import check
from vtasim.compiler import Conv2D, resnet18_layer
from vtasim.compiler.lang import load_kernels
from vtasim.fsim import Fsim
from vtasim.graph import CompiledModel, Network, compile_model, differentiate, evaluate
from vtasim.isa import Config, Image
from vtasim.isa.assembler import assemble
from vtasim.isa.disassembler import disassemble
from vtasim.schedules import best_schedule, read_log
from vtasim.tsim import Tsim

#: A quick call is repeated, up to this many times, until this many seconds have gone on it.
_MOST_ROUNDS, _ENOUGH_SECONDS = 3, 1.0


def _convolution(side: int, channels: int) -> dict:
    shape = {"height": side, "width": side, "in_filter": channels, "out_filter": channels}
    shape |= {"hkernel": 3, "wkernel": 3, "hpad": 1, "wpad": 1}
    return {"shape": shape, "workload": ",".join(f"{k}={v}" for k, v in shape.items())}


#: Each kind of input, small and then large: what the table calls it, and the values that it gives.
SMALL_LAYER = {"3x3 on 12x12x32": _convolution(12, 32)}
LAYERS = SMALL_LAYER | {"3x3 on 120x120x144": _convolution(120, 144)}
RTL_LAYERS = SMALL_LAYER | {"3x3 on 40x40x96": _convolution(40, 96)}
PROGRAMS = {"a small program": {"name": "small"}, "a long program": {"name": "long"}}
CNNS = {"a CNN of 3 layers": {"name": "tiny"}, "ResNet-34": {"name": "resnet34"}}
NETWORKS = CNNS | {"ViT-Tiny": {"name": "vit_tiny"}}
KERNELS = {f"matmul, {rows:,} rows": {"rows": rows} for rows in (8, 2000)}
TRIALS = {f"{n} trials of 3x3 on 40x40x96": {"trials": n, **_convolution(40, 96)} for n in (8, 100)}
LOGS = {f"{records:,} records": {"records": records} for records in (100, 30_000)}
TIMES = {f"{rows} times": {"rows": rows} for rows in (8, 40)}
BITSTREAMS = {"a stand-in bitstream": {}}
NOTHING = {"none": {}}


@dataclass(frozen=True)
class Feature:
    """`command` is formatted with an input's values, and `call` takes those that it needs."""

    inputs: dict[str, dict]
    command: str
    call: Callable[..., object] | None


FEATURES: dict[str, Feature] = {
    "doctor": Feature(NOTHING, "doctor", None),
    "write the RTL": Feature(NOTHING, "rtl rtl{round}", None),
    "write the agent": Feature(NOTHING, "agent -o agent.pyz", None),
}


def feature(name: str, inputs: dict[str, dict], command: str) -> Callable:
    def register(call: Callable) -> Callable:
        FEATURES[name] = Feature(inputs, command, call)
        return call

    return register


def _measure(operator, device) -> None:
    with device:
        assert autotune.measure(operator, device).correct


@feature("bench on fsim", LAYERS, "bench conv2d --workload {workload} --repeat 1")
def _(shape, **_):
    _measure(Conv2D(**shape), Fsim())


@feature("bench on tsim", RTL_LAYERS, "bench conv2d --workload {workload} --backend tsim")
def _(shape, **_):
    _measure(Conv2D(**shape), Tsim())


@feature("bench your kernel", KERNELS, "bench kernel matmul.py --workload rows={rows} --repeat 1")
def _(rows, **_):
    _measure(load_kernels("matmul.py")["matmul"](rows=rows), Fsim())


@feature("run", PROGRAMS, "run {name}.npz")
def _(name, **_):
    Image.load(f"{name}.npz").run(Fsim())


@feature("disasm", PROGRAMS, "disasm {name}.npz --out listing.txt")
def _(name, **_):
    Path("listing.txt").write_text(disassemble(Image.load(f"{name}.npz"), data=True))


@feature("asm", PROGRAMS, "asm {name}.txt --out assembled.npz")
def _(name, **_):
    assemble(Path(f"{name}.txt").read_text()).save("assembled.npz")


@feature("check", PROGRAMS, "check {name}.npz --target pynq")
def _(name, **_):
    check(Image.load(f"{name}.npz").program, target="pynq")


@feature("profile to HTML", PROGRAMS, "profile {name}.npz --html profile.html")
def _(name, **_):
    timing.write_report({name: timing.profile(Image.load(f"{name}.npz").program)}, "profile.html")


@feature("calibrate", TIMES, "calibrate times{rows}.csv")
def _(rows, **_):
    table = list(csv.DictReader(Path(f"times{rows}.csv").read_text().splitlines()))
    programs = [Image.load(f"{row['program']}.npz").program for row in table]
    timing.calibrate(programs, [1e5 * float(row["board_ms"]) for row in table])


@feature("tune", TRIALS, "tune --workload {workload} --trials {trials} --log new{round}.jsonl")
def _(shape, trials, **_):
    autotune.tune({"layer": Conv2D(**shape)}, trials=trials)


@feature("read a log", LOGS, "log show {records}.jsonl")
def _(records, **_):
    best_schedule(resnet18_layer(logs.LAYER), Config(), records=read_log(f"{records}.jsonl"))


FEATURES["merge a log"] = Feature(LOGS, "log import {records}.jsonl --out new{round}.jsonl", None)


@feature("run on a leased device", PROGRAMS, "run {name}.npz --tracker {tracker} --key fsim")
def _(name, tracker, **_):
    with rpc.lease(tracker, "fsim") as device:
        Image.load(f"{name}.npz").run(device)


@feature("flash a virtual board", BITSTREAMS, "flash --remote {board} --force")
def _(board, **_):
    with rpc.connect(board) as device:
        bitstream = Bitstream.parse(stand_in_bitstream(Config()))
        RemoteBoard(device).flash(bitstream, Config(), force=True)


@feature("run on a virtual board", PROGRAMS, "run {name}.npz --backend pynq --remote {board}")
def _(name, board, **_):
    with rpc.connect(board) as device:
        Image.load(f"{name}.npz").run(device)


@feature("profile a network", NETWORKS, "profile {name}.onnx")
def _(name, **_):
    Network(f"{name}.onnx").profile()


@feature("sweep 6 designs", CNNS, "sweep {name}.onnx --block 16,32 --scale 0.25,0.5,1 --no-resume")
def _(name, **_):
    sweep.explore(Network(f"{name}.onnx"), sweep.Grid(block=(16, 32), scale=(0.25, 0.5, 1)))


def _run(model: CompiledModel, feed) -> None:
    with Fsim() as device, model.open(device) as session:
        session.run(feed)


@feature("infer from ONNX", NETWORKS, "infer {name}.onnx {name}.npy")
def _(name, **_):
    image = np.load(f"{name}.npy")
    _run(compile_model(f"{name}.onnx", [image]), image)


@feature("infer from a saved model", CNNS, "infer {name}.vta {name}.npy")
def _(name, **_):
    _run(CompiledModel.load(f"{name}.vta"), np.load(f"{name}.npy"))


@feature("evaluate 48 samples", CNNS, "evaluate {name}.onnx {name}-data --calibrate {name}-samples")
def _(name, **_):
    samples = [np.load(path) for path in sorted(Path(f"{name}-samples").iterdir())]
    evaluate(compile_model(f"{name}.onnx", samples), f"{name}.onnx", f"{name}-data")


@feature("gradient", CNNS, "gradient {name}.onnx {name}.npy --seed {name}-seed.npy")
def _(name, **_):
    backward = differentiate(f"{name}.onnx")
    feed = {backward.graph.input[0].name: np.load(f"{name}.npy")}
    feed["seed"] = np.load(f"{name}-seed.npy")
    _run(compile_model(backward, [feed]), feed)


def best_of_few(seconds: Callable[[int], float]) -> float:
    """`seconds` is given the round's number."""
    times = []
    while len(times) < _MOST_ROUNDS and sum(times) < _ENOUGH_SECONDS:
        times.append(seconds(len(times)))
    return min(times)


def _first_call(name: str, values: dict) -> float:
    warnings.simplefilter("ignore")  # Random weights leave some channels far off.
    start = time.perf_counter()
    FEATURES[name].call(**values)
    return time.perf_counter() - start


def call_seconds(name: str, cases: list[dict]) -> list[float]:
    """Each call is made in a fork, which has the imports above and has remembered nothing."""

    def seconds(values: dict) -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
            return fork.submit(_first_call, name, values).result()

    return [best_of_few(lambda _, values=values: seconds(values)) for values in cases]
