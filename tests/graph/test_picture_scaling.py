"""Pictures are scaled as the flags or the exporter say, and never by a guess."""

import json
import re

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.networks import Net
from vtasim.data.classes import labels_in
from vtasim.data.pictures import Preprocessing
from vtasim.data.signature import Input
from vtasim.errors import VtaError

RGB = np.array([200, 120, 40])
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGENET = (RGB / 255 - MEAN) / STD
OPENVINO = {
    "model_info mean_values": "123.675 116.28 103.53",
    "model_info scale_values": "58.395 57.12 57.375",
}
INTENSITY = "model_info intensity_mode"
REVERSES = "model_info reverse_input_channels"


def pixel(metadata, **flags):
    picture = Image.new("RGB", (1, 1), tuple(RGB))
    reader = Preprocessing(metadata=metadata, **flags)
    return reader.array(picture, Input("x", (1, 3, 1, 1), "float32")).ravel()


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"mean": json.dumps(MEAN), "std": str(STD)}, IMAGENET),
        ({"Mean": "123.675, 116.28, 103.53", "STD": "[58.395 57.12  57.375]"}, IMAGENET),
        ({"pretrained_cfg": str({"mean": MEAN, "std": STD, "crop_pct": 0.9})}, IMAGENET),
        ({"standardization_mean": str(MEAN), "standardization_std": str(STD)}, IMAGENET),
        ({"image_mean": "0.5", "image_std": "0.5", "rescale_factor": "1/255"}, RGB / 127.5 - 1),
        (
            {"image_mean": "[1]", "image_std": "[1]", "rescale_factor": str(2 / 255)},
            RGB / 127.5 - 1,
        ),
        ({"image_mean": "0", "image_std": "1", "do_rescale": "False"}, RGB),
        ({"preprocessor_config": '{"do_rescale": true, "do_normalize": false}'}, RGB / 255),
        ({"rescale_factor": "0.00392156862745", "do_flip_channel_order": "true"}, RGB[::-1] / 255),
        ({"Image.NominalPixelRange": "Normalized_1_1"}, RGB / 127.5 - 1),
        ({"image.nominalpixelrange": "nominalrange_16_235"}, 16 + RGB * 219 / 255),
        (
            {"Image.NominalPixelRange": "NominalRange_0_255", "Image.BitmapPixelFormat": "Bgr8"},
            RGB[::-1],
        ),
        ({"Image.NominalPixelRange": "Normalized_0_1", "mean": "0.2", "std": "2"}, RGB / 510 - 0.1),
        ({"input_range": "[-1, 1]", "input_space": "BGR"}, RGB[::-1] / 127.5 - 1),
        ({"author": "Ultralytics", "task": "detect"}, RGB / 255),
        (OPENVINO | {REVERSES: "True"}, IMAGENET),
        (OPENVINO | {REVERSES: "False"}, IMAGENET),
        ({"model_info mean_values": "", "model_info scale_values": "255"}, RGB / 255),
        ({"mean_values": "104 117 123", REVERSES: "NO"}, RGB[::-1] - (104, 117, 123)),
        ({"scale_values": "1 1 1", "intensity_mode": "scale_to_unit"}, RGB / 255),
        (OPENVINO | {REVERSES: "True", "intensity_mode": "none", INTENSITY: "NONE"}, IMAGENET),
    ],
)
def test_what_exporters_write(metadata, expected):
    np.testing.assert_allclose(pixel(metadata), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "does not say how"),
        ({"Image.BitmapPixelFormat": "Bgr8"}, "does not say how"),
        ({"rescale_factor": "0.0039", "do_normalize": "true"}, "does not say how"),
        ({"mean": "0.5"}, "no std"),
        ({"image_std": "0.5"}, "no mean"),
        ({"mean": "imagenet", "std": "1"}, "must be numbers"),
        ({"mean": "127.5", "std": "0.0078"}, "not clear whether"),
        ({"mean": "0.5", "image_mean": "0.4", "std": "1"}, "disagrees"),
        (OPENVINO | {"Image.NominalPixelRange": "Normalized_1_1"}, "differently"),
        ({"input_range": "0 1", "pixel_range": "0 255"}, "disagrees"),
        ({"input_range": "0 1", "color_format": "BGR", "channel_order": "RGB"}, "disagrees"),
        ({"do_rescale": "true", "config": '{"do_rescale": false}'}, "disagrees"),
        (OPENVINO | {"intensity_mode": "none", INTENSITY: "scale_to_unit"}, "disagrees"),
        ({"scale_values": "255", REVERSES: "False"}, "--channels bgr"),
        ({"pixel_mean": "103.53 116.28 123.675", "pixel_std": "1"}, "--channels bgr"),
    ],
)
def test_what_leaves_a_doubt_is_refused_until_flags_settle_it(metadata, message):
    with pytest.raises(VtaError, match=message):
        pixel(metadata)
    given = pixel(metadata, mean="127.5", std="127.5", channels="rgb")
    np.testing.assert_allclose(given, RGB / 127.5 - 1, rtol=1e-5)


def test_two_crops_must_agree():
    unit = {"input_range": "0 1", "crop": "0.875"}
    np.testing.assert_allclose(pixel(unit | {"crop_pct": "224/256"}), RGB / 255, rtol=1e-5)
    with pytest.raises(VtaError, match=r"\(crop, crop_pct\) disagrees; correct it"):
        pixel(unit | {"crop_pct": "0.95"})


def test_a_flag_goes_only_with_metadata_on_its_own_scale():
    of_bytes = {"mean": "100", "std": "50"}
    np.testing.assert_allclose(pixel(of_bytes, std="20"), (RGB - 100) / 20, rtol=1e-5)
    np.testing.assert_allclose(pixel(of_bytes, mean="0"), RGB / 50, rtol=1e-5)
    for metadata, flag in (of_bytes, {"std": "1"}), ({"mean": ".5", "std": ".2"}, {"mean": "128"}):
        with pytest.raises(VtaError, match="not clear whether"):
            pixel(metadata, **flag)


@pytest.mark.parametrize(
    "metadata",
    [
        {"labels": '["a", "b"]'},
        {"labels": "a, b"},
        {"classes": "a\r\nb\r\n"},
        {"label2id": '{"b": 1, "a": 0}'},
        {"id2label": '{"2": "b", "1": "a"}'},
        {"names": "{0: 'a', 1: 'b'}"},
        {"config": '{"id2label": {"1": "b", "0": "a"}}'},
        {"model_info labels": "a b"},
    ],
)
def test_labels_as_exporters_write_them(metadata):
    assert labels_in(metadata) == ["a", "b"]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """m.onnx gives its input back, and says nothing of pictures."""
    monkeypatch.chdir(tmp_path)
    net = Net()
    net.save("m.onnx", net.Identity(net.input(1, 3, 1, 1)))
    np.save("x.npy", net.feed["x0"])
    (tmp_path / "pictures").mkdir()
    for name, colour in (("p", tuple(RGB)), ("q", "white")):
        Image.new("RGB", (1, 1), colour).save(f"pictures/{name}.png")


@pytest.mark.parametrize(
    "command",
    [
        "infer m.onnx pictures/p.png",
        "infer m.onnx x.npy --calibrate pictures",
        "gradient m.onnx pictures/p.png",
        "evaluate m.onnx pictures",
    ],
)
def test_every_command_asks_for_the_scaling_and_shows_it(cli, model, command):
    for half in ([], ["--mean", 0.5]):
        done = cli(*command.split(), *half)
        assert done.code == 1 and "--mean 0.5 --std 0.5" in done.err
    arguments = [*command.split(), "--mean", 0.5, "--std", 0.25]
    assert "RGB, scaled as (pixel / 255 - 0.5) / 0.25, from --mean and --std" in cli(*arguments).out
    assert cli(*arguments, "--json").json()["scaling"] == {
        "x0": {"mean": [0.5], "std": [0.25], "channels": "RGB", "source": "--mean and --std"}
    }


def test_the_flags_that_are_offered_work_and_are_saved(cli, model):
    offers = re.findall("--mean [0-9].*", cli("infer", "m.onnx", "pictures/p.png").err)
    for flags, expected in zip(offers, (RGB / 255, IMAGENET, RGB / 127.5 - 1, RGB), strict=True):
        assert cli("infer", "m.onnx", "x.npy", *flags.split(), "--save", "m.vta").code == 0
        assert "as it was saved" in cli("infer", "m.vta", "pictures/p.png", "--out", "y.npy").out
        np.testing.assert_allclose(np.load("y.npy").ravel(), expected, rtol=1e-5)


def test_metadata_that_is_not_about_pictures_does_not_stop_an_array(cli, model):
    speech = onnx.load("m.onnx")
    onnx.helper.set_model_props(speech, {"mean": "per utterance", "crop": "none"})
    onnx.save(speech, "m.onnx")
    assert cli("infer", "m.onnx", "x.npy").code == 0
