"""What every command does with files: nothing is lost, and no encoding is guessed."""

import os
import stat
import sys
import types
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.designs import DEFAULT
from tests.support.shared import ROOT
from tests.support.tuning import TINY, record, write_log
from vtasim.cli import commands
from vtasim.errors import FileError
from vtasim.files import read_text, replacing, write_text
from vtasim.isa import Image
from vtasim.isa.assembler import assemble

LAYER = f"--workload {TINY}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """One of each kind of file that commands read."""
    monkeypatch.chdir(tmp_path)
    Path("p.vta").write_text("FINISH\n")
    for name in "pqr":
        assemble("FINISH").save(f"{name}.npz")
    Path("times.csv").write_text("program,board_ms\np,0.01\nq,0.02\nr,0.03\n")
    Path("config.json").write_text(DEFAULT.to_json())
    Path("timing.json").write_bytes((ROOT / "tests/formats/vta-timing-1.json").read_bytes())
    Path("job.toml").write_text(f'workload = "{TINY}"\ntrials = 1\nworkers = 1\n')
    Path("labels.txt").write_text("".join(f"class {n}\n" for n in range(16)))
    write_log(Path("log.jsonl"), [record(operator=TINY)])
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1,16] x) => (float[1,16] y)'
        "{ y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, dtype="f"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("samples").mkdir()
    for name in ("x.npy", "samples/a.npy", "samples/b.npy"):
        np.save(name, np.ones((1, 16), "f"))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


#: A command with a place for its output, and the files that it reads.
READERS = {
    "asm p.vta --config config.json --out {}": "p.vta config.json",
    "disasm p.npz --out {}": "p.npz",
    "run p.npz --timing timing.json --out {}": "p.npz timing.json",
    "run p.npz --backend tsim --waves {}": "p.npz",
    "profile p.npz --timing timing.json --html {}": "p.npz timing.json",
    "profile m.onnx --timing timing.json --html {}": "m.onnx w.bin timing.json",
    "sweep m.onnx --block 16 --config config.json --save-config {}": "m.onnx config.json",
    "calibrate times.csv --out {}": "times.csv r.npz",
    f"bench conv2d {LAYER} --log log.jsonl --trace {{}}": "log.jsonl",
    f"bench conv2d {LAYER} --config config.json --save-program {{}}": "config.json",
    f"sweep {LAYER} --block 16 --config config.json --csv {{}}": "config.json",
    "log export log.jsonl --out {}": "log.jsonl",
    "infer m.onnx x.npy --labels labels.txt --out {}": "m.onnx w.bin x.npy labels.txt",
    "infer m.onnx x.npy --calibrate samples --save {}": "x.npy samples/b.npy",
}


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "victim"), [(c, victim) for c, read in READERS.items() for victim in read.split()]
)
def test_an_output_that_is_an_input_is_refused_and_nothing_changes(cli, command, victim, link):
    if link is os.link and victim == "w.bin":
        victim = "m.onnx"  # onnx itself refuses weights that have hard links.
    if link:
        link(victim, "alias")
    before = contents()
    done = cli(*command.format("alias" if link else f"samples/../{victim}").split())
    assert (done.code, done.out) == (1, "") and "would be lost" in done.err
    assert contents() == before


@pytest.mark.parametrize("victim", ["job.toml", "log.jsonl", "job.jsonl"])
def test_a_plot_under_its_default_name_spares_the_job_and_its_logs(cli, victim):
    os.symlink(victim, "job-convergence.png")
    before = contents()
    assert "would be lost" in cli("tune", "job.toml", "--warm-start", "log.jsonl").err
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "profile p.npz --html new --trace ./new",
        f"sweep {LAYER} --block 16 --csv new.png --plot new.png",
        "bench conv2d --layer C10 --layer C7 --save-program new.npz --html new-C7.npz",
        "run p.npz --backend tsim --waves new --out new",
    ],
)
def test_two_outputs_cannot_share_a_file(cli, command):
    before = contents()
    done = cli(*command.split())
    assert (done.code, done.out) == (1, "") and "would be lost" in done.err
    assert contents() == before


def test_standard_input_is_an_input(cli):
    kept = os.dup(0)
    with open("p.vta") as text:
        os.dup2(text.fileno(), 0)
        try:
            assert "would be lost" in cli("asm", "-", "--out", "p.vta").err
        finally:
            os.dup2(kept, 0)
            os.close(kept)


def test_a_command_with_no_checks_of_its_own_is_guarded(cli, monkeypatch, tmp_path):
    def command(source: Path, target: Path) -> None:
        write_text(target, "written before the source is read")

    (tmp_path / "careless.py").touch()
    monkeypatch.setattr(commands, "__path__", [str(tmp_path)])
    module = types.SimpleNamespace(command=command)
    monkeypatch.setitem(sys.modules, f"{commands.__name__}.careless", module)
    assert "would be lost" in cli("careless", "p.vta", "p.vta").err
    assert cli("careless", "p.vta", "labels.txt").code == 0
    assert Path("p.vta").read_text() == "FINISH\n"


@pytest.mark.parametrize(
    "command",
    [
        "tune job.toml --log log.jsonl --warm-start log.jsonl --no-plot --tuner random",
        "log import log.jsonl --out log.jsonl",
        "profile p.npz --html /dev/null --trace /dev/null",
        "rtl design",
        "disasm p.npz --out p.vta",
    ],
)
def test_what_loses_nothing_is_allowed_again_and_again(cli, command):
    assert [cli(*command.split()).code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_rewrite_keeps_the_mode_and_is_never_less_private(mode):
    os.chmod("p.vta", mode)
    os.utime("p.vta", (0, 0))
    with replacing("p.vta") as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) & ~mode == 0
        file.write(b"new")
    status = os.stat("p.vta")
    assert stat.S_IMODE(status.st_mode) == mode and status.st_mtime > 0


def test_a_new_file_follows_the_umask():
    write_text("new", "")
    assert os.stat("new").st_mode == os.stat("p.vta").st_mode


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_rewrite_keeps_links(link):
    link("p.vta", "alias")
    write_text("alias", "new")
    assert os.path.samefile("alias", "p.vta") and Path("p.vta").read_text() == "new"


def test_a_rewrite_keeps_extended_attributes():
    try:
        os.setxattr("p.vta", "user.origin", b"lab")
    except (OSError, AttributeError):
        pytest.skip("this file system has no extended attributes")
    write_text("p.vta", "new")
    assert os.getxattr("p.vta", "user.origin") == b"lab"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_rewrite_by_root_keeps_the_owner():
    os.chown("p.vta", 1234, 5678)
    write_text("p.vta", "new")
    assert (os.stat("p.vta").st_uid, os.stat("p.vta").st_gid) == (1234, 5678)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write to any file")
def test_a_read_only_file_is_not_replaced():
    os.chmod("p.vta", 0o444)
    with pytest.raises(FileError, match="permission denied"):
        write_text("p.vta", "new")


@pytest.mark.parametrize("linked", [False, True])
def test_a_failed_write_leaves_the_old_file_and_no_other(linked):
    if linked:
        os.link("p.vta", "alias")
    before = contents()
    with pytest.raises(KeyboardInterrupt), replacing("p.vta") as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert contents() == before


TEXT_READERS = {
    "p.vta": "asm p.vta --out new.npz",
    "times.csv": "calibrate times.csv",
    "job.toml": "tune job.toml",
    "labels.txt": "infer m.onnx x.npy --labels labels.txt",
    "log.jsonl": f"tune {LAYER} --log log.jsonl",
}
JSON_READERS = {
    "config.json": "run p.npz --config config.json",
    "timing.json": "run p.npz --timing timing.json",
}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [(name, code) for name in TEXT_READERS for code in ("cp1251", "utf-16", "utf-16-le")]
    + [(name, "cp1251") for name in JSON_READERS],
)
def test_another_encoding_is_named_and_left_alone(cli, name, encoding):
    Path(name).write_text(Path(name).read_text() + "# \u043a\u043e\u0442\n", encoding)
    before = contents()
    done = cli(*(TEXT_READERS | JSON_READERS)[name].split())
    assert done.code == 1 and name in done.err and "save it as UTF-8" in done.err
    assert contents() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", JSON_READERS)
def test_json_says_its_own_encoding(cli, name, encoding):
    Path(name).write_text(Path(name).read_text(), encoding)
    assert cli(*JSON_READERS[name].split()).code == 0


def test_curly_quotes_in_a_job_are_not_mended_by_guessing(cli):
    Path("job.toml").write_text("tuner = \u201crandom\u201d\n", "utf-8")
    assert "straight quotes" in cli("tune", "job.toml").err


def test_text_is_kept_as_it_was_typed_but_for_its_line_ends():
    Path("text").write_bytes("\ufeff\u043a\u043e\u0442\xa0a\r\nb\rc".encode())
    assert read_text("text") == "\u043a\u043e\u0442\xa0a\nb\nc"


def test_a_line_of_any_length_is_read_whole_up_to_the_limit(cli):
    data = "5a" * (1 << 20)
    Path("long.vta").write_text(f".buffer a bytes={1 << 20}\n.data {data}\nFINISH")
    assert cli("asm", "long.vta").code == 0
    assert Image.load("long.npz").program.buffer("a").data.tobytes().hex() == data
    with pytest.raises(FileError, match="over the limit"):
        read_text("long.vta")
