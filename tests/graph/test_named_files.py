"""Each file reaches the input that it names, and each output is written under its own name."""

import os

import numpy as np
import onnx
import pytest

from tests.support.networks import run_onnxruntime


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_model(text):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
    onnx.save(model, "m.onnx")
    return model


def joining(cli, inputs, files):
    """Runs a model that lists its inputs, on files that each hold their own place."""
    quoted = [f'"{name}"' for name in inputs.split()]
    declared = ", ".join(f"float[1] {name}" for name in quoted)
    save_model(f"({declared}) => (float[n] out) {{ out = Concat<axis = 0>({', '.join(quoted)}) }}")
    for at, file in enumerate(files.split()):
        stem, suffix = os.path.splitext(file)
        os.makedirs(os.path.dirname(file) or ".", exist_ok=True)
        np.savez(file, **{stem[1:]: [at]}) if suffix == ".npz" else np.save(file, [at])
    return cli("infer", "m.onnx", *files.split(), "--out", "out.npy")


@pytest.mark.parametrize(
    ("inputs", "files", "expected"),
    [
        ("ids mask", "Mask.npy IDS.npy", [1, 0]),
        ("x X", "X.npy x.npy", [1, 0]),
        ("net/b:0 input.1", "input.1.npy net_b_0.npy", [1, 0]),
        ("ids type_ids", "type_ids_1.npy type_ids_2.npy ids_1.npy ids_2.npy", [2, 0, 3, 1]),
        ("ids mask", "_MASK.npz ids.npy", [1, 0]),
        ("ids mask", "_mask.npz other.npy", [1, 0]),
        ("ids mask", "second.npy first.npy", [0, 1]),
        ("image mask", "image_1.npy image_1_mask.npy", [0, 1]),
        ("image mask", "image1.npy image2.npy mask1.npy mask2.npy", [0, 2, 1, 3]),
        ("image mask", "images/0.npy images/1.npy mask/0.npy mask/1.npy", [0, 2, 1, 3]),
        ("image mask", "masks.npy images.npy", [1, 0]),
        ("data mask", "data/a.npy data/b.npy", [0, 1]),
        ("input_ids attention_mask", "attentionMask3.npy inputids.npy", [1, 0]),
        ("input1 input2", "input_2.npy input_1.npy", [1, 0]),
        ("x12 x1", "x1_2.npy x12_2.npy", [1, 0]),
        ("x y", "a_8x8.npy b_8x8.npy", [0, 1]),
        ("serving_default_image:0 mask:0", "mask.npy image.npy", [1, 0]),
    ],
)
def test_files_go_by_name_and_else_by_place(cli, inputs, files, expected):
    assert joining(cli, inputs, files).code == 0
    assert np.load("out.npy").tolist() == expected


@pytest.mark.parametrize(
    ("inputs", "files", "message"),
    [
        ("ids mask", "mask.npy other.npy", "stands in the place of 'ids'"),
        ("ids mask", "mask/0.npy other/0.npy", "stands in the place of 'ids'"),
        ("ids mask", "ids.npy IDS.npy", "no file for input 'mask'"),
        ("ids mask", "ids.npy _masks.npz", "arrays were given for ['masks']"),
        ("mask Mask", "MASK.npy other.npy", "could mean 'mask' or 'Mask'"),
    ],
)
def test_files_that_leave_a_doubt_are_refused(cli, inputs, files, message):
    done = joining(cli, inputs, files)
    assert done.code == 1 and message in done.err


def test_every_output_is_written_by_name_in_its_own_type(cli):
    model = save_model("""(int64[1, 2] x)
        => (int64[1, 2] file, bool[1, 2] allow_pickle, float[1, 2] "../a/b", uint8[1, 2] "A:b") {
        file = Neg(x)  allow_pickle = Less(x, file)
        "../a/b" = Cast<to = 1>(x)  "A:b" = Cast<to = 2>(allow_pickle) }""")
    rows = np.array([[2**53 + 1, -3], [5, 7]])
    np.save("x.npy", rows)
    runs = (run_onnxruntime(model, {"x": row[None]}) for row in rows)
    names = [output.name for output in model.graph.output]
    expected = dict(zip(names, map(np.vstack, zip(*runs, strict=True)), strict=True))
    assert cli("infer", "m.onnx", "x.npy", "--out", "y.NPZ").code == 0
    done = cli("infer", "m.onnx", "x.npy", "--out", "y.npy", "--json")
    written = done.json()["written"]
    assert [*written.values()] == ["y.npy", "y.allow_pickle.npy", "y.a_b.npy", "y.a_b.2.npy"]
    assert all(path in done.err for path in written.values())
    for found in (np.load("y.NPZ"), {name: np.load(path) for name, path in written.items()}):
        assert list(found) == names
        for name in names:
            np.testing.assert_array_equal(found[name], expected[name], strict=True)
    assert "would be lost" in cli("infer", "m.onnx", "y.a_b.npy", "--out", "y.npy").err


def test_every_gradient_is_written_to_a_npy_of_its_own(cli):
    save_model("(float[2] a, float[2] b) => (float[2] y) { y = Mul(a, b) }")
    np.save("a.npy", [1, 2]), np.save("b.npy", [3, 4])
    assert cli("gradient", "m.onnx", "b.npy", "a.npy", "--out", "g.npy").code == 0
    assert (np.load("g.npy").tolist(), np.load("g.b.npy").tolist()) == ([3, 4], [1, 2])
