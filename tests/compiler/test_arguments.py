"""What a caller gives an operator yields the right value, or is refused."""

import numpy as np
import pytest

from tests.support.designs import DEFAULT
from vtasim.compiler import (
    Conv2D,
    Conv2DTranspose,
    Dense,
    Epilogue,
    PooledConv2D,
    RequantisedSum,
    WorkloadError,
    conv2d,
)
from vtasim.compiler.lang import kernel
from vtasim.errors import ProgramError, VtaError
from vtasim.fsim import Fsim
from vtasim.isa import Config, Image, execute

PLUS = Config.load("plus")
PIXELS = np.arange(-6, 6, dtype=np.int8).reshape(1, 1, 3, 4)
ONE = np.ones((1, 1, 1, 1), np.int8)
SHAPE = {"height": 4, "width": 4, "in_filter": 16, "out_filter": 16, "hkernel": 3, "wkernel": 3}
INT32_MAX = 2**31 - 1


def test_conv2d_clips_only_to_int8():
    assert np.array_equal(conv2d(PIXELS, 30 * ONE), (30 * PIXELS.astype(int)).clip(-128, 127))


@pytest.mark.parametrize(
    "padding",
    [((0, 1), (2, 3)), [[1, 2]], ((1,), (2,)), np.array([[0, 0], [0, 0], [3, 0], [1, 2]])],
)
def test_nested_padding_is_numpys(padding):
    plain = PIXELS if len(padding) == 4 else PIXELS[0, 0]
    assert np.array_equal(
        conv2d(PIXELS, ONE, padding=padding)[0, 0], np.pad(plain, padding).squeeze()
    )


@pytest.mark.parametrize(
    "given",
    [
        {"padding": ((1, 1), (0, 0), (0, 0), (0, 0))},
        {"padding": ((1, 2), 3)},
        {"padding": ((1, 2, 0), (1, 2, 0))},
        {"padding": "SAME"},
        {"padding": 1.5},
        {"stride": ((1,), (2,))},
    ],
    ids=str,
)
def test_other_sizes_are_refused(given):
    with pytest.raises(WorkloadError, match=next(iter(given))):
        conv2d(PIXELS, ONE, **given)


@pytest.mark.parametrize(
    ("epilogue", "constants"),
    [
        (Epilogue(shift=25, rounding=1, clip_min=-128), {}),
        (Epilogue(shift=25, per_channel=1, clip_min=-128), {"shifts": [0]}),
        (Epilogue(shift=25, per_channel=1, residual=1), {"shifts": [0], "scales": [127]}),
        (Epilogue(shift=25, per_channel=1, leak=255, clip_min=-128), {"shifts": [0]}),
        (Epilogue(requantise=1, clip_min=-128), {"multipliers": [2.0**-25]}),
    ],
    ids=["rounding", "per_channel", "residual", "leak", "requantise"],
)
def test_a_bias_near_the_limit_is_right_or_refused(epilogue, constants):
    layer, device = Dense(rows=2, in_features=16, out_features=1, epilogue=epilogue), Fsim(PLUS)
    data, weights = np.array([[127] * 16, [-128] * 16]), np.full((1, 16), 127)
    inputs = {"residual": data[:, :1]} if epilogue.residual else {}
    program, sums, refusals = layer.compile(PLUS), data @ weights.T, []
    margins = [1000, 265_000, 2**24 + 1000, 2**25, 2**30, 2**30 + 2**25]
    for bias in (sign * (INT32_MAX - margin) for margin in margins for sign in (1, -1)):
        try:
            arrays = layer.parameters(PLUS, weights, [bias], **constants)
        except WorkloadError:
            refusals.append(abs(bias))
            continue
        found = execute(device, program, {"data": data, **inputs, **arrays})[0]["output"]
        assert np.array_equal(found, epilogue.reference(sums, [bias], **constants, **inputs))
    assert min(refusals) > INT32_MAX - margins[-1]


def test_sums_that_could_wrap_are_refused():
    layer = Dense(in_features=1 << 17, out_features=1)
    layer.parameters(DEFAULT, np.full(layer.kernel_shape, 127))
    with pytest.raises(WorkloadError, match="overflow"):
        layer.parameters(DEFAULT, np.full(layer.kernel_shape, -128))
    with pytest.raises(WorkloadError, match="overflow"):
        RequantisedSum(channels=1, height=1, width=1, scales=(1 << 22,) * 5).parameters(1e-8)


def test_a_pooled_convolution_refuses_a_table_that_falls():
    layer = PooledConv2D(**SHAPE, epilogue=Epilogue(lookup=1))
    with pytest.raises(WorkloadError, match="falls"):
        layer.parameters(PLUS, np.ones(layer.kernel_shape, int), table=np.arange(127, -129, -1))


def test_only_this_layers_parameters_fill_its_bias(tmp_path):
    layer, other = Conv2D(**SHAPE), Conv2D(**SHAPE, epilogue=Epilogue(shift=3))
    case, device = layer.example(DEFAULT), Fsim()
    Image(layer.compile(DEFAULT)).save(tmp_path / "program.npz")
    np.savez(tmp_path / "inputs.npz", **case.inputs)
    program, inputs = (
        Image.load(tmp_path / "program.npz").program,
        {**np.load(tmp_path / "inputs.npz")},
    )
    assert np.array_equal(execute(device, program, inputs)[0]["output"], case.expected)
    in_range = np.full((1, 16), program.buffer("bias").terms.within[0])
    for bias in (np.full(16, 64), in_range, other.example(DEFAULT).inputs["bias"]):
        with pytest.raises(ProgramError, match="parameters"):
            execute(device, program, inputs | {"bias": bias})
        with pytest.raises(WorkloadError, match="parameters"):
            layer.run(inputs | {"bias": bias})
    del inputs["bias"]
    with pytest.raises(ProgramError, match="bias has no data"):
        execute(device, layer.compile(DEFAULT), inputs)


def test_a_plain_kernel_of_the_rearranged_shape_is_refused():
    layer = Conv2DTranspose(**SHAPE)
    with pytest.raises(VtaError, match="parameters"):
        layer.compile(DEFAULT).with_data({"kernel": np.ones(layer.kernel_shape, np.int8)})


def test_a_program_holds_an_input_to_its_range():
    @kernel
    def bounded(k):
        k.output((1, 16))[0, 0] = k.acc(k.input("x", (1, 16), "int32", within=(0, 9))[0, 0])

    with pytest.raises(ProgramError, match="from 0 to 9"):
        execute(Fsim(), bounded().compile(DEFAULT), {"x": np.full((1, 16), -1)})
