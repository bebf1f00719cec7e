"""The manual builds without a warning, and its reference shows exactly the public names."""

import re
import subprocess
import sys

from tests.support.public_api import ENTRIES
from tests.support.shared import ROOT


def test_the_site_builds_and_its_reference_shows_exactly_the_public_names(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(build, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    shown = re.findall(r'<h\d id="(vtasim\.[^"]+)"', (tmp_path / "api/index.html").read_text())
    members = [f"{name}.{m}" for name, entry in ENTRIES.items() for m in entry.get("members", ())]
    assert sorted(shown) == sorted([*ENTRIES, *members])


def test_the_index_links_to_every_page():
    linked = set(re.findall(r"\]\((\S+\.md)\)", (ROOT / "docs/index.md").read_text()))
    assert linked | {"index.md"} == {page.name for page in (ROOT / "docs").glob("*.md")}
