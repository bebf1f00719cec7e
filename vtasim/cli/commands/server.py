import contextlib
import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.flags.common import ConfigOption, load_config
from vtasim.cli.flags.devices import Backend, BackendOptions, TokenOption
from vtasim.cli.flags.grouping import grouped_options
from vtasim.errors import VtaError

if TYPE_CHECKING:
    import socket

    from vtasim.board import Board
    from vtasim.isa import Config
    from vtasim.timing import Timing


class Fabric(enum.StrEnum):
    PUBLISHED = "published"
    RTL = "rtl"


@dataclass(frozen=True)
class VirtualOptions:
    virtual: Annotated[
        bool,
        typer.Option("--virtual", help="pynq: simulate a board, whose times follow any --timing."),
    ] = False
    fabric: Annotated[
        Fabric, typer.Option(case_sensitive=False, help="What is behind the virtual registers.")
    ] = Fabric.PUBLISHED
    board: Annotated[str, typer.Option(metavar="pynq|ultra96", help="The virtual board.")] = "pynq"
    inject: Annotated[
        list[str] | None,
        typer.Option(metavar="FAULT", help="Make the virtual board fail once, such as by 'hang'."),
    ] = None


@grouped_options
def command(
    context: typer.Context,
    devices: BackendOptions,
    simulated: VirtualOptions,
    config: ConfigOption = None,
    tracker: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Offer the device at this tracker.")
    ] = None,
    key: Annotated[str, typer.Option(show_default=False, help="What clients ask for.")] = "",
    workers: Annotated[int, typer.Option(min=1, max=256, help="Devices, one process each.")] = 1,
    host: Annotated[str, typer.Option(help="Listen here; 0.0.0.0 is everywhere.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="Of the first worker; 0 takes a free one. [default: 9091; 0 with --tracker]",
        ),
    ] = None,
    advertise: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="What the tracker gives clients.")
    ] = None,
    token: TokenOption = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Listen beyond loopback without a token.")
    ] = False,
    run_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time limit of one run.")
    ] = 600,
    idle_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Drop a client that stalls this long.")
    ] = 30,
    memory: Annotated[
        int, typer.Option(min=1, metavar="MIB", help="The device memory of one session.")
    ] = 4096,
) -> None:
    """Serve a device to other processes and machines."""
    from vtasim.agent import board_server
    from vtasim.rpc import Server, ServerSettings
    from vtasim.rpc.address import bound_address
    from vtasim.rpc.foreground import serving
    from vtasim.rpc.workers import serve_in_workers
    from vtasim.timing import load_timing

    if simulated != VirtualOptions() and not (
        simulated.virtual and devices.backend == Backend.PYNQ
    ):
        raise VtaError("a virtual board needs both --backend pynq and --virtual")
    source = context.get_parameter_source("timing")
    is_timed = devices.backend == Backend.PYNQ and source and source.name != "DEFAULT"
    if is_timed and not simulated.virtual:
        raise VtaError("a board is timed by the clock; drop --timing, or add --virtual")
    hidden = load_timing(devices.timing) if is_timed else None
    if devices.waves and workers > 1:
        raise VtaError("several workers cannot share one --waves file; use one worker")
    design = load_config(config)
    settings = ServerSettings(
        host=host,
        port=port,
        tracker=tracker,
        key=key,
        advertise=advertise,
        token=token,
        no_token=no_token,
        run_seconds=run_timeout,
        idle_seconds=idle_timeout,
        memory_bytes=memory << 20,
    )
    of_workers = [settings.for_worker(worker) for worker in range(workers)]

    def make_server(listener: "socket.socket", on_overrun: Callable[[], None]) -> Server:
        worker = listeners.index(listener)
        own = of_workers[worker]
        if devices.backend != Backend.PYNQ:
            device, backend = devices.create(design), devices.backend
            return Server(device, backend, own, on_overrun=on_overrun, listener=listener)
        devices.refuse_flags_of_other_backends()
        board = _board(simulated, design, run_timeout, hidden, worker)
        return board_server(board, own, on_overrun=on_overrun, listener=listener)

    def announce() -> None:
        for listener in listeners:
            print(f"{devices.backend} server listening on {bound_address(listener)}", flush=True)

    with serving(), contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(settings.listen(worker)) for worker in range(workers)]
        serve_in_workers(make_server, listeners, announce)


def _board(
    simulated: VirtualOptions, design: "Config", timeout: float, timing: "Timing | None", seed: int
) -> "Board":
    """Clients check their programs themselves, before they send them."""
    from vtasim.agent.virtual import VirtualBoard
    from vtasim.board import Board

    if not simulated.virtual:
        return Board(check=False, timeout=timeout)
    return VirtualBoard(
        simulated.fabric,
        simulated.board.lower(),
        assumed=design,
        faults=simulated.inject or (),
        check=False,
        timeout=timeout,
        timing=timing,
        seed=seed,
    )
