"""Seeded random networks against onnxruntime. A failure's seed is in its name."""

import pytest

from tests.support.designs import BATCHED, DEFAULT
from tests.support.networks import relative_error, run_onnxruntime
from tests.support.random_networks import random_network
from vtasim.fsim import Fsim
from vtasim.graph import CompiledModel, compile_model

TOLERANCES = {"exact": 0.002, "auto": 0.16, "fast": 0.5}


@pytest.mark.filterwarnings("ignore::vtasim.graph.AccuracyWarning")
@pytest.mark.parametrize("seed", range(45))
def test_a_random_network(seed, tmp_path):
    (model, feed), config = random_network(seed), (DEFAULT, BATCHED)[seed % 2]
    precision = list(TOLERANCES)[seed % 3]
    compiled = compile_model(model, [feed], config, precision=precision)
    compiled.save(tmp_path / "model.vta")
    with CompiledModel.load(tmp_path / "model.vta").open(Fsim(config, quirks="pynq")) as session:
        inference = session.run(feed)
    assert compiled.verify(feed, inference)
    for ours, floats in zip(inference.outputs.values(), run_onnxruntime(model, feed), strict=True):
        assert relative_error(ours, floats) < TOLERANCES[precision]
    assert len(compiled.accuracy([feed]).layers) >= len(compiled.operators)
