"""Fit vtasim's area model to Yosys.

    uv run python -m hw.syn.fit_area [--again] [--yosys PATH]

`areas.csv` lists designs. Each that has no figures yet is synthesised, which takes minutes, and
`--again` does them all, as a change to the RTL needs. Those marked `fit` then give the model's
prices. Those marked `test` take no part, and `benchmarks.area_model` judges it on them.
"""

import argparse
import contextlib
import csv
import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from hw.syn.synthesise import synthesise
from vtasim.cli.reports.terminal import note
from vtasim.errors import VtaError
from vtasim.estimate.area import FITTED, PRICES, Area, parts
from vtasim.isa import Config
from vtasim.parallel.cores import local_cores
from vtasim.parallel.threads import in_threads

AREAS = Path(__file__).with_name("areas.csv")
_DIGITS = 3


class Sample(NamedTuple):
    design: str
    bus_bits: int
    use: str
    area: Area | None

    @property
    def config(self) -> Config:
        return Config.from_name(self.design)


def read_samples() -> list[Sample]:
    _, *rows = csv.reader(AREAS.read_text().splitlines())
    return [
        Sample(design, int(bus), use, Area(*map(json.loads, figures)) if any(figures) else None)
        for design, bus, use, *figures in rows
    ]


def write_samples(samples: list[Sample]) -> None:
    with AREAS.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Sample._fields[:-1], *Area._fields])
        writer.writerows([*sample[:-1], *(sample.area or ())] for sample in samples)


def fit(samples: list[Sample]) -> dict[str, dict[str, float]]:
    """The prices, none below zero, with the least squared relative error.

    Designs with `rows` come second and price only its parts, so they move no other's estimate.
    """
    used = [sample for sample in samples if sample.use == "fit"]
    sizes = [parts(sample.config, sample.bus_bits) for sample in used]
    matrix, prices = np.array([list(row.values()) for row in sizes], float), {}
    has_rows = np.array(["rows" in sample.config.extensions for sample in used])
    of_rows = ~matrix[~has_rows].any(axis=0)
    for resource in FITTED:
        shares = matrix / np.array([[getattr(sample.area, resource)] for sample in used])
        found = np.zeros(len(of_rows))
        for designs, priced in ((~has_rows, ~of_rows), (has_rows, of_rows)):
            found[priced] = nnls(shares[designs][:, priced], 1 - shares[designs] @ found)[0]
        rounded = zip(sizes[0], found.round(_DIGITS).tolist(), strict=True)
        prices[resource] = {part: price for part, price in rounded if price}
    return prices


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m hw.syn.fit_area", description=__doc__.splitlines()[0]
    )
    parser.add_argument("--again", action="store_true", help="synthesise every design afresh")
    parser.add_argument("--yosys", help="a program to run in place of conda-forge's")
    arguments, samples = parser.parse_args(), read_samples()
    if arguments.again:  # Saved first, so that an interrupted run goes on without the flag.
        write_samples(samples := [sample._replace(area=None) for sample in samples])

    def measure(_: None, at: int) -> Area:
        return synthesise(samples[at].config, samples[at].bus_bits, yosys=arguments.yosys).area

    missing = [at for at, sample in enumerate(samples) if not sample.area]
    try:
        for at, area in in_threads(measure, missing, contextlib.nullcontext, local_cores()):
            samples[at] = samples[at]._replace(area=area)
            write_samples(samples)
            note(f"{samples[at].design}, {samples[at].bus_bits}-bit bus: {area}")
    except VtaError as error:
        sys.exit(f"error: {error}")
    PRICES.write_text(json.dumps(fit(samples), indent=2) + "\n")
    note(f"wrote {PRICES}")


if __name__ == "__main__":
    main()
