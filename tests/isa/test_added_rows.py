"""A row added to the table of ALU operations needs no other edit, and no compiler."""

import re
import shutil

import numpy as np
import pytest

from tests.support.copies import PYTHON, Copy
from tests.support.networks import Net
from tests.support.shared import ROOT
from vtasim.tsim.packages import COMMENT, ISA_PACKAGE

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


def test_a_row_may_have_the_name_of_a_verilog_operator(copy):
    copy.add_rows("XOR = 5, AluRow(np.bitwise_xor)")
    copy.run(*PYTHON, "-m", "vtasim", "rtl", "mine", "--config", "default+xor")
    assert not re.search(
        r"\bxor\b", COMMENT.sub("", (copy.tree / "mine" / ISA_PACKAGE).read_text())
    )


def test_a_saved_model_whose_row_is_missing_is_not_called_damaged(copy, cli):
    copy.add_rows(*ROWS)
    net = Net()
    net.save(copy.tree / "net.onnx", net.MatMul(net.input(1, 16), net.normal(16, 16)))
    np.savez(copy.tree / "x.npz", **net.feed)
    flags = ("--config", "default+mulhi", "--save", "net.vta")
    copy.run(*PYTHON, "-m", "vtasim", "infer", "net.onnx", "x.npz", *flags)
    said = cli("profile", copy.tree / "net.vta").err
    assert "no extension 'mulhi'" in said and "damaged" not in said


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
