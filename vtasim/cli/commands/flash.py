import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.flags.common import ConfigOption, JsonFlag, load_config
from vtasim.cli.flags.devices import RemoteOptions
from vtasim.cli.flags.grouping import grouped_options
from vtasim.cli.reports.bitstreams import facts_of, show_upload
from vtasim.cli.reports.progress import progress_bar
from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import note, print_json
from vtasim.display import counted
from vtasim.errors import VtaError

if TYPE_CHECKING:
    from vtasim.agent import RemoteBoard
    from vtasim.board import Bitstream, Board
    from vtasim.rpc import RemoteDevice

#: The tracker has heard of a flash within this time.
_NEWS_SECONDS, _LOOK_SECONDS = 2.0, 0.05


@dataclass
class _Row:
    """What became of one board."""

    server: str | None
    board: str | None = None
    virtual: str | None = None
    flashed: bool = False
    error: str | None = None
    outcome: str = ""
    bitstream: "Bitstream | None" = None


Flasher = Callable[["Board | RemoteBoard", _Row], None]


@grouped_options
def command(
    where: RemoteOptions,
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE.bit]", help="A .bit or .bin; by default the published one."),
    ] = None,
    config: ConfigOption = None,
    info: Annotated[bool, typer.Option("--info", help="Only describe the file.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Load it even if it is loaded.")] = False,
    assume_vta: Annotated[
        bool, typer.Option("--assume-vta", help="Load it even if it does not look like a VTA.")
    ] = False,
    sha256: Annotated[
        str | None, typer.Option(metavar="HEX", help="The hash that the file must have.")
    ] = None,
    mirror: Annotated[
        str | None,
        typer.Option(
            envvar="VTASIM_MIRROR", metavar="URL", help="A copy of vta-distro's bitstreams folder."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Load a bitstream on a board, and test that it is the design in --config.

    With --tracker, every board under the key is flashed, and it exits 1 if any fails. With
    neither that nor --remote, the board is this machine.
    """
    from vtasim.agent import default_bitstream, flashing
    from vtasim.board.boards import require_fit

    given = flashing.read_bitstream(path, sha256) if path else None
    if info:
        if given is None:
            raise VtaError("--info describes a file; name one")
        facts = facts_of(given)
        print_json(facts) if as_json else print_table(["field", "value"], facts.items())
        return
    if given:
        require_fit(given)
        if not assume_vta:
            given.require_vta()
    design = load_config(config)

    def flash(board: "Board | RemoteBoard", row: _Row) -> None:
        row.board, row.virtual = board.facts.name, board.virtual
        row.bitstream = given or default_bitstream(
            board, design, mirror=mirror, sha256=sha256, progress=note
        )
        row.flashed = board.flash(row.bitstream, design, force, assume_vta=True)
        row.outcome = flashing.outcome(board, design, row.flashed)

    rows = _flash_pool(where, flash) if where.tracker else [_flash_one(where, flash)]
    if as_json:
        used = next((row.bitstream for row in reversed(rows) if row.bitstream), given)
        keys = ("server", "board", "virtual", "flashed", "error")
        boards = [{key: getattr(row, key) for key in keys} for row in rows]
        about = facts_of(used) if used else {}
        print_json({**about, "config": design.to_dict(), "boards": boards})
    else:
        for row in rows:
            print(f"{row.server or 'here'}, {f'failed: {row.error}' if row.error else row.outcome}")
    if failed := [row for row in rows if row.error]:
        names = ", ".join(str(row.server) for row in failed)
        raise VtaError(f"{len(failed)} of {counted(len(rows), 'board')} failed: {names}")


def _flash_remote(device: "RemoteDevice", flash: Flasher, row: _Row) -> None:
    from vtasim.agent import RemoteBoard

    with progress_bar("bytes") as show:
        flash(RemoteBoard(device, functools.partial(show_upload, show)), row)


def _flash_one(where: RemoteOptions, flash: Flasher) -> _Row:
    from vtasim.board import Board

    row = _Row(None)
    if where.is_remote:
        with where.reach(None) as device:
            row.server = str(device.address)
            _flash_remote(device, flash, row)
    else:
        with Board() as board:
            flash(board, row)
    return row


def _flash_pool(where: RemoteOptions, flash: Flasher) -> list[_Row]:
    from vtasim.agent.pool import each_server
    from vtasim.rpc.errors import RemoteError, cause_of

    rows = []
    for visit in each_server(where.tracker or "", where.key, lambda: where.reach(None), where.wait):
        if visit.simulator:
            note(f"passed over {visit.server}, which runs {visit.simulator} and has no FPGA")
            continue
        row, error = _Row(visit.server), visit.error
        if visit.device:
            note(f"flashing {visit.server}")
            try:
                _flash_remote(visit.device, flash, row)
            except VtaError as failure:
                error = failure
        if error:
            row.error = " ".join(cause_of(error).split())
        rows.append(row)
    if not rows:
        raise VtaError(f"there is no board under the key '{where.key}'; see `vtasim status`")
    with contextlib.suppress(RemoteError):
        _note_rivals(where.tracker or "", rows)
    return sorted(rows, key=lambda row: str(row.server))


def _note_rivals(tracker: str, rows: list[_Row]) -> None:
    """Two flashes at once may each have had the last turn at some of the boards."""
    from vtasim.rpc import status

    ours = {row.server: row.bitstream.sha256 for row in rows if row.bitstream and not row.error}
    deadline = time.monotonic() + _NEWS_SECONDS
    while True:
        held = {s.address: s.bitstream for s in status(tracker).servers if s.address in ours}
        overtaken = [name for name, sha256 in held.items() if sha256 not in (None, ours[name])]
        if not overtaken or time.monotonic() > deadline:
            break
        time.sleep(_LOOK_SECONDS)
    for row in rows:
        if row.server in overtaken:
            row.error = "someone else has flashed it with another bitstream since; agree on one"
