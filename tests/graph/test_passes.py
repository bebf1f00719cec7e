"""The typed graph: its verifier, its printer, and the two lists of passes."""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.networks import Net
from tests.support.shared import ROOT
from vtasim.graph import InputError, ModelError, Network, compile_model, ir, print_after
from vtasim.graph.ir.verifier import verify
from vtasim.graph.plan import passes as planning
from vtasim.graph.quantise import passes as quantising
from vtasim.graph.watching import PASS_NAMES


def small():
    net = Net()
    x = net.Relu(net.conv(net.input(1, 3, 8, 8), 3, 16))
    return net, net.model(net.Softmax(net.conv(x, 16, 4), axis=1))


def texts_after(name, work):
    texts = []
    with print_after(name, texts.append):
        work()
    return texts


def test_each_pass_has_a_file_of_its_name():
    for each in (*quantising.PASSES, *planning.PASSES):
        assert Path(sys.modules[each.__module__].__file__).stem == each.__name__


def test_every_pass_prints_in_its_order():
    net, model = small()
    texts = texts_after("all", lambda: compile_model(model, [net.feed], precision="fast"))
    after = {text.partition("\n")[0].removeprefix("# after "): text for text in texts}
    assert tuple(after) == PASS_NAMES
    assert "Elementwise(" in after["place"] and "Elementwise(" not in after["fuse"]
    assert "int8[1,16,8,8]@device = Product(" in after["integerise"]
    assert "conv2d with " in after["select"]
    assert [after[name].count("\n  launch ") for name in ("lower", "link")] == [2, 1]


def test_a_profile_lists_the_weights_as_constants():
    net, model = small()
    compiled = texts_after("link", lambda: compile_model(model, [net.feed], precision="fast"))
    profiled = texts_after("link", lambda: Network(model).profile())
    sizes = [re.findall(r"\w+ memory, [\d,]+ bytes", texts[0]) for texts in (compiled, profiled)]
    assert sizes[0] == sizes[1] and len(sizes[0]) > 1


def test_a_pass_that_is_unknown_or_never_runs_is_an_error(tmp_path):
    net, model = small()
    compile_model(model, [net.feed]).save(tmp_path / "m.vta")
    with pytest.raises(InputError, match=r"one of .*fold, "):
        texts_after("folding", list)
    with pytest.raises(InputError, match="never ran"):
        texts_after("fuse", lambda: Network(tmp_path / "m.vta"))
    assert "executable for" in texts_after("Link", lambda: Network(tmp_path / "m.vta"))[0]


@pytest.mark.parametrize("command", [["infer", "m.onnx", "x.npy"], ["profile", "m.onnx"]])
def test_the_flag_prints_and_leaves_json_whole(command, tmp_path):
    net, model = small()
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "x.npy", net.feed["x0"])

    def run(*flags):
        line = [sys.executable, "-m", "vtasim", *command, "--print-after", *flags]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    assert "# after fuse\ninput x0: float32[1,3,8,8]" in run("fuse").stdout
    as_json = run("link", "--json")
    assert json.loads(as_json.stdout)["layers"] and "scratch memory" in as_json.stderr
    mistyped = run("fuze")
    assert mistyped.returncode == 1 and "there is no pass 'fuze'" in mistyped.stderr


def test_a_name_cannot_start_a_line_of_the_listing():
    net = Net()
    model = net.model(net.Relu(net.input(2, 4), name="a\noutput b\x1b"))
    (text,) = texts_after("fold", lambda: Network(model).profile())
    assert len(text.splitlines()) == 4 and "\x1b" not in text


def changed(graph, at, **fields):
    graph.nodes[at] = dataclasses.replace(graph.nodes[at], **fields)


FAULTS = {
    "nothing has made": lambda graph: graph.nodes.reverse(),
    "makes a tensor again": lambda graph: graph.nodes.append(graph.nodes[-1]),
    "no node gives one of the outputs": lambda graph: graph.nodes.pop(),
    "for no reason": lambda graph: changed(graph, 0, reason=""),
    "and not": lambda graph: changed(graph, 1, window=ir.Window((3, 3))),
    "takes 2 channels": lambda graph: changed(graph, 1, kernel=graph.nodes[1].kernel[:, :2]),
    "some on the device": lambda graph: changed(graph, 1, inputs=graph.inputs),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_the_verifier_finds(complaint):
    net, model = small()
    graph = compile_model(model, [net.feed], precision="fast")._graph
    verify(graph)
    FAULTS[complaint](graph)
    with pytest.raises(ValueError, match=complaint):
        verify(graph)


def test_a_faulty_pass_is_named(monkeypatch):
    def backwards(job):
        return job.with_nodes(reversed(job.graph.nodes))

    monkeypatch.setattr(quantising, "PASSES", (*quantising.PASSES, backwards))
    net, model = small()
    with pytest.raises(ModelError, match="the pass backwards left the graph malformed"):
        compile_model(model, [net.feed])


def test_the_page_on_passes_shows_what_each_prints(tmp_path):
    page = ROOT / "docs/passes.md"
    _, *sections = re.split(r"\*\*`(\w+)`\*\*", page.read_text())
    (code,) = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    after = dict(text.split("\n", 1) for text in printed.split("# after ")[1:])
    assert tuple(sections[::2]) == PASS_NAMES
    for name, section in zip(sections[::2], sections[1::2], strict=True):
        for line in "".join(re.findall(r"```text\n(.*?)```", section, re.DOTALL)).splitlines():
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert re.search(f"^{pattern}$", after[name], re.MULTILINE), (name, line)
