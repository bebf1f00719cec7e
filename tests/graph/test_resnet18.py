"""The example's trained ResNet-18. `benchmarks/networks.py` adds the RTL and 400 crops."""

import huggingface_hub
import numpy as np
import pytest

from examples import resnet18


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    try:
        for repository in (resnet18.MODEL, resnet18.LABELS):
            huggingface_hub.hf_hub_download(repository, "config.json")
    except OSError as error:
        pytest.skip(f"the model hub cannot be reached: {error}")
    folder = tmp_path_factory.mktemp("resnet18")
    resnet18.write(folder)
    return folder


def test_it_sees_a_cat_with_every_layer_on_vta_within_its_cycles(folder, cli):
    report = cli("infer", folder / "resnet18.onnx", folder / "cat.jpg", "--verify", "--json").json()
    assert report["correct"]
    assert report["predictions"][0]["top"][0]["label"] == "Egyptian cat"
    first, *layers, last = report["layers"]
    assert (first["operator"], last["operator"]) == ("quantise+fold", "dequantise")
    assert first["host_bytes"] == 112 * 113 * 48
    assert [layer["placement"] for layer in layers] == ["vta"] * 22
    convolutions = [layer["cycles"] for layer in layers if "Conv" in layer["operator"]]
    assert len(convolutions) == 20 and np.sum(convolutions[1:]) <= 7_700_000
    assert report["cycles"] <= 8_900_000
