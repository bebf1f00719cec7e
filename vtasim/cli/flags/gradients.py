"""The flags that say which gradient to take, and where it goes."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vtasim.cli.flags.common import JsonFlag
from vtasim.cli.flags.networks import ForceFlag
from vtasim.errors import VtaError
from vtasim.files import note_input

if TYPE_CHECKING:
    from vtasim.data.arrays import Array
    from vtasim.data.signature import Input
    from vtasim.graph import CompiledModel
    from vtasim.graph.frontend.onnx_file import OnnxModel


@dataclass(frozen=True)
class GradientOptions:
    wrt: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="An input, weight or other tensor; repeatable. [default: every float input]",
        ),
    ] = None
    index: Annotated[
        int | None, typer.Option("--class", metavar="N", help="Sum only this class of the output.")
    ] = None
    seed: Annotated[
        Path | None, typer.Option(metavar="F.npy", help="Multiply the output by this, then sum.")
    ] = None
    out: Annotated[
        Path | None, typer.Option(metavar="G.npz", help="Write each gradient under its name.")
    ] = None
    saliency: Annotated[
        Path | None, typer.Option(metavar="F.png", help="Draw the gradient of a picture.")
    ] = None
    save: Annotated[
        Path | None, typer.Option(metavar="F.vta", help="Write the compiled gradient model.")
    ] = None
    export: Annotated[
        Path | None, typer.Option(metavar="F.onnx", help="Write it as ONNX, to tune or profile.")
    ] = None
    force: ForceFlag = False
    as_json: JsonFlag = False

    def seed_for(self, wanted: "Input") -> "Array":
        from vtasim.cli.runs.gradients import class_seed
        from vtasim.data.input_files import read_npy
        from vtasim.data.signature import checked

        if not self.seed:
            return class_seed(wanted.fixed_shape(), self.index)
        if self.index is not None:
            raise VtaError("--seed and --class both say what to sum; give one of them")
        note_input(self.seed)
        if (array := read_npy(self.seed)) is None:
            raise VtaError(f"{self.seed} is not a .npy array; give one of {wanted.shape}")
        return checked([wanted], array)[wanted.name]

    def picture_among(self, model: "CompiledModel | OnnxModel") -> "Input | None":
        """The input that --saliency draws."""
        from vtasim.cli.runs.gradients import gradient_names

        if not self.saliency:
            return None
        for one in model.inputs:
            is_picture = len(one.shape) == 4 and {1, 3} & {one.shape[1], one.shape[3]}
            if is_picture and one.name in gradient_names(model.metadata):
                return one
        raise VtaError("--saliency needs an input that is a picture; name one with --wrt")
