"""A folder of RTL that `vtasim rtl` wrote, with whatever its user has changed."""

import dataclasses
import hashlib
import json
import re
import shlex
from pathlib import Path

from vtasim.errors import ConfigError, DeviceError, FileError
from vtasim.files import PathLike
from vtasim.isa import Config
from vtasim.timing.parameters import DIGEST_DIGITS
from vtasim.tsim.packages import (
    COMMENT,
    ISA_PACKAGE,
    design_named_in,
    generated,
    is_copy,
    is_edit_of,
    is_generated,
    require_operations,
)
from vtasim.tsim.sources import as_they_stand, in_order, read_folder

_OTHER_FILE = re.compile(r'`include\s*"[^"\n]*/[^"\n]*"|\$readmem[bh]')


class RtlFolder:
    """The sources as they were when this was made, for the design that they name."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()
        self._as_read = files = read_folder(self.path)
        design = design_named_in(files.get(ISA_PACKAGE, ""))
        if design is None:
            raise self._outdated(ISA_PACKAGE, None)
        self.design, packages = design, generated(design)
        for name, text in packages.items():
            if name in files and is_copy(files[name], text):
                files = files | {name: text}
            elif not is_edit_of(files.get(name, ""), text):
                raise self._outdated(name, design)
        self._require_self_contained()
        require_operations(design, files)
        #: Each file's text by name, in the order in which a tool must read them.
        self.files, ours = in_order(files), as_they_stand(self.design)
        self.lacking = [name for name in ours if name not in files]
        # An edit has one digest for all designs, since a record names its design anyway.
        own = {name: text for name, text in self.files.items() if text != packages.get(name)}
        digest = hashlib.sha256(json.dumps(own).encode()).hexdigest()[:DIGEST_DIGITS]
        #: Empty if these are our own sources.
        self.digest = "" if self.files == ours else digest

    def _outdated(self, name: str, design: Config | None) -> FileError:
        fault = f"{self.path} lacks {name}"
        if name in self._as_read:
            fault = f"{self.path / name} is of another version of vtasim or of its instructions"
            if not is_generated(name, self._as_read[name]):  # `vtasim rtl` would not replace it.
                way_out = "run `vtasim rtl` on a new folder, and carry your edits over"
                return FileError(f"{fault}; {way_out}")
        return FileError(f"{fault}; run `{self._rewrite(design)}`, which keeps your edits")

    def _rewrite(self, design: Config | None) -> str:
        command = ["vtasim", "rtl", str(self.path)]
        return shlex.join([*command, "--config", design.name] if design else command)

    def _require_self_contained(self) -> None:
        """A change to any other file would go unnoticed."""
        for name, text in self._as_read.items():
            if found := _OTHER_FILE.search(COMMENT.sub("", text)):
                raise FileError(
                    f"{self.path / name} has {found[0]}, and tsim reads only the sources in that "
                    "folder; put the contents in a .svh file there, and include it by its name"
                )

    def require_design(self, config: Config) -> None:
        if generated(config) == generated(self.design):
            return
        built, asked = self.design.name, config.name
        way_out = f"give --config {built}, or run `{self._rewrite(config)}`"
        if dataclasses.replace(self.design, hw_ver=config.hw_ver).name == asked:
            built, asked = (f"HW_VER {design.hw_ver}" for design in (self.design, config))
            way_out = "run `vtasim rtl` on it with the same --config"
        raise ConfigError(
            f"{self.path} holds the RTL of {built}, not of {asked}; {way_out}, which keeps your "
            "edits"
        )

    def require_unchanged(self) -> None:
        if read_folder(self.path) != self._as_read:
            self.require_digest(RtlFolder(self.path).digest)

    def require_digest(self, digest: str) -> None:
        """For two readings of one folder, which must be the same hardware."""
        if digest != self.digest:
            raise DeviceError(
                f"the RTL in {self.path} has been edited since it was first read; undo that edit, "
                "or start the command, the server or the device again"
            )
