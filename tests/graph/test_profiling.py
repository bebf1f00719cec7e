"""A network's profile is held to what a device counts when it runs the compiled model."""

import os
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.designs import DEFAULT
from tests.support.networks import Net, small_resnet
from vtasim.fsim import Fsim
from vtasim.graph import Network, compile_model
from vtasim.graph.frontend.shapes.architectures import ARCHITECTURES
from vtasim.isa import Config, Image, count
from vtasim.timing import RtlTiming


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def attention(net):
    x = net.input(2, 24, 32)
    query, key = (net.MatMul(x, net.normal(32, 32, spread=0.2)) for _ in "qk")
    shares = net.Softmax(net.MatMul(query, net.Transpose(key, perm=[0, 2, 1])))
    return net.MatMul(shares, x)


def recurrence(net):
    weights, recurrent = net.normal(1, 64, 8, spread=0.3), net.normal(1, 64, 16, spread=0.3)
    return net.LSTM(net.input(7, 1, 8), weights, recurrent, hidden_size=16)


def inference_of(model, feed, config, timing="rtl", precision="fast"):
    with warnings.catch_warnings(action="ignore"):
        compiled = compile_model(model, [feed], config, timing=timing, precision=precision)
    with Fsim(config, timing=timing) as device, compiled.open(device) as session:
        return compiled, session.run(feed)


@pytest.mark.parametrize("build", [small_resnet, attention, recurrence])
@pytest.mark.parametrize(
    ("design", "timing", "precision"),
    [
        (DEFAULT.name, "pynq", "fast"),
        ("plus", RtlTiming(latency=90, bus_bits=128), "fast"),
        ("2x8_i8w8a32_12_11_12_13", "rtl", "fast"),
        (DEFAULT.name, "rtl", "exact"),
    ],
)
def test_cycles_are_those_of_a_run(build, design, timing, precision):
    net, config = Net(), Config.load(design)
    model = net.model(build(net))
    compiled, ran = inference_of(model, net.feed, config, timing, precision)
    from_shapes = Network(model, precision=precision).profile(config, timing)
    assert from_shapes.cycles == pytest.approx(ran.cycles, rel=0.01)
    assert from_shapes.launches == ran.launches

    def costs(layers):
        return sorted((x.operator, x.runs, x.cycles, *x.counters.items()) for x in layers if x.runs)

    assert costs(compiled.profile(timing).layers) == costs(ran.layers)


def test_the_hosts_work_is_counted_and_priced_from_the_costs_file(cli):
    net = Net()
    net.save("m.onnx", attention(net))
    Path("costs.toml").write_text("host_step_us = 0\nhost_value_ns = 1\nhost_function_ns = 1000")
    report = cli("profile", "m.onnx", "--costs", "costs.toml", "--json").json()
    (softmax,) = (layer for layer in report["layers"] if layer["operator"] == "Softmax")
    assert softmax["host_work"] == {"values": 2304, "functions": 1152, "multiply_adds": 0}
    assert softmax["host_seconds"] == pytest.approx(2304e-9 + 1152e-6)
    for total in ("host_seconds", "energy_joules"):
        assert report[total] == pytest.approx(sum(layer[total] for layer in report["layers"]))
    assert "host time, estimated" in cli("profile", "m.onnx").out


def test_a_layer_that_a_design_cannot_hold_is_named_and_charged_to_the_host(cli):
    net = Net()
    net.save("m.onnx", net.dense(net.Flatten(net.conv(net.input(1, 16, 9, 9), 16, 16, 9)), 1296, 4))
    outcome = cli("profile", "m.onnx", "--config", "1x16_i8w8a32_10_10_10_8", "--json")
    (refused,) = (layer for layer in outcome.json()["layers"] if layer["refused"])
    assert refused["host_work"]["multiply_adds"] == 16 * 81 * 16 * 81
    assert f"{refused['name']!r} is left to the host" in outcome.err


#: Millions of parameters and of multiply-adds, as torchvision, Darknet and timm publish them.
PUBLISHED = {
    "resnet18": (11.69, 1814),
    "resnet50": (25.56, 4089),
    "mobilenet_v2": (3.50, 301),
    "yolov3_tiny": (8.85, 2783),
    "vit_tiny": (5.72, 1254),
    "vit_small": (22.05, 4599),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_built_in_has_its_published_size(name):
    model = ARCHITECTURES[name]()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    parameters, products = sum(map(np.prod, shapes.values())), 0
    for value in (*graph.value_info, *graph.output):
        shapes[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    for node in (node for node in graph.node if node.op_type in ("Conv", "MatMul")):
        other = shapes[node.input[1]]
        depth = np.prod(other[1:]) if node.op_type == "Conv" else other[-2]
        products += np.prod(shapes[node.output[0]]) * depth
    assert (parameters / 1e6, products / 1e6) == pytest.approx(PUBLISHED[name], rel=0.01)


def test_a_built_in_is_profiled_and_tuned_by_name(cli):
    report = cli("profile", "ViT-tiny", "--json").json()
    assert not report["warnings"] and 0 < report["utilisation"] < 1
    assert sum(layer["operator"] == "Softmax" for layer in report["layers"]) == 12
    flags = ("--trials", 1, "--tuner", "random", "--workers", 1, "--no-plot", "--json")
    assert "patches" in {row["layer"] for row in cli("tune", "vit_tiny", *flags).json()}
    used = cli("profile", "vit_tiny", "--log", "vit_tiny.jsonl").err
    assert "7 of 7 layers took a schedule" in used


def test_a_model_without_its_weights_file_is_profiled_with_a_note(cli):
    net = Net()
    model = net.model(small_resnet(net))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    whole = cli("profile", "m.onnx", "--json").json()
    os.remove("w.bin")
    outcome = cli("profile", "m.onnx", "--json")
    assert outcome.json()["cycles"] == pytest.approx(whole["cycles"], rel=0.01)
    assert "noise stands in" in outcome.err


def test_a_saved_model_is_profiled_checked_and_listed(cli):
    net = Net()
    compiled, ran = inference_of(net.model(attention(net)), net.feed, DEFAULT)
    compiled.save("m.vta")
    programs = list(compiled.programs.values())
    assert len(programs) == ran.launches > 1
    steps = sum(layer.counters.get("gemm_counter", 0) for layer in ran.layers)
    assert sum(count(program)["gemm_counter"] for program in programs) == steps
    assert cli("profile", "m.vta", "--json").json()["cycles"] == ran.cycles

    checked = cli("check", "m.vta", "--target", "pynq", "--json").json()
    assert checked["ok"] and len(checked["programs"]) == len(programs)
    assert cli("disasm", "m.vta").out.count("FINISH") == len(programs)
    cli("disasm", "m.vta", "--program", 1, "--out", "first.txt")
    assert cli("asm", "first.txt", "--out", "first.npz").code == 0
    np.testing.assert_array_equal(Image.load("first.npz").program.insn, programs[0].insn)


def test_check_finds_what_the_bitstream_lacks_in_a_saved_model(cli):
    net = Net()
    inference_of(net.model(small_resnet(net)), net.feed, Config.load("plus"))[0].save("m.vta")
    outcome = cli("check", "m.vta", "--target", "pynq")
    assert outcome.code == 1 and "in program 1 of 1" in outcome.out


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("profile resnet19", "did you mean resnet18"),
        ("profile m.onnx --precision auto", "chosen by running on inputs"),
        ("profile m.onnx --schedule tile_h=1", "--schedule is for a kernel"),
        ("profile m.vta --dim batch=2", "--dim cannot change"),
        ("profile m.vta --config plus", "quantised for no extensions"),
        ("profile open.onnx", "--dim n=N"),
        ("check m.onnx", "vtasim infer --save"),
        ("disasm m.vta --program 9", "has 1 program"),
        ("run m.vta", "it is a compiled model"),
        ("tune m.onnx --network m.vta", "one at a time"),
    ],
)
def test_mistakes_are_explained(cli, line, phrase):
    net, other = Net(), Net()
    model = net.save("m.onnx", net.dense(net.input(1, 16), 16, 16))
    other.save("open.onnx", other.dense(other.input(1, 16, declared=["n", 16]), 16, 16))
    compile_model(model, [net.feed]).save("m.vta")
    outcome = cli(*line.split())
    assert outcome.code == 1 and phrase in outcome.err


def test_changing_one_profile_leaves_the_next_alone():
    net = Net()
    network = Network(net.save("m.onnx", net.conv(net.input(1, 16, 8, 8), 16, 16)))
    first = network.profile()
    for own in first.profiles.values():
        own.traffic.clear()
        own.counters.clear()
    assert first.profiles and network.profile().layers == first.layers
