"""`vtasim install verilator`, from a conda channel of stand-in packages in a folder."""

import functools
import http.server
import io
import json
import shutil
import tarfile
import threading
from types import SimpleNamespace

import pytest

from vtasim.tsim import ToolError, conda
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


@pytest.fixture
def mirror(channel, monkeypatch):
    """The channel over HTTP. Each of its `faults` spoils one download of Verilator."""
    monkeypatch.setattr(conda, "_SILENCE_SECONDS", 1.0)
    monkeypatch.setattr(conda, "_PAUSE_SECONDS", 0.0)
    faults, ended = [], threading.Event()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            fault = faults.pop() if faults and "verilator" in self.path else None
            if not fault:
                return super().do_GET()
            if fault in ("404", "503"):
                return self.send_error(int(fault))
            if fault != "silent":
                self.send_response(200)
                self.send_header("Content-Length", "9999")
                self.end_headers()
                self.wfile.write(b"BZh9")
            if fault != "cut":
                ended.wait()

    handler = functools.partial(Handler, directory=channel)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield SimpleNamespace(as_uri=lambda: url, faults=faults)
        ended.set()
        server.shutdown()


@pytest.mark.parametrize("fault", ["503", "cut", "stalled", "silent"])
def test_a_download_that_fails_once_is_tried_again(cli, mirror, fault):
    mirror.faults.append(fault)
    assert install(cli, mirror).code == 0 and not mirror.faults
    assert find_verilator().version == "5.099"


@pytest.mark.parametrize("fault", ["404", "cut", "stalled"])
def test_a_download_that_keeps_failing_leaves_the_old_installation(cli, mirror, fault):
    install(cli, mirror)
    mirror.faults += [fault] * 99
    forced = install(cli, mirror, "--force")
    assert forced.code == 1 and "--channel" in forced.err
    assert find_verilator().version == "5.099"


def test_a_new_one_that_does_not_work_gives_way_to_the_old(cli, channel):
    install(cli, channel)
    write_package(channel / "noarch", "verilator", "bin/verilator", "#!/bin/sh\nexit 1\n")
    forced = install(cli, channel, "--force")
    assert forced.code == 1 and "does not work" in forced.err
    assert find_verilator().version == "5.099"


def test_an_exchange_that_was_killed_is_undone_with_no_network(cli, channel):
    install(cli, channel)
    prefix = find_verilator().path.parents[1]
    prefix.rename(f"{prefix}.replaced")
    (prefix / "bin").mkdir(parents=True)
    shutil.rmtree(channel)
    assert install(cli, channel).code == 0 and find_verilator().version == "5.099"
