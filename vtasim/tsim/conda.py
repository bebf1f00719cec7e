"""Installing conda packages into a folder, over a network that may fail at any point."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from vtasim.tsim.cache import Progress
from vtasim.tsim.cleanup import scratch_folder
from vtasim.tsim.verilator import COMPLETE, ToolError

CHANNEL = "conda-forge"

#: rattler repeats a request that is refused, but not a download that breaks off.
_ATTEMPTS, _PAUSE_SECONDS = 3, 1.0
#: An attempt is given up once nothing has been written for so long.
_SILENCE_SECONDS = 30.0
#: rattler's own limit covers the whole of a download, so it must allow for a slow link.
_DOWNLOAD_SECONDS = 3600


def install_packages(
    packages: Sequence[str],
    prefix: Path,
    channel: str = CHANNEL,
    *,
    check: Callable[[], object] = lambda: None,
    progress: Progress = lambda line: None,
) -> None:
    """Make `prefix` a conda environment of these, and mark it as complete.

    What was there stays until the new one is whole, and is put back if `check` raises.
    """
    restore_replaced(prefix)
    failure = f"cannot install {packages[0]} from {channel}"
    try:
        with scratch_folder(prefix.parent) as scratch:
            staged = _download(packages, prefix, channel, scratch, progress)
            try:
                if prefix.exists():
                    prefix.rename(_aside(prefix))
                staged.rename(prefix)
                check()
                (prefix / COMPLETE).touch()
            finally:
                restore_replaced(prefix)
    except ToolError as error:
        raise ToolError(f"{failure}: what it has does not work: {error}") from None
    except Exception as error:  # rattler's errors have no base class of their own
        raise ToolError(
            f"{failure}: {_one_line(error)}. Check the network and the free space, or name a "
            "mirror of conda-forge with --channel"
        ) from None


def restore_replaced(prefix: Path) -> None:
    """Finish or undo an exchange of installations, even one that was killed half way."""
    if _aside(prefix).exists():
        with scratch_folder(prefix.parent) as discarded:
            if (prefix / COMPLETE).exists():
                _aside(prefix).rename(discarded / "old")
                return
            if prefix.exists():
                prefix.rename(discarded / "new")
            _aside(prefix).rename(prefix)


def _aside(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.replaced")


def _download(
    packages: Sequence[str], prefix: Path, channel: str, scratch: Path, progress: Progress
) -> Path:
    """An environment within `scratch` that works once it has been moved to `prefix`."""
    import rattler
    from rattler.exceptions import SolverError

    async def install(staged: Path) -> None:
        client, cache = rattler.Client.default_client(timeout=_DOWNLOAD_SECONDS), scratch / "cache"
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=cache, client=client),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            records,
            staged,
            cache_dir=cache,
            client=client,
            show_progress=False,
            alternative_target_prefix=prefix,
        )

    attempt = 1
    while True:
        staged = scratch / f"attempt-{attempt}"
        try:
            asyncio.run(_while_growing(install(staged), scratch))
            return staged
        except Exception as error:
            if attempt == _ATTEMPTS or isinstance(error, SolverError):
                raise
            progress(f"trying again, after: {_one_line(error)}")
        time.sleep(_PAUSE_SECONDS * attempt)
        attempt += 1


async def _while_growing(work: Awaitable[None], folder: Path) -> None:
    task, before = asyncio.ensure_future(work), _bytes_in(folder)
    while not (await asyncio.wait([task], timeout=_SILENCE_SECONDS))[0]:
        if (now := _bytes_in(folder)) == before:
            raise TimeoutError(f"nothing arrived for {_SILENCE_SECONDS:g} s")
        before = now
    task.result()


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, files in os.walk(folder):
        for file in files:
            with contextlib.suppress(OSError):  # It has just been moved.
                total += os.lstat(os.path.join(parent, file)).st_size
    return total


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
