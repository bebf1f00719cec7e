"""Installing conda-forge's Verilator into the user's cache, without root and without conda."""

import contextlib
import functools

from vtasim.tsim.cache import Progress, locked
from vtasim.tsim.conda import CHANNEL, install_packages, restore_replaced
from vtasim.tsim.verilator import (
    ToolError,
    Verilator,
    find_verilator,
    installation_mark,
    installed_path,
)

#: Newer than tsim needs, so that cocotb's benches can use it too.
OLDEST_INSTALLED = "5.036"

_PACKAGES = (f"verilator>={OLDEST_INSTALLED}", "lz4-c", "zlib")  # The last two are for waveforms.


def install_verilator(
    channel: str = CHANNEL, *, force: bool = False, progress: Progress = lambda line: None
) -> Verilator:
    """Does nothing if a working one is there, unless `force`. `channel` may be a mirror's URL."""
    find = functools.partial(find_verilator, OLDEST_INSTALLED, str(installed_path()))
    mark = installation_mark()
    prefix = mark.parent
    with locked(prefix.with_suffix(".lock"), lambda: progress("waiting for another installation")):
        restore_replaced(prefix)
        if mark.exists() and not force:
            with contextlib.suppress(ToolError):
                return find()
        progress(f"installing Verilator from {channel} into {prefix}, which takes about 1.3 GB")
        install_packages(_PACKAGES, prefix, channel, check=find, progress=progress)
        return find()
