"""What goes into a network from users' files, and what is made of its scores."""

import numpy as np
import pytest
from PIL import Image

from tests.support.networks import Net
from vtasim.errors import FileError
from vtasim.graph import InputError
from vtasim.graph.ends import ends_metadata
from vtasim.graph.pictures import Preprocessing, read_picture
from vtasim.graph.signature import Input

GREY = np.uint8([[0, 60, 120], [180, 240, 255]])
LOGITS = np.float32([[4, 3, -4]])


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def picture(dtype):
    return Image.fromarray(GREY.astype(dtype))


@pytest.mark.parametrize(
    ("name", "save", "reason"),
    [
        ("p.tif", lambda path: picture("f4").save(path), "floats"),
        ("p.pfm", lambda path: picture("f4").save(path), "floats"),
        ("p.tif", lambda path: picture("i4").save(path), "signed"),
        ("p.tif", lambda path: picture("u1").save(path, tiffinfo={339: 2}), "signed"),
        ("p.tif", lambda path: Image.new("LAB", (3, 2)).save(path), "Lab"),
        *(
            (
                name,
                lambda path: picture("u1").save(
                    path, save_all=True, append_images=[Image.new("L", (3, 2))]
                ),
                "several",
            )
            for name in ("p.tif", "p.gif", "p.png")
        ),
    ],
)
def test_what_is_not_one_picture_with_a_known_white_is_refused(name, save, reason):
    save(name)
    with pytest.raises(FileError, match=f"{name} .*{reason}.*npy"):
        read_picture(name)


@pytest.mark.parametrize("name", ["p.png", "p.tif", "p.pgm"])
def test_dim_16_bit_grey_keeps_its_depth(name):
    picture("u2").save(name)
    array = Preprocessing((0,), (1,)).array(read_picture(name), Input("x", (1, 3, 2, 3), "float32"))
    np.testing.assert_allclose(array[0], [GREY / 65535] * 3, atol=1e-7)


def test_a_cameras_jpeg_with_a_preview_is_one_picture():
    main, preview = Image.new("RGB", (8, 8), "white"), Image.new("RGB", (2, 2))
    main.save("p.jpg", "MPO", save_all=True, append_images=[preview])
    assert np.asarray(read_picture("p.jpg")).min() > 250


def integers(dtype, grid, **scaling):
    net = Net()
    moved = net.Transpose(net.input(values=np.zeros((1, 2, 3, 3), dtype)), perm=[0, 3, 1, 2])
    if grid:
        output = net.DequantizeLinear(moved, np.float32(grid[0]), np.array(grid[1], dtype))
    else:
        output = net.Cast(moved, to=1)
    metadata = ends_metadata(net.model(output).graph)
    metadata |= {key: str(value) for key, value in scaling.items()}
    wanted = Input("x0", (1, 2, 3, 3), dtype)
    return Preprocessing.from_metadata(metadata).array(picture("u1"), wanted)[0, :, :, 0]


@pytest.mark.parametrize(
    ("dtype", "grid", "scaling", "meant"),
    [
        ("int8", (1 / 255, -128), {}, GREY / 255),
        ("int8", (1 / 127, 0), {}, GREY / 255),
        ("uint8", (1 / 200, 10), {}, GREY / 255),
        ("int8", (1 / 127, 0), {"mean": 0.5, "std": 0.5}, GREY / 127.5 - 1),
        ("uint8", (2 / 255, 128), {}, GREY / 127.5 - 1),
        ("int8", (1, -128), {}, GREY),
        ("int8", (0.01866, -14), {}, (GREY / 255 - 0.485) / 0.229),
    ],
)
def test_a_picture_reaches_integers_through_their_scale_and_zero_point(dtype, grid, scaling, meant):
    (scale, zero_point), given = grid, integers(dtype, grid, **scaling)
    assert given.dtype == dtype
    np.testing.assert_allclose((given.astype(int) - zero_point) * scale, meant, atol=scale * 0.51)


def test_integers_that_cannot_hold_a_picture_are_refused():
    assert np.array_equal(integers("uint8", None), GREY)
    with pytest.raises(InputError, match="no scale and zero point"):
        integers("int8", None)
    for grid in ((0.5, 0), (1 / 1000, 0)):
        with pytest.raises(InputError, match="pictures give from 0 to 1; give the --mean"):
            integers("int8", grid)


def test_a_model_of_integers_at_both_ends_takes_a_picture_and_gives_probabilities(cli):
    net = Net()
    image = net.input(values=np.zeros((1, 3, 4, 4), np.int8))
    floats = net.DequantizeLinear(image, np.float32(1 / 255), np.int8(-128))
    colour = net.Flatten(
        net.GlobalAveragePool(net.Conv(floats, np.eye(3, dtype="f")[..., None, None]))
    )
    net.save("m.onnx", net.QuantizeLinear(colour, np.float32(1 / 200), np.int8(-100)))
    Image.new("RGB", (4, 4), (250, 130, 10)).save("p.png")
    for arguments in (["m.onnx", "p.png", "--save", "m.vta"], ["m.vta", "p.png"]):
        (prediction,) = cli("infer", *arguments, "--json").json()["predictions"]
        shown = [guess["probability"] for guess in prediction["top"]]
        assert shown == pytest.approx(softmax(np.array([250, 130, 10]) / 255), abs=0.005)


def test_a_mean_that_does_nothing_brings_a_warning(cli):
    net = Net()
    net.save("m.onnx", net.Cast(net.input(values=np.zeros((1, 1, 2, 3), np.uint8)), to=1))
    picture("u1").save("p.png")
    assert "do nothing" in cli("infer", "m.onnx", "p.png", "--mean", "0.5").err


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (lambda net, x: net.Sigmoid(x), sigmoid(LOGITS)),
        (lambda net, x: net.Flatten(net.Sigmoid(x)), sigmoid(LOGITS)),
        (lambda net, x: net.Mul(net.Sigmoid(x), net.Softmax(x)), sigmoid(LOGITS) * softmax(LOGITS)),
        (lambda net, x: net.Mul(net.Sigmoid(x), x), softmax(LOGITS * sigmoid(LOGITS))),
        (lambda net, x: net.LogSoftmax(x), softmax(LOGITS)),
        (lambda net, x: net.Abs(net.Tanh(x)), softmax(np.abs(np.tanh(LOGITS)))),
    ],
)
def test_only_logits_go_through_softmax_even_once_saved(cli, ending, expected):
    net = Net()
    net.save("m.onnx", ending(net, net.input(values=LOGITS)))
    np.save("x.npy", LOGITS)
    for arguments in (["m.onnx", "x.npy", "--save", "m.vta"], ["m.vta", "x.npy"]):
        (prediction,) = cli("infer", *arguments, "--json").json()["predictions"]
        shown = {guess["index"]: guess["probability"] for guess in prediction["top"]}
        assert shown == pytest.approx(dict(enumerate(expected[0])), abs=1e-4)


@pytest.mark.parametrize(
    ("shaped", "expected"),
    [
        (lambda net, x: net.Abs(x), lambda x: x),
        (lambda net, x: net.Reshape(x, [-1, 4]), lambda x: x.reshape(-1, 4)),
        (lambda net, x: net.Reshape(x, [-1]), lambda x: x.ravel()),
        (lambda net, x: net.Transpose(x, perm=[2, 0, 1, 3]), lambda x: x.transpose(2, 0, 1, 3)),
    ],
)
@pytest.mark.parametrize("count", [1, 6])
def test_out_holds_no_filler_wherever_the_batch_went(cli, shaped, expected, count):
    net = Net()
    net.save("m.onnx", shaped(net, net.input(4, 1, 4, 4)))
    pixels = net.random.integers(0, 256, (count, 1, 4, 4), np.uint8)
    for at, sample in enumerate(pixels):
        Image.fromarray(sample[0]).save(f"{at}.png")
    assert cli("infer", "m.onnx", *(f"{at}.png" for at in range(count)), "--out", "y.npy").code == 0
    np.testing.assert_allclose(np.load("y.npy"), expected(pixels / 255), atol=1e-6)


def test_an_output_that_mixes_in_the_filler_is_refused(cli):
    net = Net()
    net.save("m.onnx", net.ReduceSum(net.input(4, 1, 2, 3), [0]))
    picture("u1").save("p.png")
    assert "give a multiple of 4" in cli("infer", "m.onnx", "p.png", "--out", "y.npy").err


@pytest.mark.parametrize("save", [np.save, np.savez, lambda name, x: np.savez(name, x0=x)])
def test_either_kind_of_array_may_lack_the_batch_and_errors_give_the_files_shape(
    cli, save, tmp_path
):
    net = Net()
    net.save("m.onnx", net.Abs(net.input(1, 3, 8, 8)))
    for shape, code in (((3, 8, 8), 0), ((3, 9, 9), 1), ((5, 3, 9, 9), 1)):
        save("x", np.ones(shape, "f"))
        done = cli("infer", "m.onnx", *tmp_path.glob("x.np?"))
        assert done.code == code and (not code or f"an array of {shape}" in done.err)
