"""What can go wrong between two machines. Every error names the server, the step and the cause."""

from __future__ import annotations

from vtasim.errors import ConfigError, DeviceError, ProgramError
from vtasim.isa import Config


class RemoteError(DeviceError):
    """A failure at or on the way to `server` (a device server or a tracker) during `step`."""

    def __init__(self, server: str, step: str, cause: str) -> None:
        super().__init__(server, step, cause)
        self.server: str = server
        self.step: str = step
        self.cause: str = cause

    def __str__(self) -> str:
        return f"{self.server}, step '{self.step}': {self.cause}"


class ConnectionLost(RemoteError):
    """The other side cannot be reached, died or fell silent. Another lease may well work."""


class FellSilent(ConnectionLost):
    """The other side took the connection, and has given no sign of life for a long time."""


class RemoteTimeout(RemoteError):
    """The server ended the session because a run or the session reached its time limit."""


class NoDevice(RemoteError):
    """Nobody serves the key, none of its devices is fit, or none came free in time."""


class WaitedOut(NoDevice):
    """The wait has lasted as long as its caller allowed."""


class AccessDenied(RemoteError):
    """The token or the key is wrong, or the server cannot show that it knows the token."""


class ProtocolMismatch(RemoteError):
    """The other side is not vtasim, is another version of it, or sent a malformed frame."""


class DesignMismatch(RemoteError, ConfigError):
    """The device holds another design; the cause lists the keys that differ."""


class RemoteProgramError(RemoteError, ProgramError):
    """The device found the program at fault, so another device would too. The session goes on."""


class RemoteDeviceError(RemoteError):
    """The device could not do what was asked. The session goes on."""


#: What a server may report, by the name that it sends.
REPORTED = {kind.__name__: kind for kind in RemoteError.__subclasses__()}


def cause_of(error: Exception) -> str:
    """Without the server and the step, for a caller that names the server itself."""
    return error.cause if isinstance(error, RemoteError) else str(error)


def design_mismatch(wanted: Config, held: Config, backend: str) -> str:
    keys = "; ".join(
        f"{key} is {ours} here and {theirs} there"
        for key, (ours, theirs) in wanted.obstacles(held).items()
    )
    change = (
        "load a bitstream of your design with `vtasim flash FILE.bit --config ...`"
        if backend == "pynq"
        else "restart the server with your --config"
    )
    return (
        f"the device holds another design, {held.name} (HW_VER {held.hw_ver}): {keys}. "
        f"Either use the device's values in your --config, or {change}"
    )
