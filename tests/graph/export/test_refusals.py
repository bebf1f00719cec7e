"""What an export refuses: runs that are lost, damaged data, and nodes that have no form in C."""

import copy
import re
import shutil

import numpy as np
import pytest

from tests.support.designs import ROWS
from tests.support.exported import Exported, samples
from tests.support.leaky_kernel import lower_leaky
from tests.support.networks import Net, hidden_saturation, small_resnet
from tests.support.random_networks import F, random_network, random_sequence_network, strayed
from tests.support.shared import ROOT
from tests.support.small_encoders import of_sentences
from tests.support.toolchains import SANITISED, make
from vtasim.compiler import WorkloadError
from vtasim.errors import ModelError
from vtasim.fsim import Fsim
from vtasim.graph import AccuracyError, CompiledModel, compile_model, register_operator
from vtasim.graph.plan import row_operators
from vtasim.graph.reference import kernels

pytestmark = pytest.mark.filterwarnings("ignore::vtasim.graph.AccuracyWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("export")


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    net, folder = Net(), tmp_path_factory.mktemp("resnet")
    model = compile_model(net.model(small_resnet(net)), samples(net))
    return Exported(model, folder, toolchain=SANITISED), net.feed["x0"]


def refusal_on_the_pc(path, x):
    """From a model that has learnt nothing since it was saved, as a new process has."""
    model = CompiledModel.load(path)
    with Fsim(model.config) as device, model.open(device) as session:
        try:
            session.run(x)
        except AccuracyError as error:
            return str(error)
    return ""


def gist(message):
    """With no separators in its counts, and without the flag that forces a run."""
    return re.sub(r"(?<=\d),(?=\d)", "", message.removeprefix("error: ").partition(". To run")[0])


def test_stray_inputs_are_refused_as_on_the_pc(folder, tmp_path):
    verdicts = []
    for seed, network, batch in [
        (4, random_network, 0),
        (14, random_sequence_network, 0),
        (0, None, 3),
    ]:
        net = Net()
        onnx, feed = network(seed) if network else (net.model(small_resnet(net, batch)), net.feed)
        random, (first,) = np.random.default_rng(seed), feed.values()
        calibration = list(random.standard_normal((16, *first.shape), F))
        compile_model(onnx, calibration, tolerance=0.1).save(tmp_path / "model.vta")
        exported = Exported(CompiledModel.load(tmp_path / "model.vta"), folder)
        for _ in range(20):
            x = strayed(random, random.standard_normal(first.shape, F))
            if random.random() < 0.3:
                x[0] /= 50  # One quiet sample of a batch.
            wanted, got = refusal_on_the_pc(tmp_path / "model.vta", x), exported.run(x)
            assert gist(got.err if got.code else "") == gist(wanted)
            verdicts.append(bool(wanted))
    assert 10 <= sum(verdicts) <= 50


def test_an_encoder_in_rows_is_refused_as_on_the_pc(folder, tmp_path):
    onnx, feeds = of_sentences()
    feed = feeds[0]
    compile_model(onnx, feeds, ROWS).save(tmp_path / "model.vta")
    exported, verdicts = Exported(CompiledModel.load(tmp_path / "model.vta"), folder), []
    x, mask = feed.values()
    for strayed_x in (x, 2 * x, 30 * x, x + 40, x / 3000, x * (1 + 9 * (np.arange(40) == 3))):
        given = {**feed, "x0": strayed_x.astype(F)}
        wanted, got = refusal_on_the_pc(tmp_path / "model.vta", given), exported.run(given)
        assert gist(got.err if got.code else "") == gist(wanted)
        verdicts.append(wanted)
    assert not verdicts[0] and "saturates" in verdicts[2]
    warning = "beyond the range that calibration saw"
    assert warning in exported.run({**feed, "x0": 30 * x}, "--check", "never").err
    assert warning not in exported.run(feed, "--check", "never").err
    assert "NaN or infinity" in exported.run({**feed, "x1": -mask}).err


def test_a_row_node_that_vta_could_not_hold_is_refused_by_name(tmp_path, monkeypatch):
    def too_long(*_):
        raise WorkloadError("its rows are too long")

    monkeypatch.setattr(row_operators, "_softmax", too_long)
    model = compile_model(*of_sentences(), ROWS, precision="fast")
    with pytest.raises(
        ModelError, match=r"Softmax.* cannot be exported: its rows are too long; pin"
    ):
        model.export(tmp_path / "out")


def test_the_simulator_reports_saturation_that_the_host_cannot_see(folder):
    net = Net()
    onnx, draw_smooth = hidden_saturation(net)
    exported = Exported(compile_model(onnx, samples(net, 32)), folder)
    smooth = draw_smooth()
    assert re.search(r"'hidden.* saturates", exported.run(smooth).err)


def test_a_lost_run_writes_nothing_unless_it_is_forced(resnet):
    exported, x = resnet
    (exported.folder / "1.raw").write_text("from before")
    refused = exported.run(30 * x)
    assert refused.code == 1 and "--check never" in refused.err
    assert (exported.folder / "1.raw").read_text() == "from before"
    forced = exported.run(30 * x, "--check", "never")
    assert forced.code == 0 and "beyond the range that calibration saw" in forced.err


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_vta_cannot_hold_are_refused_by_node(resnet, bad):
    exported, x = resnet
    outcome = exported.run(np.where(x == x.max(), F(bad), x))
    assert outcome.code == 1 and "node 'x0'" in outcome.err and "NaN or infinity" in outcome.err


def test_damaged_data_is_refused(resnet, tmp_path):
    exported, x = resnet
    data, path = (exported.folder / "model.bin").read_bytes(), tmp_path / "other.bin"
    net = Net(seed=1)
    compile_model(net.model(small_resnet(net)), samples(net)).export(tmp_path)
    cases = {b"": "cut short", data[:-1]: "cut short", data + b"\0": "too long"}
    cases |= {(tmp_path / "model.bin").read_bytes(): "another model", b"x" * 99: "is not"}
    for at in np.linspace(32, len(data) - 1, 9, dtype=int):
        cases[data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]] = "checksum"
    for damaged, cause in cases.items():
        path.write_bytes(damaged)
        outcome = exported.run(x, "--data", path)
        assert outcome.code == 1 and cause in outcome.err and str(path) in outcome.err
    assert "No such file" in exported.run(x, "--data", tmp_path / "none").err
    assert "Is a directory" in exported.run(x, "--data", tmp_path).err


def test_the_example_explains_its_mistakes(resnet, tmp_path):
    exported, x = resnet
    good, npy, out = tmp_path / "x.bin", tmp_path / "x.npy", tmp_path / "y.bin"
    x.tofile(good), np.save(npy, x)
    assert "x0: float32[1, 3, 32, 32], 12288 bytes" in exported.command("--help").out
    for arguments, code, cause in [
        ([good], 2, "give 2 files, not 1"),
        ([good, out, out], 2, "give 2 files, not 3"),
        (["--check", "no", good, out], 2, "doubtful, never or always"),
        (["--repeat", "0", good, out], 2, "from 1 to"),
        ([good, out, "--repeat"], 2, "lacks its value"),
        ([npy, out], 1, "too long; it must be 12288 bytes of raw float32"),
        ([out, good], 1, "No such file"),
        ([good, good], 1, "would be lost"),
        ([good, exported.folder / "model.bin"], 1, "would be lost"),
        ([good, tmp_path / "none/y.bin"], 1, "cannot write"),
    ]:
        outcome = exported.command(*arguments)
        assert (outcome.code, cause in outcome.err) == (code, True), outcome
    assert good.read_bytes() == x.tobytes() and not out.exists()
    report = exported.command("--repeat", "2", good, out).out
    assert re.search(r"\d\.\d{3}  launch +conv0 to gemm", report) and "A run took" in report
    (x / 2).tofile(good)  # The first run is doubtful, and vouches for the others.
    report = exported.command("--repeat", "3", good, out).out
    (row,), (total,) = re.findall(r"(\S+)  floats", report), re.findall(r"(\S+) ms more", report)
    assert row == total and "done for 1 of 3" in report


def test_a_program_of_ones_own(resnet, tmp_path):
    """It counts what the runtime allocates, learns from a run, and gets codes for its mistakes."""
    exported, x = resnet
    folder = shutil.copytree(exported.folder, tmp_path / "copy")
    shutil.copy(ROOT / "tests/graph/export/caller.c", folder / "run.c")
    make(folder, "LDFLAGS=-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc", toolchain=SANITISED)
    x.tofile(folder / "x.bin")
    exported = copy.copy(exported)
    exported.folder = folder
    outcome = exported.command(folder / "model.bin", folder / "x.bin")
    assert (outcome.code, outcome.out) == (0, "all as promised\n"), outcome.err


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda net, x: net.NonZero(x, name="last"), "shape depends on the inputs' values"),
        (lambda net, x: net.RandomNormalLike(x, name="last"), "random numbers"),
    ],
)
def test_a_node_with_no_form_in_c_is_refused_before_anything_is_written(ending, cause, tmp_path):
    net = Net()
    x = net.dense(net.input(1, 8), 8, 8)
    model = compile_model(net.model(x, ending(net, x)), samples(net))
    with pytest.raises(ModelError, match=f"node 'last' .* cannot be exported: .*{cause}"):
        model.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("between_layers", [False, True])
def test_a_kernel_stands_in_for_its_floats_only_within_its_range(
    between_layers, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(kernels, "REGISTERED", {})
    register_operator("Mine", lower_leaky, domain="acme", floats=lambda x, alpha: np.fmax(x, x / 8))
    net = Net()
    x = net.input(1, 64)
    x = net.Mine(net.dense(x, 64, 64) if between_layers else x, domain="acme", alpha=1 / 8)
    onnx = net.model(net.dense(x, 64, 32) if between_layers else x)
    compile_model(onnx, samples(net, 16), tolerance=0.1).save(tmp_path / "model.vta")
    monkeypatch.setattr(kernels, "REGISTERED", {})
    exported, x = Exported(CompiledModel.load(tmp_path / "model.vta"), folder), net.feed["x0"]
    got = exported.outputs(x / 2, "--check", "always")
    np.testing.assert_equal(got, exported.model.reference(x / 2))
    for factor in (20,) if between_layers else (20, 1 / 200):
        assert refusal_on_the_pc(tmp_path / "model.vta", factor * x)
        assert "(Mine) beyond the range" in exported.run(factor * x).err


def test_a_python_function_on_the_host_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "REGISTERED", {})
    register_operator("Mine", lambda node: None, domain="acme", floats=np.abs)
    net = Net()
    model = compile_model(net.model(net.Mine(net.input(1, 8), domain="acme")), [net.feed])
    with pytest.raises(ModelError, match=r"'mine0' .* runs in Python"):
        model.export(tmp_path)


def test_names_stay_text(folder):
    name = 'a"b\\\n*/ ??/ %n%s \x1b[2J é\n#error no'
    net = Net()
    net.Relu(net.dense(net.input(1, 8), 8, 8), name=name)
    onnx = net.model(net.Softmax(f"{name}_0", name=name + "!"))
    onnx.graph.input[0].name = onnx.graph.node[0].input[0] = "int \x1b%n"
    feeds = [{"int \x1b%n": net.normal(1, 8)} for _ in range(12)]
    exported = Exported(compile_model(onnx, feeds), folder)
    printed = exported.run(feeds[0]).out + exported.command("--help").out
    assert "%n%s" in printed and "é" in printed and "\x1b" not in printed
    assert "%n" in exported.run(np.full((1, 8), np.nan)).err


def test_a_huge_name_does_not_hide_the_cause(folder):
    net = Net()
    onnx = net.model(
        net.Gather(net.normal(4, 2), net.input(values=np.array([0])), name="n " * 3000)
    )
    exported = Exported(compile_model(onnx, [net.feed]), folder)
    assert re.search(r"(n ){70}.*\(Gather\): an index is outside", exported.run([4]).err)
