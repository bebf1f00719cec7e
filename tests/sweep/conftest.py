import pytest

from tests.support.networks import Net, small_resnet


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A cache of its own, so that no test resumes another's sweep."""
    monkeypatch.setenv("VTASIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def net(folder):
    """It is saved as small.onnx."""
    net = Net()
    net.save("small.onnx", small_resnet(net))
    return net
