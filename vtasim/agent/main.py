"""The command line of the one-file agent. It must get as far as its errors on a bare Python."""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING

from vtasim import __version__
from vtasim.errors import VtaError
from vtasim.streams import safe_streams

if TYPE_CHECKING:
    from vtasim.rpc import ServerSettings

_PYNQ_PYTHON = "/usr/local/share/pynq-venv/bin/python3"
_TOKEN_FILE = "/etc/vtasim-agent.env"
_SERVING_FLAGS = ("tracker", "key", "host", "port", "advertise", "run_timeout", "state")

_UNIT = """\
[Unit]
Description=vtasim agent
Wants=network-online.target
After=network-online.target pl_server.service

[Service]
Environment=XILINX_XRT=/usr
# Holds the line VTASIM_TOKEN=..., and should be readable by root alone.
EnvironmentFile=-{token_file}
StateDirectory=vtasim
WorkingDirectory=/var/lib/vtasim
ExecStart={command}
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Serve this board's VTA to vtasim.")
    add = parser.add_argument
    add("--version", action="version", version=f"vtasim agent {__version__}")
    add("--tracker", metavar="HOST:PORT", help="offer the board at this tracker")
    add("--key", help="what clients ask for")
    add("--host", help="listen here; 0.0.0.0 is everywhere (default: 127.0.0.1)")
    add("--port", type=int, help="0 takes a free one (default: 9091; 0 with --tracker)")
    add("--advertise", metavar="HOST[:PORT]", help="what the tracker gives clients")
    add("--token", help="the shared token (default: $VTASIM_TOKEN)")
    add("--no-token", action="store_true", help="listen beyond loopback without a token")
    add("--run-timeout", type=float, metavar="SECONDS", help="for one run (default: 600)")
    add("--state", metavar="FOLDER", help="keeps the last bitstream (default: /var/lib/vtasim)")
    add("--systemd", action="store_true", help="print a unit that serves with these flags")
    flash = parser.add_subparsers(dest="command").add_parser(
        "flash", help="load a bitstream and test it, instead of serving"
    )
    add = flash.add_argument
    add("file", nargs="?", help="a .bit or .bin (default: the published one)")
    add("--config", metavar="FILE|NAME", help="a vta_config.json or a design's name")
    add("--sha256", metavar="HEX", help="the hash that the file must have")
    add("--assume-vta", action="store_true", help="even if it does not look like a VTA")
    add("--mirror", metavar="URL", default=os.environ.get("VTASIM_MIRROR"))
    return parser


def _settings(options: argparse.Namespace, token: str | None) -> ServerSettings:
    from vtasim.rpc import ServerSettings

    names = ("tracker", "key", "host", "port", "advertise", "no_token")
    given = {name: getattr(options, name) for name in names}
    given["run_seconds"] = options.run_timeout
    return ServerSettings(token=token, **{k: v for k, v in given.items() if v is not None})


def _quoted(word: str) -> str:
    """One word of an ExecStart line, safe from systemd's specifiers, variables and escapes."""
    if not word.isprintable():
        raise VtaError(f"{word!r} cannot go into a unit; leave out its control characters")
    for special in '\\"':
        word = word.replace(special, "\\" + special)
    return '"' + word.replace("%", "%%").replace("$", "$$") + '"'


def _print_unit(options: argparse.Namespace) -> None:
    if options.token:
        raise VtaError(f"anyone can read a unit; put VTASIM_TOKEN=... in {_TOKEN_FILE} instead")
    _settings(options, token="comes from the file")
    words = [_PYNQ_PYTHON, os.path.abspath(sys.argv[0]), *["--no-token"] * options.no_token]
    options.state = options.state and os.path.abspath(options.state)
    for name in _SERVING_FLAGS:
        if getattr(options, name) is not None:
            words.append(f"--{name.replace('_', '-')}={getattr(options, name)}")
    print(_UNIT.format(token_file=_TOKEN_FILE, command=" ".join(map(_quoted, words))))


def _serve(options: argparse.Namespace) -> None:
    from vtasim.agent import board_server
    from vtasim.board.device import STATE_FOLDER, Board
    from vtasim.rpc.foreground import serving

    settings = _settings(options, options.token or os.environ.get("VTASIM_TOKEN"))
    with serving(), settings.listen() as listener:
        board = Board(
            state=options.state or STATE_FOLDER, check=False, timeout=settings.run_seconds
        )
        server = board_server(board, settings, listener=listener, on_overrun=lambda: os._exit(1))
        print(f"{board.facts.title} agent listening on {server.address}", flush=True)
        server.serve_forever()


def _note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _flash(options: argparse.Namespace) -> None:
    from vtasim.agent import default_bitstream, flashing
    from vtasim.board.device import STATE_FOLDER, Board
    from vtasim.isa import Config

    given = flashing.read_bitstream(options.file, options.sha256) if options.file else None
    config = Config.load(options.config) if options.config else Config()
    with Board(state=options.state or STATE_FOLDER) as board:
        chosen = given or default_bitstream(
            board, config, mirror=options.mirror, sha256=options.sha256, progress=_note
        )
        board.flash(chosen, config, force=True, assume_vta=options.assume_vta or not given)
        print(flashing.outcome(board, config, flashed=True))


def main() -> None:
    with safe_streams():
        _run(_parser().parse_args())


def _run(options: argparse.Namespace) -> None:
    try:
        (_flash if options.command else _print_unit if options.systemd else _serve)(options)
    except VtaError as error:
        sys.exit(f"error: {error}")
    except ImportError as error:
        sys.exit(
            f"error: the pynq environment is missing ({error}). Run the agent from root's login "
            f"shell (`sudo -i`), or with XILINX_XRT=/usr and {_PYNQ_PYTHON}"
        )
    except KeyboardInterrupt:
        sys.exit(130)
