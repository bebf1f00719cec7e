from typing import Annotated

import typer


def command(
    host: Annotated[str, typer.Option(help="Listen here; 0.0.0.0 is everywhere.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")] = 9190,
) -> None:
    """Lease devices to clients, in TVM's tracker protocol."""
    from vtasim.rpc import Tracker
    from vtasim.rpc.foreground import serving

    with serving():
        tracker = Tracker(host, port)
        print(f"tracker listening on {tracker.address}", flush=True)
        tracker.serve_forever()
