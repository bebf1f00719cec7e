"""The flags that choose single layers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.flags.named_operators import EXAMPLES
from vtasim.errors import VtaError

if TYPE_CHECKING:
    from vtasim.compiler import Conv2D, Operator
    from vtasim.isa import Config

OperatorsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="KIND:SHAPE", help="Any operator that `bench` has; repeatable."),
]


def parse_operators(texts: list[str] | None) -> dict[str, "Operator"]:
    """A user's kernel comes before an example of `bench` that has its name."""
    from vtasim.compiler.registry import OPERATORS, parse_operator

    chosen = {}
    for number, text in enumerate(texts or [], start=1):
        kind, _, shape = text.partition(":")
        kind = kind.strip().lower()
        example = EXAMPLES.get(kind)
        if example and (kind not in OPERATORS or example.kind == kind):
            chosen[f"{kind}-{number}"] = example.amended(shape)
        elif kind in OPERATORS:
            chosen[f"{kind}-{number}"] = parse_operator(kind, shape)
        else:
            known = ", ".join({**OPERATORS, **EXAMPLES})
            raise VtaError(
                f"there is no operator {kind!r}; use one of {known}, "
                "or name the file that defines it with --kernels"
            )
    return chosen


@dataclass(frozen=True)
class LayerOptions:
    layer: Annotated[
        list[str] | None,
        typer.Option(metavar="C1..C11", help="A ResNet-18 layer; repeatable. [default: all]"),
    ] = None
    workload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SHAPE",
            help="Such as height=56,width=56,in_filter=64,out_filter=64,hkernel=3,wkernel=3,"
            "hpad=1,wpad=1; repeatable.",
        ),
    ] = None

    def convolutions(self, config: "Config") -> dict[str, "Conv2D"]:
        """By name. ResNet-18's layers take the design's batch."""
        from vtasim.compiler import Conv2D, resnet18_layer
        from vtasim.compiler.ops.resnet18 import RESNET18_LAYERS

        workloads = self.workload or []
        names = [name.strip().upper() for given in self.layer or [] for name in given.split(",")]
        if not names and not workloads:
            names = list(RESNET18_LAYERS)
        chosen = {name: resnet18_layer(name, config.batch) for name in names}
        for number, text in enumerate(workloads, start=1):
            chosen[f"W{number}"] = Conv2D.parse(text)
        return chosen
