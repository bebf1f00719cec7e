"""A mistake in a kernel is explained, at the line that made it."""

import textwrap

import pytest

from tests.support.designs import DEFAULT
from vtasim.compiler import KernelError
from vtasim.compiler.lang import load_kernels

HEAD = """\
from vtasim.compiler import Conv2DTranspose, Dense
from vtasim.compiler.lang import kernel, maximum

@kernel
def {name}(k):
    a, b, out = k.input("a", (4, 64)), k.weights("b", (32, 64)), k.output((4, 32))
    rows, columns, depth = k.split(4, "tile_i"), k.split(2, "tile_j"), k.split(4, "tile_r")
"""
LOOP = "for i, j in k.loop(rows, columns):\n    total = k.acc.zeros(i, j)\n"
REDUCTION = LOOP + "    for r in k.loop(depth):\n        x, w = k.inp(a[i, r]), k.wgt(b[j, r])\n"
STORE = "\n    out[i, j] = total"
#: Each body, with the wrong line marked, and part of its message.
MISTAKES = [
    (REDUCTION + "        total += x @ w  # here", r"k.wgt\(...\).T"),
    (
        REDUCTION + "        total = total + x @ w.T\n    out[i, j] = total  # here",
        "change it in place",
    ),
    (REDUCTION + "        out[i, j] = x @ w.T  # here", "first be added to a tile"),
    (REDUCTION + "        total += x @ w.T\n        total >>= 1  # here" + STORE, "would change"),
    (REDUCTION + "        total += 1  # here" + STORE, "once for each tile of r"),
    (REDUCTION + "        total += x @ w.T\n        out[i, j] = total  # here", "still changing"),
    (REDUCTION + "        total += x  # here", "accumulator tiles and whole numbers"),
    (REDUCTION + "        total += x * 300  # here", "from -128 to 127"),
    (REDUCTION + "        pass\n    total += k.inp(a[i, r]) * 1  # here", "outside its loop"),
    (LOOP + "    for r in k.loop(depth):  # here\n        break" + STORE, "left early"),
    (LOOP + "    if i == 0:  # here\n        pass", "traced once"),
    (LOOP + "    if total:  # here\n        pass", "no value while"),
    (LOOP + "    out[i, 0] = total  # here", "has the span j"),
    (LOOP + "    out[i, j] = total\n    out[i + 1, j] = total  # here", "an earlier line"),
    (LOOP + "    out[i + j, j + i] = total  # here", "more than once"),
    (LOOP + "    out[i, 0] = k.acc.zeros(i)  # here", "more than once"),
    (LOOP + "    out[i + 9, j] = total  # here", "outside output"),
    (LOOP + "    k.inp(a[i, -1])  # here", "use 0 to 3"),
    (LOOP + "    total.clip(0, 5)  # here" + STORE, "nothing uses"),
    (LOOP + "    if total == 0:  # here\n        pass", "no value while"),
    (LOOP + "    out[i] = total  # here", "has 2 axes"),
    (LOOP + "    k.inp(a[i, :])  # here", r"k.span\(extent\)"),
    (LOOP + "    k.inp(a[rows, j])  # here", "a split is not an index"),
    (LOOP + "    k.inp(a[3 - i, j])  # here", "cannot run backwards"),
    (LOOP + "    k.inp(a[i * j, j])  # here", "whole number"),
    (LOOP + "    k.inp(b[i, j])  # here", "load them with k.wgt"),
    (LOOP + "    k.inp(out[i, j])  # here", "cannot read its output"),
    (LOOP + "    a[i, j] = total  # here", "is an input"),
    (LOOP + "    out[i, j] = total @ total  # here", "must first be stored"),
    (REDUCTION + "        total += x @ x.T  # here", "second tensor from k.weights"),
    (REDUCTION + "        total += x * x  # here", r"both tiles in with k.acc"),
    (REDUCTION + "        total *= k.acc(a[i, j])  # here" + STORE, "once for each tile of r"),
    (REDUCTION + "        total >>= k.acc(a[i, r])  # here", "SHR cannot reduce"),
    (LOOP + "    total *= 3  # here", "write tile . factor"),
    (LOOP + "    out[i, j] = total.apply('xor', 1)  # here", "no operation 'xor'; use one of MIN"),
    (LOOP + "    out[i, j] = total >> 40  # here", "from 0 to 31"),
    (LOOP + "    k.inp(a[i, j], keep='tile_i')  # here", "use a new name"),
    (LOOP + "    out[i, j] = totl  # here", "NameError"),
    (
        "for i, j, r in k.loop(rows, columns, depth):\n    total = k.acc.zeros(i, j)\n"
        "    total += k.inp(a[i, r]) @ k.wgt(b[j, r]).T  # here" + STORE,
        "one tile of r only",
    ),
    (
        "hidden = k.inline(Dense(rows=4, in_features=64, out_features=64), data=a)\n"
        + LOOP
        + "    total += k.inp(hidden[i, j]) @ k.wgt(b[j, 0]).T  # here",
        r"join them with link\(\)",
    ),
    (
        "k.inline(Conv2DTranspose(height=2, width=2, in_filter=1, out_filter=1, hkernel=2, "
        "wkernel=2, hstride=2))  # here",
        "cannot be inlined",
    ),
    ("k.inline(Dense(rows=4, in_features=9, out_features=4), data=a)  # here", "data must be"),
    ("k.input('a', (1, 1))  # here", "already"),
    ("k.input('c', (7,))  # here", "k.per_channel"),
    ("for i in k.loop(4):  # here\n    pass", "takes splits"),
]


def written(tmp_path, body):
    name = f"wrong_{abs(hash(body))}"
    path = tmp_path / f"{name}.py"
    path.write_text(HEAD.format(name=name) + textwrap.indent(body, "    ") + "\n")
    return path, load_kernels(path)[name]()


@pytest.mark.parametrize(("body", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_reported_at_its_line(body, message, tmp_path):
    path, operator = written(tmp_path, body)
    lines = path.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, start=1) if line.endswith("# here"))
    with pytest.raises(KernelError, match=message) as refused:
        operator.compile(DEFAULT)
    assert str(refused.value).startswith(f"{path}:{number}: ")
    assert str(refused.value).endswith(lines[number - 1].strip())


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (LOOP, "stores nothing"),
        ("for i in k.loop(rows):\n    out[i, 0] = k.acc.zeros(i)", r"never stores output\[0, 1\]"),
    ],
)
def test_an_output_that_is_left_unwritten(body, message, tmp_path):
    with pytest.raises(KernelError, match=message):
        written(tmp_path, body)[1].example(DEFAULT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import sys\nsys.exit(0)\n", r"bad.py:2: SystemExit"),
        ("def broken(:\n", r"bad.py:1: SyntaxError"),
        ("import numpy\nimport no_such_module\n", r"bad.py:2: ModuleNotFoundError"),
        (HEAD.format(name="dense"), "has a kernel named dense"),
        (HEAD.format(name="Capital"), "cannot name a kernel"),
        (HEAD.format(name="halves").replace("(k)", "(k, scale=0.5)"), "must be a whole number"),
    ],
)
def test_a_file_that_cannot_be_imported(text, message, tmp_path):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(KernelError, match=message):
        load_kernels(tmp_path / "bad.py")


def test_a_kernel_clashes_with_another_files_but_not_with_itself(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "kernel_package").mkdir()
    for file in ("kernel_package/first.py", "second.py"):
        (tmp_path / file).write_text(HEAD.format(name="imported_twice"))
    assert "imported_twice" in load_kernels(tmp_path / "kernel_package/first.py")
    assert "imported_twice" in load_kernels("kernel_package.first")
    with pytest.raises(KernelError, match="has a kernel named imported_twice"):
        load_kernels(tmp_path / "second.py")
