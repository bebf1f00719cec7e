import math
from pathlib import Path

import pytest

from tests.graph.test_profiling import inference_of
from tests.support.networks import Net
from tests.support.shared import SHARED, needs_shared
from vtasim.errors import FileError
from vtasim.graph import Network, sources
from vtasim.graph.frontend.shapes.topology_file import Layer, read_topology
from vtasim.isa import Config

HEADER = (
    "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, "
)
CONVOLUTIONS = f"{HEADER}Strides,\nfirst, 20, 12, 3, 5, 16, 32, 2,\n"
FIRST = Layer("first", 1, 16, 32, (20, 12), (3, 5), (2, 2))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    Path("t.csv").write_bytes(text.encode())
    return "t.csv"


@pytest.mark.parametrize(
    "text",
    [
        CONVOLUTIONS,
        "\ufeff" + CONVOLUTIONS.replace("\n", "\r\n\r\n"),
        CONVOLUTIONS.replace(",", ";"),
        CONVOLUTIONS.replace(", ", "\t").replace(",", ""),
        CONVOLUTIONS.replace("Height", "Width", 1).replace("\n", "\n,,,,,,,,\n"),
        CONVOLUTIONS.replace("2,\n", "2.0, 1:1,"),
        CONVOLUTIONS.splitlines()[1],
        CONVOLUTIONS.replace("20", "2.00E+01"),
        f",{HEADER}Stride\n,first, 20, 12, 3, 5, 16, 32, 2",
    ],
)
def test_ways_to_save_a_file_read_alike(text):
    assert read_topology(saved(text)) == ([FIRST], [])


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (CONVOLUTIONS.replace("2,\n", "2, 2:4,"), "counts as dense, on line 2"),
        (CONVOLUTIONS.replace("2,\n", "2, 7"), "taken as a note, on line 2"),
        (CONVOLUTIONS.replace("first", "Part one,\nfirst"), "passed over, on line 2"),
        (CONVOLUTIONS + "Total, 20, 12, 3, 5, 16, 32, 2,", "totals is passed over, on line 3"),
        (f"Strides, {HEADER}\n2, first, 20, 12, 3, 5, 16, 32", "header's order"),
    ],
)
def test_what_plays_no_part_is_noted(text, note):
    (layer,), (found,) = read_topology(saved(text))
    assert layer == FIRST and note in found


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "has no layers"),
        (CONVOLUTIONS + "short, 20, 12, 3,", "line 3: 'short' lacks a size"),
        (CONVOLUTIONS.replace("16", "1.5"), "column 6 of 'first' is '1.5'"),
        (CONVOLUTIONS.replace("16", "1.000"), "is '1.000'"),
        (CONVOLUTIONS.replace("16", "0"), "from 1 up"),
        (CONVOLUTIONS.replace("12", "4"), "is 3x5 and its input only 20x4"),
        ("vast, 9e99, 9e99, 999999999999999e99,", "no size can be over"),
        ("L,M,N,K,\nconv, 20, 12, 3, 5, 16, 32, 2,", "too many sizes"),
        ("L,M,N,K,\nheads, 2, 2, 2, 99999999,", "'heads' is beyond the limit of 10,000 layers"),
    ],
)
def test_bad_rows_are_named(text, phrase):
    with pytest.raises(FileError, match=phrase):
        read_topology(saved(text))


def multiply_adds(text):
    layers = Network(saved(text)).profile().layers
    return {layer.name: layer.operations // 2 for layer in layers if layer.runs}


def test_layers_have_the_multiply_adds_that_scale_sim_counts():
    rows = "x_DP, 9, 9, 3, 3, 16, 2, 1,\nfirst, 6, 64, 1, 64, 1, 5, 1,"
    assert multiply_adds(CONVOLUTIONS + rows) == {
        "first": 10 * 5 * 3 * 5 * 16 * 32,  # A window that hangs over the edge counts.
        "x_DP": 7 * 7 * 3 * 3 * 16 * 2,
        "first.2": 6 * 64 * 5,
    }
    assert multiply_adds(f"{HEADER}Strides, Batch Size\nb, 1, 1, 1, 1, 9, 7, 1, 3") == {"b": 189}
    assert multiply_adds("Layer,M,N,K,\nqk,3,5,7,2,") == {"qk": 105, "qk.2": 105}


@pytest.mark.parametrize("design", ["1x16_i8w8a32_15_15_18_17", "plus"])
def test_a_row_takes_the_cycles_of_the_same_layer_in_onnx(design):
    net, config = Net(), Config.load(design)
    model = net.model(net.conv(net.input(1, 3, 33, 33), 3, 32, 5, strides=[2, 2], pads=[0] * 4))
    listed = Network(saved("conv, 33, 33, 5, 5, 3, 32, 2,")).profile(config)
    assert listed.cycles == pytest.approx(inference_of(model, net.feed, config)[1].cycles, rel=0.01)


def test_a_layer_beyond_a_limit_is_named_and_the_rest_are_profiled(cli):
    rows = "vast, 999999, 999999, 1, 1, 64, 64, 1,\ndeep, 1, 1, 1, 1, 2000000, 1, 1,"
    outcome = cli("profile", saved(CONVOLUTIONS + rows), "--json")
    assert [layer["name"] for layer in outcome.json()["layers"] if layer["cycles"]] == ["first"]
    assert "'vast' is left to the host: a tensor of" in outcome.err
    assert "'deep' is left to the host: in_filter is 2000000" in outcome.err.replace(",", "")
    assert cli("profile", saved(rows)).code == 1


def test_a_files_programs_are_bounded_and_layers_that_are_alike_count_once(monkeypatch):
    (program,) = (one.program for one in Network(saved("a,20,30,40,")).profile().profiles.values())
    monkeypatch.setattr(sources, "MAX_TOPOLOGY_INSTRUCTIONS", len(program))
    rows = "a,20,30,40,\nb,20,30,40,\nc,21,30,40,\nd,22,30,40,\ne,20,30,40,"
    found = Network(saved(rows)).profile()
    assert [layer.name for layer in found.layers if layer.cycles] == ["a", "b", "c", "e"]
    assert "'d' is left to the host: the layers before it have over" in found.warnings[0]


@needs_shared
@pytest.mark.parametrize("name", ["DeepSpeech2", "Resnet18", "mobilnet_paper", "vit_s"])
def test_published_files_are_profiled_whole(name):
    path, expected = SHARED / "topologies" / f"{name}.csv", []
    for row in filter(str.strip, path.read_text().splitlines()[1:]):
        sizes = [int(cell) for cell in row.split(",")[1:-1]]
        if len(sizes) > 3:
            *image, stride = sizes
            sizes = [math.ceil((image[at] - image[at + 2] + stride) / stride) for at in (0, 1)]
            sizes += image[2:]
        expected.append(math.prod(sizes))
    layers = [layer for layer in Network(path).profile().layers if layer.runs]
    assert [layer.operations // 2 for layer in layers] == expected
