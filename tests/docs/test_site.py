"""The manual builds without a warning, and its reference explains every public name."""

import importlib
import re
import subprocess
import sys

import griffe
import pytest

from tests.support.shared import ROOT

#: These have an `__all__` for vtasim's own use, and docs/architecture.md promises nothing of them.
INTERNAL = {"vtasim._native", "vtasim.agent.virtual"}


def public_packages():
    for path in sorted((ROOT / "vtasim").rglob("*.py")):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if name not in INTERNAL and re.search(r"^__all__\b", path.read_text(), re.MULTILINE):
            yield name


@pytest.fixture(scope="module")
def anchors(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", site]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(re.findall(r'<h\d id="([^"]+)"', (site / "api/index.html").read_text()))


@pytest.fixture(scope="module")
def source():
    """The package as the reference sees it: a dataclass's automatic `__doc__` does not count."""
    extensions = griffe.load_extensions("griffe_sphinx")
    return griffe.load("vtasim", search_paths=[ROOT], extensions=extensions)


@pytest.mark.parametrize("package", list(public_packages()))
def test_every_public_name_is_in_the_reference_with_a_docstring(package, anchors, source):
    names = importlib.import_module(package).__all__
    assert [name for name in names if f"{package}.{name}" not in anchors] == []
    members = source[package.removeprefix("vtasim.")]
    assert [name for name in names if not members[name].docstring] == []


def test_the_index_links_to_every_page():
    linked = set(re.findall(r"\]\((\S+\.md)\)", (ROOT / "docs/index.md").read_text()))
    assert linked | {"index.md"} == {page.name for page in (ROOT / "docs").glob("*.md")}
