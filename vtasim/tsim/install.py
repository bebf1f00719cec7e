"""Installing conda-forge's Verilator into the user's cache, without root and without conda."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from vtasim.tsim.cache import Progress, locked
from vtasim.tsim.cleanup import scratch_folder
from vtasim.tsim.verilator import (
    ToolError,
    Verilator,
    find_verilator,
    installation_mark,
    installed_path,
)

CHANNEL = "conda-forge"
#: Newer than tsim needs, so that cocotb's benches can use it too.
OLDEST_INSTALLED = "5.036"

_PACKAGES = (f"verilator>={OLDEST_INSTALLED}", "lz4-c", "zlib")  # The last two are for waveforms.


def install_verilator(
    channel: str = CHANNEL, *, force: bool = False, progress: Progress = lambda line: None
) -> Verilator:
    """Does nothing if a working one is there, unless `force`. `channel` may be a mirror's URL."""
    mark, program = installation_mark(), str(installed_path())
    prefix = mark.parent
    with locked(prefix.with_suffix(".lock"), lambda: progress("waiting for another installation")):
        if mark.exists() and not force:
            with contextlib.suppress(ToolError):
                return find_verilator(OLDEST_INSTALLED, program)
        progress(f"installing Verilator from {channel} into {prefix}, which takes about 1.3 GB")
        install_packages(_PACKAGES, prefix, channel)
        verilator = find_verilator(OLDEST_INSTALLED, program)
        mark.touch()
        return verilator


def install_packages(packages: Sequence[str], prefix: Path, channel: str = CHANNEL) -> None:
    """Make `prefix` a conda environment of these, in place of whatever is there."""
    import asyncio

    import rattler

    async def install(downloads: Path) -> None:
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        if prefix.exists():  # Only now, so that a machine that is offline keeps what it has.
            prefix.rename(downloads / "replaced")
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

    try:
        with scratch_folder(prefix.parent) as downloads:
            asyncio.run(install(downloads))
    except Exception as error:  # rattler's errors have no base class of their own
        cause = " ".join(str(error).split())
        raise ToolError(
            f"cannot install {packages[0]} from {channel}: {cause}. Check the network and the "
            "free space, or name a mirror of conda-forge with --channel"
        ) from None
