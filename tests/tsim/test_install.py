"""`vtasim install verilator`, from a conda channel of stand-in packages in a folder."""

import io
import json
import shutil
import tarfile

import pytest

from vtasim.tsim import ToolError
from vtasim.tsim.verilator import find_verilator

PROGRAM = "#!/bin/sh\necho Verilator 5.099\n"


def write_package(folder, name, path, text):
    index = {"name": name, "version": "5.99", "build": "0", "build_number": 0, "depends": []}
    paths = {"paths_version": 1, "paths": [{"_path": path, "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths), path: text}
    with tarfile.open(folder / f"{name}-5.99-0.tar.bz2", "w:bz2") as archive:
        for member, contents in files.items():
            info = tarfile.TarInfo(member)
            info.size, info.mode = len(contents), 0o755
            archive.addfile(info, io.BytesIO(contents.encode()))
    return {f"{name}-5.99-0.tar.bz2": index}


@pytest.fixture
def channel(tmp_path, monkeypatch):
    monkeypatch.setenv("VTASIM_CACHE", str(tmp_path / "a cache"))
    monkeypatch.delenv("VTASIM_VERILATOR")
    monkeypatch.setenv("PATH", str(tmp_path))
    folder = tmp_path / "channel" / "noarch"
    folder.mkdir(parents=True)
    packages = write_package(folder, "verilator", "bin/verilator", PROGRAM)
    for name in ("zlib", "lz4-c"):
        packages |= write_package(folder, name, f"lib/{name}", "")
    (folder / "repodata.json").write_text(json.dumps({"packages": packages}))
    return folder.parent


def install(cli, channel, *flags):
    return cli("install", "verilator", "--channel", channel.as_uri(), *flags)


def test_tsim_and_the_doctor_find_what_it_installs(cli, channel, tmp_path):
    assert "vtasim install verilator" in cli("doctor", "--json").out
    path = install(cli, channel, "--json").json()["path"]
    assert path.startswith(str(tmp_path / "a cache"))
    assert (str(find_verilator().path), find_verilator().version) == (path, "5.099")
    assert f"5.099 at {path}" in cli("doctor", "--json").out
    assert not list((tmp_path / "a cache").glob("vtasim-*"))


def test_offline_it_keeps_what_it_has(cli, channel):
    install(cli, channel)
    shutil.rmtree(channel)
    assert install(cli, channel).code == 0
    forced = install(cli, channel, "--force")
    assert forced.code == 1 and "--channel" in forced.err
    assert find_verilator().version == "5.099"


@pytest.mark.parametrize("lost", ["complete", "bin/verilator"])
def test_an_unfinished_or_damaged_installation_is_not_used_and_is_replaced(cli, channel, lost):
    install(cli, channel)
    (find_verilator().path.parents[1] / lost).unlink()
    with pytest.raises(ToolError, match="vtasim install verilator"):
        find_verilator()
    assert install(cli, channel).code == 0
    assert find_verilator().version == "5.099"
