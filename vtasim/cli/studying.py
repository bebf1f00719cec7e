"""The flags of the commands that study a network without running it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.networks import DimOption, PinOption, Precision, parse_dims, parse_pins
from vtasim.cli.output import note
from vtasim.display import cell
from vtasim.errors import VtaError

if TYPE_CHECKING:
    from vtasim.graph import Network

NETWORK_HELP = (
    "An ONNX file, a saved model, a SCALE-Sim topology, or one of resnet18, resnet50, "
    "mobilenet_v2, yolov3_tiny, vit_tiny and vit_small."
)
CostsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Your own costs of energy and time; see `vtasim costs`."),
]


@dataclass(frozen=True)
class NetworkOptions:
    dim: DimOption = None
    precision: Annotated[
        Precision | None,
        typer.Option(help="Of a network's layers. Only tuning can take auto. [default: fast]"),
    ] = None
    pin: PinOption = None

    def open(self, source: Path) -> "Network":
        from vtasim.graph import Network

        precision = self.precision and self.precision.value
        network = Network(
            source, dims=parse_dims(self.dim), precision=precision, pins=parse_pins(self.pin)
        )
        for text in network.notes:
            note(cell(text))
        return network

    def require_none(self) -> None:
        """For when the command is given no network."""
        for flag, value in vars(self).items():
            if value:
                raise VtaError(f"--{flag} is for a network; give MODEL.onnx or a name, or drop it")
