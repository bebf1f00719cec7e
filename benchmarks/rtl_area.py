"""Area and the slowest path on an XC7Z020 by Yosys, for the default design and for `plus`."""

from benchmarks.harness import Figure, report
from hw.syn.synthesise import PERIOD_NS, RESOURCES, XC7Z020, synthesise
from vtasim.isa import Config


def measure() -> list[Figure]:
    figures = []
    for name, config in (("default", Config()), ("plus", Config.load("plus"))):
        found = synthesise(config)
        for resource, used, there in zip(RESOURCES, found.area, XC7Z020, strict=True):
            figures.append(Figure(f"{name}: {resource}", used, at_most=there))
        slowest = found.paths[0].nanoseconds
        figures.append(Figure(f"{name}: the slowest path", slowest, "ns", at_most=PERIOD_NS))
    return figures


if __name__ == "__main__":
    report(measure())
