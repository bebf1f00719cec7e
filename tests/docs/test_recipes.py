"""Each recipe in docs/extending.md is followed step by step, in a copy of the source."""

import re
import shlex

import pytest

from tests.support.copies import PYTHON, Copy
from tests.support.shared import ROOT

_, *SECTIONS = re.split(r"^## ", (ROOT / "docs/extending.md").read_text(), flags=re.MULTILINE)
COMMANDS = f"""
python() {{ {shlex.join(PYTHON)} "$@"; }}
vtasim() {{ python -m vtasim "$@"; }}
"""


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.splitlines()[0])
def test_recipe(section, tmp_path):
    copy = Copy(tmp_path)
    steps = {
        "diff": copy.apply,
        "py": lambda code: copy.run(*PYTHON, "-c", code),
        "bash": lambda code: copy.run("bash", "-euo", "pipefail", "-c", COMMANDS + code),
    }
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```$", section, re.DOTALL | re.MULTILINE):
        steps[language](code)
