"""A network's scores on a data set."""

from typing import TYPE_CHECKING

from vtasim.cli.reports.inferences import print_scaling
from vtasim.cli.reports.tables import print_table
from vtasim.display import cell, counted

if TYPE_CHECKING:
    from vtasim.graph import Evaluation


def print_evaluation(result: "Evaluation", title: str) -> None:
    shares = {
        "accuracy on VTA": result.accuracy,
        "accuracy in float": result.float_accuracy,
        "agreement": result.agreement,
    }
    cosines = {"mean cosine": result.cosine, "worst cosine": result.worst_cosine}
    cosines |= {f"mean cosine of {name}": mean for name, mean in [*result.outputs.items()][1:]}
    rows = [(name, f"{share:.2%}") for name, share in shares.items() if share is not None]
    rows += [(name, f"{cosine:.4f}") for name, cosine in cosines.items() if cosine is not None]
    print(f"{cell(title)}, {counted(result.samples, 'sample')}")
    print_table(["measure", "value"], rows)
    if result.held_out:
        print(f"held out: {counted(result.held_out, 'sample')} that the model was calibrated on")
    print_scaling(result.scaling)
    if result.worst_sample:
        print(f"the worst sample is {cell(result.worst_sample)}")
    if result.labelled_by:
        print(f"the classes are from {cell(result.labelled_by)}")
