"""The flags that say how to read samples, and how near to float to stay on them."""

import enum
from typing import Annotated

import typer


class Channels(enum.StrEnum):
    RGB = "rgb"
    BGR = "bgr"


ToleranceOption = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="How far auto may be from float. [default: 0.05, or 0.1 for a gradient]",
    ),
]
MeanOption = Annotated[
    str | None,
    typer.Option(
        metavar="R,G,B", help="Taken from pixels of 0 to 1. [default: the model's metadata]"
    ),
]
StdOption = Annotated[str | None, typer.Option(metavar="R,G,B", help="Divides them after.")]
ChannelsOption = Annotated[
    Channels | None,
    typer.Option(case_sensitive=False, help="The model's order. [default: its metadata, or rgb]"),
]
