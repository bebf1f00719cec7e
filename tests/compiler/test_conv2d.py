import dataclasses
import random

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support.convolutions import divisor_schedules, gives_expected, ragged_schedule
from tests.support.designs import BATCHED, DEFAULT, SMALL, WIDE
from tests.support.operators import FEW_MICRO_OPS, designs, schedules, verify
from vtasim.check import check
from vtasim.compiler import (
    Conv2D,
    Epilogue,
    Schedule,
    ScheduleError,
    WorkloadError,
    conv2d,
    resnet18_layer,
)
from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS
from vtasim.fsim import Fsim
from vtasim.isa import Config, Memory, Opcode, count, decode


def direct(data, kernel, stride=(1, 1), pads=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    """The definition, in int64."""
    top, left, bottom, right = pads
    padded = np.pad(data.astype(np.int64), ((0, 0), (0, 0), (top, bottom), (left, right)))
    span = [(k - 1) * d + 1 for k, d in zip(kernel.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(windows, groups, axis=1), np.split(kernel, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", x, w) for x, w in pairs], axis=1)


@pytest.mark.parametrize("config", [DEFAULT, BATCHED, WIDE], ids=lambda config: config.name)
@pytest.mark.parametrize("name", RESNET18_LAYERS)
def test_resnet18(name, config):
    layer = resnet18_layer(name, config.batch)
    example, program = layer.example(config), layer.compile(config)
    assert np.mean((example.expected > 0) & (example.expected < 127)) > 0.9
    assert gives_expected(Fsim(config), program, example)
    assert check(program, target="pynq").findings == ()


@pytest.mark.parametrize(
    ("name", "knobs"),
    [
        ("C11", "tile_h=7,tile_w=7,tile_ci=2,tile_co=4,oc_nthread=1,h_nthread=2"),
        ("C11", "tile_h=1,tile_w=1,tile_ci=2,tile_co=32,oc_nthread=1,h_nthread=1"),
        ("C11", "tile_h=1,tile_w=1,tile_ci=2,tile_co=16,oc_nthread=2,h_nthread=2"),
        ("C2", "tile_h=8,tile_w=8,tile_co=2"),
        ("C6", "tile_h=1,tile_w=1,tile_co=1,tile_ci=8"),
    ],
)
def test_schedules_that_tvm_refuses(name, knobs):
    verify(resnet18_layer(name), DEFAULT, Schedule.parse(knobs))


@pytest.mark.parametrize("name", RESNET18_LAYERS[1:])
def test_a_sample_of_the_schedules_that_fit(name):
    layer, chooser, device = resnet18_layer(name), random.Random(name), Fsim()
    example = layer.example(DEFAULT)
    sample = chooser.sample(list(divisor_schedules(layer)), 8)
    for schedule in sample + [ragged_schedule(layer, chooser) for _ in range(4)]:
        program = layer.compile(DEFAULT, schedule)
        assert gives_expected(device, program, example), schedule
        assert check(program, target="pynq").findings == (), schedule


def test_a_refusal_gives_every_need_and_capacity():
    with pytest.raises(ScheduleError) as refused:
        resnet18_layer("C2").compile(DEFAULT, Schedule.parse("tile_h=56,tile_w=56,tile_co=1"))
    assert "INP needs 3364 elements and holds 2048: overflows" in str(refused.value)
    assert "ACC needs 3137 elements and holds 2048: overflows" in str(refused.value)
    assert "WGT needs 9 elements and holds 1024\n" in str(refused.value)


def test_a_block_of_128():
    config = Config.from_name("1x128_i8w8a32_15_15_18_17")
    verify(resnet18_layer("C8"), config)
    verify(dataclasses.replace(resnet18_layer("C1"), height=32, width=32), config)


@pytest.mark.parametrize(
    ("design", "shape"),
    [
        (DEFAULT.name, "height=35,width=34,hkernel=33,wkernel=33"),
        (DEFAULT.name, "height=2,width=1210,hkernel=2,wkernel=1201,wstride=2"),
        ("1x4_i8w8a32_10_9_8_10", "height=9,width=9,hkernel=7,wkernel=3,hpad=3,hdilation=2"),
        ("1x4_i8w8a32_10_9_8_10", "height=5,width=9,hkernel=2,wkernel=9,wpad=6,wdilation=2"),
        ("1x4_i8w8a32_10_9_8_10", "height=6,width=6,hkernel=4,wkernel=4,shift=9,residual=1"),
        ("2x4_i8w8a32_10_6_12_10", "height=7,width=8,hkernel=3,wkernel=3,hpad=1,hstride=2"),
    ],
)
@pytest.mark.parametrize("knobs", [None, "tile_h=1", "tile_w=2,h_nthread=2"])
def test_a_kernel_that_no_scratchpad_holds_runs_in_pieces(design, shape, knobs):
    operator = Conv2D.parse(f"in_filter=6,out_filter=5,{shape}")
    if knobs and design.startswith("2x4"):
        knobs = "tile_co=2"  # Its eight inputs leave no room for two tiles.
    verify(operator, Config.from_name(design), knobs and Schedule.parse(knobs))


def test_depthwise():
    shape = "height=112,width=112,in_filter=32,out_filter=32,hkernel=3,wkernel=3,hpad=1,wpad=1"
    program = verify(Conv2D.parse(f"{shape},groups=32"), DEFAULT)
    assert count(program)["gemm_counter"] == 2 * 112 * 112 * 9


def test_micro_ops_are_reloaded_when_they_outgrow_their_scratchpad():
    shape = "height=6,width=6,in_filter=8,out_filter=8,hkernel=3,wkernel=3"
    schedule = Schedule(tile_h=2, tile_w=4, tile_ci=2, tile_co=2)
    fields = decode(FEW_MICRO_OPS, verify(Conv2D.parse(shape), FEW_MICRO_OPS, schedule).insn)
    assert ((fields["opcode"] == Opcode.LOAD) & (fields["memory_type"] == Memory.UOP)).sum() > 2


def test_kept_operands_are_loaded_once_and_unused_pixels_never():
    knobs = "tile_h=7,tile_w=14,tile_ci=2,tile_co=4,keep_inp=1,keep_wgt=1,gather_w=1"
    counters = count(verify(resnet18_layer("C7"), DEFAULT, Schedule.parse(knobs)))
    assert counters["wgt_load_nbytes"] == 128 * 256
    assert counters["inp_load_nbytes"] == 128 * 14 * 14


@st.composite
def convolutions(draw):
    def size(high, low=1):
        return draw(st.integers(low, high))

    groups = draw(st.sampled_from([1, 1, 1, 2, 5, 24]))
    sizes = {"batch": size(5), "groups": groups}
    sizes["in_filter"], sizes["out_filter"] = (groups * size(70 // groups) for _ in range(2))
    for axis, image in (("h", "height"), ("w", "width")):
        kernel, dilation = size(4), size(3)
        before, after = (draw(st.sampled_from([0, 0, 1, 1, 2, 3, 18])) for _ in range(2))
        smallest = max(1, (kernel - 1) * dilation + 1 - before - after)
        sizes |= {image: size(smallest + 11, smallest), f"{axis}stride": size(4)}
        sizes |= {f"{axis}kernel": kernel, f"{axis}dilation": dilation}
        sizes |= {f"{axis}pad": before, f"{axis}pad_end": after}
    custom = Epilogue(size(20, 8), size(1, 0), size(-1, -128), size(127, 0))
    fused = Epilogue(size(7, 0), clip_min=-128, per_channel=size(1, 0), residual=size(1, 0))
    return Conv2D(**sizes, epilogue=draw(st.sampled_from([None, custom, fused])))


@settings(max_examples=250)
@given(convolutions(), st.none() | schedules | schedules, designs)
def test_any_shape_schedule_and_design(operator, schedule, config):
    assume(operator.operations / config.block**2 < 2e5)
    try:
        verify(operator, config, schedule)
    except ScheduleError:
        assume(False)


@settings(max_examples=60)
@given(convolutions(), st.integers(0, 31), st.booleans())
def test_one_call_against_the_definition(shape, shift, rounding):
    numbers = np.random.default_rng(shift)
    data = numbers.integers(-128, 128, shape.data_shape, np.int8)
    kernel = numbers.integers(-128, 128, shape.kernel_shape, np.int8)
    bias = numbers.integers(-40, 40, shape.out_filter) << (min(shift, 24) if rounding else 0)
    stride, dilation = (shape.hstride, shape.wstride), (shape.hdilation, shape.wdilation)
    pads = (shape.hpad, shape.wpad, shape.hpad_end, shape.wpad_end)
    sums, offset = direct(data, kernel, stride, pads, dilation, shape.groups), bias[:, None, None]
    scaled = (sums + offset + (1 << shift) // 2) >> shift if rounding else (sums >> shift) + offset
    actual = conv2d(
        data,
        kernel,
        bias,
        stride=stride,
        padding=pads,
        dilation=dilation,
        groups=shape.groups,
        shift=shift,
        rounding=rounding,
        clip=(-100, 90),
    )
    assert np.array_equal(actual, scaled.clip(-100, 90))


@pytest.mark.parametrize("rounding", [False, True])
@pytest.mark.parametrize("shift", [0, 4, 5, 6, 13, 20, 21, 22])
def test_any_bias_with_the_largest_sums(shift, rounding):
    """Tiles reuse one slot, so each starts from what a tile with another extreme left there."""
    largest = 32 << 14
    edges = [0, 100, largest, largest >> shift, (largest >> shift) + 255, 127 << shift, 2**31 - 1]
    bias = np.repeat([sign * edge for edge in edges for sign in (1, -1)], 8)
    data = np.tile(np.array([-128, 127, 0, 1], np.int8), (1, 32, 2, 1))
    kernel = np.tile(
        np.array([-128, 127], np.int8)[:, None, None, None], (len(bias) // 2, 32, 1, 1)
    )
    sums, offset = direct(data, kernel), bias[:, None, None]
    scaled = (sums + offset + (1 << shift) // 2) >> shift if rounding else (sums >> shift) + offset
    finish = {"shift": shift, "rounding": rounding, "clip": (-128, 127)}
    actual = conv2d(data, kernel, bias, **finish, schedule="tile_w=4")
    assert np.array_equal(actual, scaled.clip(-128, 127))


def test_extreme_values_are_exact():
    data, kernel = np.full((1, 2048, 3, 3), -128, np.int8), np.full((2, 2048, 3, 3), -128, np.int8)
    kernel[1] = 127
    expected = direct(data, kernel) >> 22
    assert np.array_equal(conv2d(data, kernel, shift=22, clip=(-128, 127)), expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": np.zeros((4, 5, 5), np.int8)}, "NCHW"),
        ({"kernel": np.zeros((2, 3, 1, 1), np.int8)}, r"\(2, 4, 1, 1\), not \(2, 3, 1, 1\)"),
        ({"kernel": np.zeros((2, 4, 6, 1), np.int8)}, "spans 6"),
        ({"padding": (1, 2, 3)}, "padding takes"),
        ({"stride": 0}, "hstride is 0"),
        ({"clip": (5, 4)}, "clip_min"),
    ],
)
def test_bad_calls(arguments, message):
    good = {"data": np.zeros((1, 4, 5, 5), np.int8), "kernel": np.zeros((2, 4, 1, 1), np.int8)}
    with pytest.raises(WorkloadError, match=message):
        conv2d(**good | arguments)


@given(convolutions(), schedules)
def test_text_round_trips(operator, schedule):
    assert Conv2D.parse(str(operator)) == operator
    assert Schedule.parse(str(schedule)) == schedule


def test_tvm_s_spelling_of_a_workload():
    text = str(resnet18_layer("C2"))
    assert Conv2D.parse(f"Conv2DWorkload({text.replace(',', ', ')})") == resnet18_layer("c2")


@pytest.mark.parametrize("config", [DEFAULT, SMALL], ids=lambda config: config.name)
def test_a_space_holds_different_programs_that_all_fit(config):
    shape = "height=4,width=3,in_filter=32,out_filter=32,hkernel=1,wkernel=1,wstride=2"
    operator = Conv2D.parse(shape)
    space = operator.space(config)
    programs = [operator.compile(config, space[at]) for at in range(len(space))]
    images = {p.insn.tobytes() + p.buffer("micro_ops").data.tobytes() for p in programs}
    assert len(images) == len(space) > 100


@pytest.mark.parametrize("setting", ["rounding=1", "clip_min=-128", "residual=1", "per_channel=1"])
def test_an_epilogue_without_a_shift_leaves_the_example_unclipped(setting):
    layer = Conv2D.parse(
        f"height=8,width=8,in_filter=32,out_filter=32,hkernel=3,wkernel=3,{setting}"
    )
    expected = layer.example(DEFAULT).expected
    assert np.mean((expected > layer.epilogue.clip_min) & (expected < 127)) > 0.8
    assert Conv2D.parse(str(layer)) == layer
