"""How well a timing profile fits the times from a board."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vtasim.cli.reports.tables import print_table
from vtasim.cli.reports.terminal import print_json

if TYPE_CHECKING:
    from vtasim.timing import Calibration


def show_fit(fit: "Calibration", names: Sequence[str], as_json: bool) -> None:
    errors, terms = fit.errors(), vars(fit.tvm) if fit.tvm else {}
    results = list(zip(names, fit.measured, fit.fitted, fit.left_out, strict=True))
    if as_json:
        keys = ("program", "measured_cycles", "fitted_cycles", "left_out_cycles")
        listed = [dict(zip(keys, result, strict=True)) for result in results]
        print_json({"parameters": vars(fit.timing), **terms, **errors, "programs": listed})
        return
    print_table(
        ["program", "measured cycles", "fitted", "error", "error when left out"],
        [
            (
                name,
                round(real),
                round(fitted),
                f"{fitted / real - 1:+.1%}",
                f"{blind / real - 1:+.1%}",
            )
            for name, real, fitted, blind in results
        ],
    )
    print()
    values = vars(fit.timing) | terms
    print_table(["parameter", "value"], [(name, f"{v:,.2f}") for name, v in values.items()])
    print(
        f"\nmean error {errors['mean_error']:.1%}; leave-one-out mean error "
        f"{errors['leave_one_out_mean_error']:.1%}, worst {errors['leave_one_out_worst_error']:.1%}"
    )
