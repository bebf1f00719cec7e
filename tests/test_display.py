"""What a notebook shows for each kind of result."""

from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.networks import Net, small_resnet
from vtasim.autotune import Outcome, measure, plot_convergence, tune
from vtasim.compiler import resnet18_layer
from vtasim.display import MOST_ROWS
from vtasim.errors import FileError
from vtasim.fsim import Fsim
from vtasim.graph import Inference, LayerReport, compile_model
from vtasim.isa import Config
from vtasim.timing import plot_timeline, profile

MARKUP = "<img src=x onerror=alert(1)>&"


def shown(value):
    """Each piece of text in its HTML, which must be well formed and hold only our own tags."""
    assert len(repr(value)) <= 100
    root = ElementTree.fromstring(value._repr_html_())
    assert not root.findall(".//img")
    return list(root.itertext())


@pytest.fixture(scope="module")
def measured():
    return measure(resnet18_layer("C4"), Fsim(Config()))


def test_a_measurement_and_its_profile_show_their_cycles(measured):
    cycles = f"{measured.result.cycles:,}"
    assert repr(measured) == f"<Measurement of conv2d: correct, {cycles} cycles>"
    assert cycles in shown(measured)
    assert cycles in measured.result._repr_html_()
    found = profile(measured.program)
    assert shown(found)[0].startswith(cycles)
    assert found.bottleneck in shown(found)


def test_a_program_and_a_kernel_show_their_arrays(measured):
    assert {buffer.name for buffer in measured.program.buffers} <= set(shown(measured.program))
    texts = set(ElementTree.fromstring(measured.operator._repr_html_()).itertext())
    assert {"output", "tile_h"} <= texts


def test_an_inference_shows_its_costliest_layers_and_names_stay_text():
    layers = [LayerReport(f"{MARKUP}{n}", "Conv", "vta", runs=1, cycles=n) for n in range(500)]
    texts = shown(Inference({MARKUP: np.zeros((1, 1000))}, layers))
    names = [text for text in texts if text.startswith(MARKUP)]
    assert names == [MARKUP, *(f"{MARKUP}{499 - n}" for n in range(MOST_ROWS))]
    assert texts[-1] == f"and {500 - MOST_ROWS} more rows"


def test_an_outcome_shows_before_and_after_any_trial_works():
    assert f"Tuning of {MARKUP}" in shown(Outcome(MARKUP, resnet18_layer("C4")))
    (outcome,) = tune({"C4": resnet18_layer("C4")}, Config(), trials=2, tuner="random", workers=1)
    assert outcome.best.schedule in shown(outcome)
    assert plot_convergence([outcome])._repr_png_().startswith(b"\x89PNG")


def test_the_timeline_paints_the_cycles_that_each_unit_works(measured, tmp_path):
    found = profile(measured.program)
    figure = plot_timeline(found, tmp_path / "timeline.svg")
    (stores,) = (patch for patch in figure.axes[0].patches if patch.get_label() == "STORE")
    tops, edges, floors = stores.get_data()
    lane_height, store = 0.8, found.buckets["store"]
    painted = ((tops - floors) * np.diff(edges)).sum() / lane_height
    assert painted == pytest.approx(store["busy"] + store["memory"])
    assert (tmp_path / "timeline.svg").read_text().startswith("<?xml")
    with pytest.raises(FileError, match="end its name in"):
        plot_timeline(found, tmp_path / "timeline.txt")


def test_a_compiled_model_and_its_accuracy_are_brief():
    net = Net()
    proto = net.model(small_resnet(net))
    model = compile_model(proto, [net.feed], precision="fast")
    assert repr(model).endswith("for 1x16_i8w8a32_15_15_18_17: 'x0' (1, 3, 32, 32)>")
    accuracy = model.accuracy([net.feed])
    assert {accuracy.blamed[0].name, f"{accuracy.outputs[0].error:.1%}"} <= set(shown(accuracy))
