"""Every operator but plain convolution: against its NumPy reference, and that against ONNX's."""

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tests.support.designs import DEFAULT
from tests.support.operators import designs, schedules, verify
from vtasim.compiler import (
    Concat,
    Conv2D,
    Conv2DTranspose,
    Dense,
    Elementwise,
    Epilogue,
    Pool2D,
    PooledConv2D,
    Schedule,
    ScheduleError,
    Upsample,
    WorkloadError,
)
from vtasim.compiler.operator import Example
from vtasim.compiler.registry import parse_operator
from vtasim.isa import decode


def sizes(**highest):
    return {name: st.integers(1, high) for name, high in highest.items()}


def pads(*names):
    return {name: st.integers(0, 2) for name in names}


def valid(kind, **settings):
    def build(values):
        try:
            return kind(**values)
        except WorkloadError:
            return None

    return st.fixed_dictionaries(settings).map(build).filter(bool)


image = sizes(batch=3, height=9, width=9)
window = sizes(hkernel=4, wkernel=4, hstride=3, wstride=3)
window |= pads("hpad", "wpad", "hpad_end", "wpad_end")
finish = {
    "shift": st.sampled_from([0, 1, 7, 17]),
    "clip_min": st.sampled_from([-128, 0]),
    "clip_max": st.sampled_from([127, 60]),
}
scale, channels = st.sampled_from([1, 1, -1, 127, -128, 37]), st.integers(1, 50)
leaks = st.sampled_from([0, 0, 26, 64])
epilogues = st.none() | st.builds(Epilogue, st.just(5), per_channel=st.just(1), leak=leaks)

OPERATORS = {
    "dense": valid(
        Dense,
        **sizes(rows=20, in_features=90, out_features=90),
        epilogue=epilogues | st.just(Epilogue(11, rounding=1, residual=1)),
    ),
    "transposed": valid(
        Conv2DTranspose,
        **image | window | sizes(hdilation=2, wdilation=2, groups=2),
        **pads("houtput_pad", "woutput_pad"),
        **{name: st.sampled_from([2, 16, 22]) for name in ("in_filter", "out_filter")},
        epilogue=epilogues,
    ),
    "pooled": valid(
        PooledConv2D,
        **image | window | sizes(in_filter=40, out_filter=40, pool_hkernel=3, pool_wkernel=3),
        **sizes(pool_hstride=3, pool_wstride=3),
        **{name: st.integers(0, 1) for name in ("pool_hpad", "pool_wpad", "pool_hpad_end")},
        epilogue=epilogues,
    ),
    "max": valid(Pool2D, **image | window | finish, channels=channels),
    "average": valid(Pool2D, **image | window, channels=channels, average=st.just(1)),
    "global": valid(Pool2D, **image, channels=channels, average=st.integers(0, 1)),
    "elementwise": valid(
        Elementwise,
        **image | finish,
        channels=channels,
        scales=st.lists(scale, max_size=3),
        leak=leaks,
    ),
    "upsample": valid(Upsample, **image | sizes(hfactor=3, wfactor=3), channels=channels),
    "concat": valid(
        Concat,
        **image | finish,
        channels=st.lists(channels, min_size=1, max_size=4),
        scales=st.tuples(scale) | st.tuples(scale, scale, scale),
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
@settings(max_examples=50)
@given(data=st.data(), schedule=st.none() | schedules, config=designs)
def test_any_shape_schedule_and_design(name, data, schedule, config):
    operator = data.draw(OPERATORS[name])
    assert parse_operator(operator.kind, str(operator)) == operator
    try:
        verify(operator, config, schedule)
    except ScheduleError:
        assume(False)


def by_onnx(op_type, *inputs, **attributes):
    names = [f"x{index}" for index in range(len(inputs))]
    node = onnx.helper.make_node(op_type, names, ["y"], **attributes)
    feeds = {name: array.astype(np.float64) for name, array in zip(names, inputs, strict=True)}
    return ReferenceEvaluator(node).run(None, feeds)[0]


def test_the_transposed_reference_is_onnx_s():
    shape = "height=4,width=3,in_filter=3,out_filter=2,hkernel=3,wkernel=2,hstride=2,wstride=3"
    operator = Conv2DTranspose.parse(f"{shape},hpad=1,hpad_end=0,wdilation=2,houtput_pad=1")
    numbers = np.random.default_rng(0)
    data = numbers.integers(-128, 128, operator.data_shape, np.int8)
    kernel = numbers.integers(-128, 128, operator.kernel_shape, np.int8)
    attributes = {"strides": [2, 3], "pads": [1, 0, 0, 0], "dilations": [1, 2]}
    expected = by_onnx("ConvTranspose", data, kernel, output_padding=[1, 0], **attributes)
    assert np.array_equal(operator.sums(data, kernel), expected)


def test_the_pooling_references_are_onnx_s():
    shape = "height=7,width=8,channels=2,hkernel=3,wkernel=3,hstride=2,wstride=2,hpad=1,wpad=1"
    attributes = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    data = np.random.default_rng(0).integers(-128, 0, (1, 2, 7, 8), np.int8)
    maxima = by_onnx("MaxPool", data, **attributes)
    assert np.array_equal(Pool2D.parse(shape).reference(data), maxima)
    means = by_onnx("AveragePool", data, count_include_pad=1, **attributes)
    assert np.abs(Pool2D.parse(f"{shape},average=1").reference(data) - means).max() < 1


@pytest.mark.parametrize("average", [0, 1])
def test_a_window_larger_than_the_scratchpad(average):
    verify(Pool2D(height=60, width=60, channels=16, average=average), DEFAULT)


@pytest.mark.parametrize("value", [-128, 127])
@pytest.mark.parametrize(("scales", "shift"), [((1,), 0), ((-1,), 0), ((1, 1), 1), ((64, 65), 7)])
def test_a_clip_is_dropped_only_where_it_cannot_matter(value, scales, shift):
    operator = Elementwise(height=2, width=2, channels=16, scales=scales, shift=shift)
    inputs = {name: np.full(shape, value, np.int8) for name, shape in operator.input_shapes.items()}
    verify(operator, DEFAULT, example=Example(inputs, operator.reference(*inputs.values())))


def test_epilogue_constants_are_checked():
    shape = "height=2,width=2,in_filter=4,out_filter=2,hkernel=1,wkernel=1"
    operator, kernel = Conv2D.parse(f"{shape},per_channel=1"), np.zeros((2, 4, 1, 1), np.int8)
    with pytest.raises(WorkloadError, match="give shifts"):
        operator.parameters(DEFAULT, kernel)
    with pytest.raises(WorkloadError, match="from 0 to 15"):
        operator.parameters(DEFAULT, kernel, shifts=[3, 16])


@pytest.mark.parametrize("leak", [1, 26, 51, 128, 255])
def test_a_leak_is_its_slope_to_within_a_step(leak):
    x = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 4, 4)
    operator = Elementwise(height=4, width=4, channels=16, scales=(64,), shift=6, leak=leak)
    assert np.abs(operator.run({"data0": x}) - np.maximum(x, x * (leak / 256))).max() < 0.55


@pytest.mark.parametrize("residual", [0, 1])
@pytest.mark.parametrize("largest_bias", [1, 1 << 12, 1 << 22, 1 << 29])
def test_a_lift_saves_the_resets_and_changes_no_result(largest_bias, residual):
    epilogue = Epilogue(shift=3 * residual, clip_min=-100, per_channel=1, residual=residual)
    plain = Dense(rows=40, in_features=30, out_features=20, epilogue=epilogue)
    numbers, schedule = np.random.default_rng(0), Schedule(tile_b=4)
    data, kernel = (numbers.integers(-128, 128, s, np.int8) for s in ((40, 30), (20, 30)))
    bias, shifts = numbers.integers(-largest_bias, largest_bias, 20), numbers.integers(8, 12, 20)
    fused = {"scales": numbers.integers(1, 9, 20)} if residual else {}
    inputs = {"residual": numbers.integers(-128, 128, (40, 20), np.int8)} if residual else {}
    lifted = plain.lifted(kernel, bias, shifts)
    expected = epilogue.reference(plain.sums(data, kernel), bias, shifts, **fused, **inputs)
    inputs |= {"data": data, **lifted.parameters(DEFAULT, kernel, bias, shifts, **fused)}
    program = verify(lifted, DEFAULT, schedule, Example(inputs, expected))
    assert decode(DEFAULT, program.insn)["reset"].sum() == (20 if largest_bias == 1 << 29 else 1)
    if lifted != plain:
        with pytest.raises(WorkloadError, match="do not suit this lift"):
            lifted.parameters(DEFAULT, kernel, bias - (1 << 28), shifts, **fused)


def test_pooling_the_sums_is_pooling_the_outputs():
    shape = "height=9,width=8,in_filter=5,out_filter=20,hkernel=3,wkernel=3,hpad=1,clip_min=-128"
    fused = PooledConv2D.parse(f"{shape},pool_hkernel=3,pool_hstride=2,pool_hpad=1")
    pool = Pool2D.parse(
        "height=9,width=6,channels=20,hkernel=3,wkernel=3,hstride=2,wstride=2,hpad=1,wpad=1"
    )
    apart = Conv2D.parse(shape).example(DEFAULT)
    verify(fused, DEFAULT, example=Example(apart.inputs, pool.reference(apart.expected)))
