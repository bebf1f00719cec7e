"""`vtasim evaluate`, held against onnxruntime and `vtasim infer`."""

import os
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.networks import Net, run_onnxruntime
from vtasim.data.class_names import classes_named
from vtasim.data.classes import read_labels
from vtasim.errors import DeviceError
from vtasim.fsim import Fsim
from vtasim.graph import AccuracyWarning, CompiledModel, InputError, compile_model, evaluate
from vtasim.graph.evaluation import cosine

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
OTHERS = ("--calibrate", "others")


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def classifier(batch):
    """A dense layer, and 101 samples whose labels are right for the float model but for 11."""
    net = Net()
    net.save("m.onnx", net.dense(net.input(1, 48, declared=[batch, 48]), 48, 20))
    rows = net.normal(101, 48)
    weights, bias = map(onnx.numpy_helper.to_array, net.weights)
    floats = rows @ weights.T + bias
    labels = (floats.argmax(1) + (np.arange(101) < 11)) % 20
    return rows, floats, labels


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_every_figure_is_what_the_outputs_give(cli, batch, workers):
    rows, floats, labels = classifier(batch)
    np.savez("data.npz", x0=rows, labels=labels)
    os.mkdir("quiet")
    np.save("quiet/rows.npy", rows[:8] / 3)  # So narrow that the compiled model often errs.
    flags = ["--calibrate", "quiet", *(["--dim", "n=1"] if batch == "n" else [])]
    runs = np.resize(rows, (104, 48)).reshape(-1, 4 if batch == 4 else 1, 48)
    files = [f"run{at}.npy" for at in range(len(runs))]
    for file, run in zip(files, runs, strict=True):
        np.save(file, run)
    assert cli("infer", "m.onnx", *files, *flags, "--force", "--out", "y.npy").code == 0
    ours = np.load("y.npy")[:101]
    cosines = (ours * floats).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(floats, axis=1)

    result = cli("evaluate", "m.onnx", "data.npz", *flags, "--workers", workers, "--json").json()
    assert result["samples"] == 101 and result["float_accuracy"] == pytest.approx(90 / 101)
    assert result["accuracy"] == pytest.approx(np.mean(ours.argmax(1) == labels))
    assert result["agreement"] == pytest.approx(np.mean(ours.argmax(1) == floats.argmax(1)))
    assert result["cosine"] == pytest.approx(cosines.mean()) and result["agreement"] < 1
    assert result["worst_sample"] == f"data.npz[{cosines.argmin()}]"


@pytest.mark.parametrize(
    "saved",
    [
        lambda rows, labels: {"images": rows, "y": labels.astype(float)},
        lambda rows, labels: {"x0": rows[:, None], "Labels": labels[:, None]},
        lambda rows, labels: {"x0": rows.astype(float), "labels": np.eye(20)[labels]},
        lambda rows, labels: {"x0": rows, "labels": labels.astype(str)},
    ],
)
def test_arrays_as_people_save_them(cli, saved):
    rows, _, labels = classifier(1)
    np.savez("data.npz", **saved(rows, labels))
    np.savez("others.npz", x0=-rows)
    result = cli("evaluate", "m.onnx", "data.npz", "--calibrate", "others.npz", "--json").json()
    assert result["float_accuracy"] == pytest.approx(90 / 101)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda rows, labels: {"x0": rows, "labels": labels + 1}, "holds 20, and the model's"),
        (lambda rows, labels: {"x0": rows, "labels": labels[1:]}, "each of the 101 samples"),
        (lambda rows, labels: {"x0": rows[:, 1:]}, "(101, 47)"),
        (lambda rows, labels: {"x0": rows[:0]}, "a row for each sample"),
        (lambda rows, labels: {"a": rows, "b": rows}, "under each input's name"),
        (lambda rows, labels: {"x0": rows.astype(object)}, "cannot read"),
    ],
)
def test_bad_arrays_are_explained(cli, saved, message):
    rows, _, labels = classifier(1)
    np.savez("data.npz", **saved(rows, labels))
    done = cli("evaluate", "m.onnx", "data.npz")
    assert (done.code, done.out) == (1, "") and message in done.err


def test_several_inputs_and_outputs_without_labels(cli):
    net = Net()
    a, b = net.input(1, 5, 16), net.input(1, 5, 16)
    product = net.MatMul(net.Add(a, b), net.normal(16, 8))
    net.save("m.onnx", product, net.Abs(a))
    np.savez("data.npz", x0=net.normal(7, 5, 16), x1=net.normal(7, 5, 16), ids=np.arange(7))
    done = cli("evaluate", "m.onnx", "data.npz", "--json")
    result = done.json()
    first, second = result["outputs"].values()
    assert (result["samples"], result["accuracy"], result["float_accuracy"]) == (4, None, None)
    assert 0.99 < first == result["cosine"] < 1 and second == pytest.approx(1)
    assert "left out 1, such as the array 'ids'" in done.err


@pytest.fixture
def colours():
    """A model whose classes are red, green and blue, and folders in which one picture is astray."""
    net = Net()
    image = net.input(2, 3, 8, 8)
    mixed = net.Conv(image, np.eye(3, dtype="f").reshape(3, 3, 1, 1))
    model = net.model(net.Flatten(net.GlobalAveragePool(mixed)))
    onnx.helper.set_model_props(model, {"mean": "0.5", "std": "0.25"})
    onnx.save(model, "m.onnx")
    os.mkdir("others")
    for name, colour in COLOURS.items():
        Image.new("RGB", (8, 8), name).save(f"others/{name}.png")
        Path("data", name, "more").mkdir(parents=True)
        for file in ("a.JPEG", "more/b.png"):
            Image.new("RGB", (12, 9), colour).save(f"data/{name}/{file}")
    Image.new("RGB", (8, 8), COLOURS["red"]).save("data/blue/astray.png")
    Path("data/red/notes.txt").write_text("not a picture")
    Path("labels.txt").write_text("Red\ngreen, verdant\nblue\n")


def with_metadata(**entries):
    model = onnx.load("m.onnx")
    for key, value in entries.items():
        model.metadata_props.add(key=key, value=value)
    onnx.save(model, "m.onnx")


def test_class_folders_are_matched_by_name(cli, colours):
    os.rename("data/green", "elsewhere")
    os.symlink("../elsewhere", "data/green")
    os.symlink("..", "data/red/loop")
    done = cli("evaluate", "m.onnx", "data", "--labels", "labels.txt", *OTHERS)
    assert "7 samples" in done.out and done.out.count("85.71%") == 2 and "100.00%" in done.out
    assert "by their names" in done.out and "notes.txt" in done.err
    assert "(pixel / 255 - 0.5) / 0.25, from the model's metadata" in done.out
    in_order = cli("evaluate", "m.onnx", "data", *OTHERS, "--json").json()  # blue, green, red
    assert in_order["accuracy"] == pytest.approx(3 / 7) and "sorted" in in_order["labelled_by"]


def test_a_saved_model_gives_its_accuracy_alone(cli, colours):
    cli("infer", "m.onnx", *OTHERS, "--save", "m.vta")
    result = cli("evaluate", "m.vta", "data", "--labels", "labels.txt", "--json").json()
    assert result["accuracy"] == pytest.approx(6 / 7) and result["cosine"] is None
    assert "nothing to measure" in cli("evaluate", "m.vta", "data", "--no-accuracy").err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: os.rename("data/red/a.JPEG", "data/a.JPEG"), "in no class's folder"),
        (lambda: os.mkdir("data/pink"), "4 names for the model's 3 classes"),
        (lambda: with_metadata(names="{0: 'rot', 1: 'grün', 2: 'blau'}"), "such as 'rot'"),
        (lambda: with_metadata(labels='["none", "red", "green", "blue"]'), "4 labels for its 3"),
    ],
)
def test_classes_are_never_guessed(cli, colours, spoil, message):
    spoil()
    done = cli("evaluate", "m.onnx", "data")
    assert (done.code, done.out) == (1, "") and message in done.err
    result = cli("evaluate", "m.onnx", "data", *OTHERS, "--no-accuracy", "--json").json()
    assert result["samples"] == 7


def test_a_damaged_picture_is_named_and_not_skipped(cli, colours):
    cli("infer", "m.onnx", *OTHERS, "--save", "m.vta")
    os.truncate("data/red/more/b.png", 50)
    done = cli("evaluate", "m.vta", "data", "--workers", 2)
    assert (done.code, done.out) == (1, "") and "data/red/more/b.png" in done.err


@pytest.mark.parametrize(
    ("folders", "names", "classes"),
    [
        (["0", "10", "2"], [], [0, 10, 2]),
        (["n00000002", "sea_lion"], ["n00000001 Sea lion, seal", "n00000002 fox"], [1, 0]),
        (["1", "2"], ["2", "1"], [1, 0]),
        (["n00000001", "n00000002"], ["seal", "fox"], [0, 1]),
        (["cat", "e\u0301lan"], ["0 \xe9lan", "1: cat"], [1, 0]),
        (["n00000001", "n00000002"], ["0 n00000002 fox", "1 n00000001 seal"], [1, 0]),
        (["n00000001", "n00000002"], ["n00000002:fox", "n00000001:seal"], [1, 0]),
        (["1", "2"], ["1 dog", "2 cat", "3 ant"], [0, 1]),
        (sorted(f"c{at}" for at in range(11)), [], None),
        (["bird", "cat"], ["ant", "cat"], None),
        (["cats", "dogs"], ["dog", "cat"], None),
        (["0", "1"], ["1", "2"], None),
        (["cats", "dog"], ["dog", "cat"], None),
        (["crane"], ["crane", "crane"], None),
        (["1", "11"], [], None),
    ],
)
def test_names_become_classes(folders, names, classes):
    if classes is None:
        with pytest.raises(InputError, match="cannot tell the classes"):
            classes_named(folders, len(names) or 11, names, "data")
    else:
        assert [*classes_named(folders, len(names) or 11, names, "data")[0].values()] == classes


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
def test_a_single_score_chooses_between_two_classes(ending):
    net = Net()
    net.save("m.onnx", getattr(net, ending)(net.MatMul(net.input(1, 16), np.ones((16, 1), "f"))))
    rows = net.normal(40, 16)
    np.savez("data.npz", x0=rows, labels=rows.sum(1) > 0)
    model = compile_model("m.onnx", [*-rows[:, None]])
    assert evaluate(model, "m.onnx", "data.npz").float_accuracy == 1


@pytest.mark.parametrize("batch", [1, 4])
def test_what_calibrated_a_model_is_never_scored(cli, batch):
    rows, floats, labels = classifier(batch)
    np.savez("data.npz", x0=rows, labels=labels)
    done = cli("evaluate", "m.onnx", "data.npz")
    assert "69 samples" in done.out and "held out: 32 samples" in done.out
    np.savez("part.npz", x0=rows[70:5:-1].astype(float))
    assert cli("infer", "m.onnx", "--calibrate", "part.npz", "--save", "m.vta").code == 0
    right = np.delete(floats.argmax(1) == labels, range(6, 71))
    result = cli("evaluate", "m.onnx", "data.npz", "--calibrate", "part.npz", "--json").json()
    assert (result["samples"], result["held_out"]) == (36, 65)
    assert result["float_accuracy"] == pytest.approx(right.mean())
    assert evaluate(CompiledModel.load("m.vta"), "m.onnx", "data.npz").samples == 36
    assert evaluate(compile_model("m.onnx", [rows[:batch]]), "m.onnx", "data.npz").held_out == batch
    assert "none is left" in cli("evaluate", "m.onnx", "data.npz", "--calibrate", "data.npz").err
    np.savez("one.npz", x0=rows[:1])
    assert "give others with --calibrate" in cli("evaluate", "m.onnx", "one.npz").err


def test_python_is_told_how_to_scale_pictures(colours):
    original = onnx.load("m.onnx")
    del original.metadata_props[:]
    model = compile_model(original, [np.random.default_rng(0).random((2, 3, 8, 8))])
    with pytest.raises(InputError, match="does not say how pixels are scaled"):
        evaluate(model, original, "data")
    result = evaluate(model, original, "data", mean=0, std=np.ones(3), channels="bgr")
    assert result.accuracy == pytest.approx(6 / 7) and result.scaling["x0"].channels == "BGR"


def test_the_parts_of_a_data_set_are_not_its_classes():
    with pytest.raises(InputError, match="part of a data set"):
        classes_named(["Train", "val"], 2, [], "data")


def test_names_that_differ_only_by_a_number_keep_their_order():
    Path("labels.txt").write_text("grade 2\ngrade 1\n")
    assert read_labels("labels.txt") == ["grade 2", "grade 1"]


@pytest.mark.parametrize(
    "text", ["1,cat\n0,dog\n", "02 cat\n01 dog", "cat, 1\ndog, 0", "cat 2\ndog 1"]
)
def test_numbered_labels_go_by_their_numbers(text):
    Path("labels.txt").write_text(text)
    assert classes_named(["cat", "dog"], 2, read_labels("labels.txt"), "")[0] == {
        "cat": 1,
        "dog": 0,
    }


def test_workers_run_at_once_report_progress_and_stop_at_an_error():
    rows, _, _ = classifier(1)
    np.save("data.npy", rows)
    model, heard = compile_model("m.onnx", [*-rows[:, None]]), []
    together, met = threading.Barrier(3, timeout=60), set()

    class Meeting(Fsim):
        def run(self, program, regions):
            if (thread := threading.current_thread()) not in (threading.main_thread(), *met):
                met.add(thread)
                together.wait()
            return super().run(program, regions)

    options = {"workers": 3, "on_progress": lambda *counts: heard.append(counts)}
    evaluate(model, "m.onnx", "data.npy", device=Meeting, **options)
    assert len(met) == 3 and heard == [(done, 101) for done in range(102)]

    class Failing(Fsim):
        def run(self, program, regions):
            if threading.current_thread() is not threading.main_thread():
                raise DeviceError("the fuse has blown")
            return super().run(program, regions)

    threads = threading.active_count()
    with pytest.raises(DeviceError, match="fuse"):
        evaluate(model, "m.onnx", "data.npy", device=Failing, **options)
    assert threading.active_count() == threads


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 0], [1, 1], 0.5**0.5),
        ([0, 0], [0, 0], 1),
        ([0, 0], [0, 1], 0),
        ([-np.inf, 2], [-np.inf, 3], 1),
        ([np.nan, 2], [1, 2], 0),
    ],
)
def test_cosine(first, second, expected):
    assert cosine(np.array(first), np.array(second)) == pytest.approx(expected)


def test_a_model_that_ends_in_argmax_is_scored_by_its_choice(cli):
    net = Net()
    net.save("m.onnx", net.ArgMax(net.dense(net.input(1, 48), 48, 20), axis=1))
    rows = net.normal(101, 48)
    weights, bias = map(onnx.numpy_helper.to_array, net.weights)
    choices = (rows @ weights.T + bias).argmax(1)
    np.savez("data.npz", x0=rows, labels=(choices + (np.arange(101) < 11)) % 20)
    np.savez("quiet.npz", x0=rows[:8] / 3)
    np.save("rows.npy", rows)
    flags = ["--calibrate", "quiet.npz", "--precision", "fast"]
    assert cli("infer", "m.onnx", "rows.npy", *flags, "--out", "y.npy").code == 0
    result = cli("evaluate", "m.onnx", "data.npz", *flags, "--json").json()
    assert result["float_accuracy"] == pytest.approx(90 / 101)
    assert result["agreement"] == pytest.approx(np.mean(np.load("y.npy").ravel() == choices))
    assert result["agreement"] < 0.95


def test_too_few_names_for_a_model_that_ends_in_argmax_are_refused(cli):
    net = Net()
    net.save("m.onnx", net.ArgMax(net.input(1, 3), axis=1))
    np.savez("data.npz", x0=np.eye(3)[[0, 2]], labels=["ant", "cat"])
    np.savez("others.npz", x0=np.ones((1, 3)))
    assert "chose class 2" in cli("evaluate", "m.onnx", "data.npz", "--calibrate", "others.npz").err


def test_a_detector_may_find_more_or_fewer_than_its_original(cli):
    net = Net()
    scores = net.MatMul(net.input(1, 32), np.eye(32, dtype="f"))
    found = net.Compress(scores, net.Greater(net.Reshape(scores, [-1]), np.float32(1)), axis=1)
    net.save("m.onnx", found)
    rows = np.zeros((4, 32), "f")
    rows[:, 0], rows[1, 1], rows[2, 0] = 127, 64, 1.2  # In steps of 1, the last is lost.
    np.savez("data.npz", x0=rows)
    np.savez("others.npz", x0=np.roll(rows, 5, axis=1))
    flags = ["--precision", "fast", "--calibrate", "others.npz"]
    result = cli("evaluate", "m.onnx", "data.npz", *flags, "--json").json()
    assert result["cosine"] == pytest.approx(3 / 4, abs=1e-3)
    assert (result["worst_sample"], result["worst_cosine"]) == ("data.npz[2]", 0)


def test_a_zero_point_does_not_flatter_the_cosine():
    net = Net()
    sums = net.MatMul(net.input(1, 64), net.normal(64, 16))
    original, rows = (
        net.model(net.QuantizeLinear(sums, np.float32(1), np.uint8(128))),
        net.normal(9, 64),
    )
    np.savez("data.npz", x0=rows)
    model = compile_model(original, [rows[:1] / 9], precision="fast")
    cosines = []
    for row in rows[:, None]:
        (ours,), (floats,) = model.reference(row).values(), run_onnxruntime(original, {"x0": row})
        ours, floats = ours[0] - 128.0, floats[0] - 128.0
        cosines.append(ours @ floats / np.linalg.norm(ours) / np.linalg.norm(floats))
    with pytest.warns(AccuracyWarning, match="clipped"):
        result = evaluate(model, original, "data.npz", workers=1)
    assert result.cosine == pytest.approx(np.mean(cosines)) and result.cosine < 0.95
