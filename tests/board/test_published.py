"""Fetching, from a mirror on loopback."""

import dataclasses
import hashlib
import http.server
import threading

import pytest

from tests.support.bit_files import ZU3EG, bit_file, payload
from tests.support.designs import BATCHED, DEFAULT, OLD
from vtasim.agent import board_server, default_bitstream
from vtasim.agent.virtual import VirtualBoard
from vtasim.board import BitstreamError
from vtasim.board.published import fetch, published_for
from vtasim.errors import ConfigError, FileError
from vtasim.rpc import ServerSettings

PATH = "/pynq/0.0.2/1x16_i8w8a32_15_15_18_17.bit"
ULTRA96_FILE = bit_file(payload(ZU3EG))
ENTRY = published_for("pynq", DEFAULT)._replace(sha256=hashlib.sha256(bit_file()).hexdigest())


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            if self.path not in server.files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(bit_file())))
            self.end_headers()
            self.wfile.write(server.files[self.path])

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("VTA_CACHE_PATH", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("vtasim.board.published.DISTRO_URL", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_it_is_downloaded_once_to_where_tvm_keeps_it(mirror, tmp_path):
    mirror.files[PATH] = bit_file()
    assert fetch(ENTRY).payload == fetch(ENTRY).payload == payload()
    assert mirror.asked == [PATH]
    cached = tmp_path / "cache/pynq/0_0_2/1x16_i8w8a32_15_15_18_17.bit"
    assert cached.read_bytes() == bit_file()


@pytest.mark.parametrize(
    ("served", "cause"),
    [
        (None, "Not Found.*save it as"),
        (bit_file()[:5000], "truncated"),
        (b"<html>Sign in to the network</html>", "HTML"),
        (bit_file().replace(b"\x5a\x5a", b"\x5a\x5b", 1), "SHA-256"),
    ],
    ids=["absent", "cut", "portal", "flipped"],
)
def test_a_bad_download_never_enters_the_cache(mirror, served, cause):
    mirror.files.update({PATH: served} if served else {})
    with pytest.raises(FileError, match=cause):
        fetch(ENTRY)
    assert not ENTRY.cache_path.exists()


def test_without_a_hash_the_chip_is_still_checked(mirror):
    mirror.files[PATH] = bit_file(payload(ZU3EG))
    with pytest.raises(BitstreamError, match="another chip"):
        fetch(ENTRY._replace(sha256=None))
    assert not ENTRY.cache_path.exists()


def test_a_cached_file_with_another_hash_is_refused_and_kept(mirror):
    mirror.files[PATH] = bit_file()
    fetch(ENTRY)
    with pytest.raises(BitstreamError, match=r"not 0b24cdf9.*Delete"):
        fetch(published_for("pynq", DEFAULT))
    assert ENTRY.cache_path.read_bytes() == bit_file()


def test_a_design_without_a_bitstream_lists_those_there_are():
    with pytest.raises(ConfigError, match=r"These are: .*4x8_\w+ with HW_VER 0\.0\.1"):
        published_for("pynq", BATCHED)
    assert published_for("pynq", dataclasses.replace(BATCHED, hw_ver="0.0.1"))
    with pytest.raises(ConfigError, match="Ultra96"):
        published_for("ultra96", DEFAULT)


def test_flash_without_a_file(mirror, cli, tmp_path):
    mirror.files[PATH.replace("pynq/0.0.2", "ultra96/0.0.1")] = ULTRA96_FILE
    (tmp_path / "vta_config.json").write_text(OLD.to_json())
    with board_server(VirtualBoard(board="ultra96", assumed=OLD), ServerSettings(port=0)) as server:
        flags = ["--remote", server.address, "--config", tmp_path / "vta_config.json"]
        outcome = cli("flash", *flags, "--mirror", mirror.url, "--json")
        assert outcome.json()["date"] == "2020/06/30"
        assert f"--sha256 {hashlib.sha256(ULTRA96_FILE).hexdigest()}" in outcome.err
        assert "SHA-256" in cli("flash", *flags, "--sha256", "00").err


@pytest.mark.parametrize(
    ("config", "sha256"),
    [(OLD, "c8808d2f4877"), (dataclasses.replace(BATCHED, hw_ver="0.0.1"), "5a5cedeaa40d")],
)
def test_the_older_files_are_pinned_too(mirror, config, sha256):
    mirror.files[f"/pynq/0.0.1/{config.name}.bit"] = bit_file()
    with pytest.raises(BitstreamError, match=f"not {sha256}"):
        default_bitstream(VirtualBoard(), config, mirror=mirror.url)


def test_a_forks_target_has_no_published_bitstream():
    with pytest.raises(ConfigError, match=r"TARGET 'mpfs'.*your own \.bit"):
        default_bitstream(VirtualBoard(), dataclasses.replace(DEFAULT, target="mpfs"))
