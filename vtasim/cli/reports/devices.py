"""Saying which device gave a figure."""

from typing import TYPE_CHECKING, Any

from vtasim.cli.reports.terminal import note

if TYPE_CHECKING:
    from vtasim.isa import Device


def describe_device(device: "Device") -> dict[str, Any]:
    """For JSON. `name` says the same in words."""
    from vtasim.isa import traits_of

    traits, address = traits_of(device), getattr(device, "address", None)
    timing = traits.timing and traits.timing.label
    if traits.backend == "pynq":
        from vtasim.board.boards import board_text

        name = board_text(traits.board, traits.virtual, traits.bitstream)
    else:
        name = traits.backend + f" ({timing} timing)" * bool(timing)
    return {
        "name": name + f" at {address}" * bool(address),
        "backend": traits.backend,
        "timing": timing,
        "board": traits.board,
        "bitstream": traits.bitstream,
        "virtual": traits.virtual,
        "server": address and str(address),
    }


def heading(design: str, devices: str) -> str:
    return f"design {design} on {devices}"


def note_if_virtual(device: dict[str, Any]) -> None:
    from vtasim.isa.device import times_its_host

    if virtual := device["virtual"]:
        whose = "its host's" if times_its_host(virtual) else "a profile's"
        note(f"the board is virtual, so its times are {whose} and say nothing of a real one")
