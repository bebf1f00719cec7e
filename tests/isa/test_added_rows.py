"""A row added to the table of ALU operations needs no other edit, and no compiler."""

import shutil

import pytest

from tests.support.copies import PYTHON, Copy
from tests.support.shared import ROOT

ROWS = (
    "MULHI = 5, AluRow(lambda a, b: a * b >> 32, 6, 3, multiplies=16, dsps=4)",
    "SQUARES = 6, AluRow(lambda a, b: a + b * b, reduces=True, extension='norms')",
    "ROW_MAX = 7, AluRow(lambda a, b: np.maximum(a, b.max(-1, keepdims=True)), reduces=True, "
    "mixes_lanes=True, extension='norms')",
)


@pytest.fixture(scope="module")
def spare(tmp_path_factory):
    return Copy(tmp_path_factory.mktemp("source"))


@pytest.fixture
def copy(spare):
    shutil.copy(ROOT / "vtasim/isa/table.py", spare.tree / "vtasim/isa")
    return spare


def test_everything_follows_from_the_rows(copy):
    copy.add_rows(*ROWS)
    shutil.copytree(ROOT / "tests/support", copy.tree / "tests/support")
    shutil.copy(ROOT / "tests/isa/with_added_rows.py", copy.tree)
    copy.run(*PYTHON, "-m", "pytest", "-q", "with_added_rows.py")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("XOR = 4, AluRow(np.bitwise_xor)", "an opcode of its own"),
        ("XOR = 8, AluRow(np.bitwise_xor)", "below 8"),
        ("XOR = 5", "with its meaning in NumPy"),
        ("XOR = 5, AluRow(np.bitwise_xor, slots=0)", "slots a whole number from 1"),
        ("XOR = 5, AluRow(np.bitwise_xor, extension=None)", "leave out extension=None"),
        ("SCALE = 5, AluRow(np.multiply)", "'scale' cannot name its extension"),
    ],
)
def test_a_wrong_row_is_explained(copy, row, message):
    copy.add_rows(row)
    said = copy.run(*PYTHON, "-m", "vtasim", "rtl", "unwritten", succeeds=False)
    assert message in " ".join(said.split()) and "Traceback" not in said
