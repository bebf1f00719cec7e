import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.devices import RemoteOptions
from vtasim.cli.options import ConfigOption, JsonFlag, grouped_options, load_config
from vtasim.cli.output import print_json, print_table
from vtasim.errors import VtaError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from vtasim.agent import RemoteBoard
    from vtasim.board import Board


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

    With --tracker, every board under the key is flashed. With neither that nor --remote, the
    board is this machine.
    """
    from vtasim.agent import default_bitstream
    from vtasim.board.boards import require_fit
    from vtasim.cli import flashing

    given = flashing.read_bitstream(path, sha256) if path else None
    if info:
        if given is None:
            raise VtaError("--info describes a file; name one")
        facts = flashing.facts_of(given)
        print_json(facts) if as_json else print_table(["field", "value"], facts.items())
        return
    if given:
        require_fit(given)
    design, boards = load_config(config), []
    with contextlib.ExitStack() as held:
        for server, board in _boards(where, held):
            bitstream = given or default_bitstream(
                board, design, mirror=mirror, sha256=sha256, progress=flashing.say
            )
            flashed = flashing.flash(board, bitstream, design, force)
            boards.append({"server": server, "board": board.facts.name, "flashed": flashed})
            if not as_json:
                print(f"{server or 'here'}, {flashing.outcome(board, design, flashed)}")
    if as_json:
        print_json({**flashing.facts_of(bitstream), "config": design.to_dict(), "boards": boards})


def _boards(
    where: RemoteOptions, held: contextlib.ExitStack
) -> "Iterator[tuple[str | None, Board | RemoteBoard]]":
    """Each lease is kept to the end, so that the next one is another board."""
    from vtasim.agent import RemoteBoard
    from vtasim.board import Board
    from vtasim.cli.flashing import show_upload
    from vtasim.rpc import status

    if not where.is_remote:
        yield None, held.enter_context(Board())
        return
    done: set[str] = set()
    while True:
        device = held.enter_context(where.reach(None))
        yield str(device.address), RemoteBoard(device, show_upload)
        done.add(str(device.address))
        servers = status(where.tracker).servers if where.tracker else ()
        if sum(server.key == where.key for server in servers) <= len(done):
            return
