"""The bitstreams of uwsampl/vta-distro, from the cache that TVM uses or from the network."""

from __future__ import annotations

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Callable, NamedTuple

from vtasim.board.bitfile import MAX_FILE_BYTES, Bitstream, BitstreamError
from vtasim.board.boards import BOARDS, require_fit
from vtasim.errors import ConfigError, FileError, cause_of
from vtasim.files import read_bytes, replacing
from vtasim.isa import Config
from vtasim.isa.config import TVM_TARGETS

DISTRO_URL = "https://github.com/uwsampl/vta-distro/raw/master/bitstreams"
_SILENCE_SECONDS = 30


class Published(NamedTuple):
    board: str
    config: Config
    sha256: str | None  # of the file; None where we have no hash that was taken from the real one

    @property
    def cache_path(self) -> Path:
        cache = Path(os.environ.get("VTA_CACHE_PATH") or "~/.vta_cache").expanduser()
        return cache / self.board / self.config.hw_ver.replace(".", "_") / f"{self.config.name}.bit"

    def url(self, mirror: str | None = None) -> str:
        root = (mirror or DISTRO_URL).rstrip("/")
        return f"{root}/{self.board}/{self.config.hw_ver}/{self.config.name}.bit"


def _in_old_encoding(name: str) -> Config:
    return dataclasses.replace(Config.from_name(name), hw_ver="0.0.1")


PUBLISHED = (
    Published("pynq", Config(), "0b24cdf9001d349512ab5fb34a0639056c87c8438dc3bce45be892ae43faf568"),
    Published(
        "pynq",
        _in_old_encoding("1x16_i8w8a32_15_15_18_17"),
        "c8808d2f4877a7ab4301b58b9926eb5070495feaf3fde401cec4e0228f2db7f3",
    ),
    Published(
        "pynq",
        _in_old_encoding("4x8_i8w8a32_15_16_16_18"),
        "5a5cedeaa40d287f9756f444e9fffb0d8ed76f6b225ddbb54e542c417bad8f13",
    ),
    Published("ultra96", _in_old_encoding("1x16_i8w8a32_15_15_18_17"), None),
)


def design_text(config: Config) -> str:
    return f"{config.name} with HW_VER {config.hw_ver}"


def published_for(board: str, config: Config) -> Published:
    if config.target not in TVM_TARGETS:
        raise ConfigError(
            f"no bitstream is published for TARGET {config.target!r}. Give your own .bit file, "
            f"or set TARGET to {board} for the {BOARDS[board].title}'s published one"
        )
    offered = [entry for entry in PUBLISHED if entry.board == board]
    for entry in offered:
        if entry.config == config:
            return entry
    raise ConfigError(
        f"no bitstream of {design_text(config)} is published for the {BOARDS[board].title}. "
        f"These are: {'; '.join(design_text(entry.config) for entry in offered)}. "
        "Put one of them in a vta_config.json, or build your own design and give its .bit file"
    )


def fetch(
    entry: Published, mirror: str | None = None, on_download: Callable[[str], None] | None = None
) -> Bitstream:
    """Only a file that has passed every check enters the cache."""
    path = entry.cache_path
    if path.exists():
        try:
            return verified(read_bytes(path, MAX_FILE_BYTES), str(path), entry.sha256)
        except BitstreamError as error:
            raise BitstreamError(f"{error}. Delete this cached file to fetch it again") from None
    url = entry.url(mirror)
    if on_download:
        on_download(url)
    data = _download(url, path)
    bitstream = verified(data, url, entry.sha256)
    require_fit(bitstream, BOARDS[entry.board])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"cannot make {path.parent}: {cause_of(error)}; set VTA_CACHE_PATH to another folder"
        ) from None
    with replacing(path, own=True) as file:
        file.write(data)
    return dataclasses.replace(bitstream, name=str(path))


def verified(data: bytes, name: str, sha256: str | None) -> Bitstream:
    bitstream = Bitstream.parse(data, name)  # first, as it can say more than "wrong hash"
    found = hashlib.sha256(data).hexdigest()
    if sha256 and found != sha256.strip().lower():
        raise BitstreamError(
            f"{name} is damaged or is another file: its SHA-256 is {found}, not {sha256}"
        )
    return bitstream


def _download(url: str, path: Path) -> bytes:
    import http.client
    import urllib.request

    try:
        with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as response:
            data: bytes = response.read(MAX_FILE_BYTES)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise FileError(
            f"cannot download {url}: {getattr(error, 'reason', error)}. "
            f"Fetch it another way and save it as {path}"
        ) from None
    return data
