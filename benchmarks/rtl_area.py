"""Area on an XC7Z020 by Yosys: of the default design, of `plus`, and of each extension."""

from benchmarks.harness import Figure, report
from hw.syn.synthesise import PERIOD_NS, RESOURCES, XC7Z020, synthesise
from vtasim.isa import EXTENSIONS, Config


def measure() -> list[Figure]:
    default = synthesise(Config())
    figures = []
    for name, found in (("default", default), ("plus", synthesise(Config.load("plus")))):
        for resource, used, there in zip(RESOURCES, found.area, XC7Z020, strict=True):
            figures.append(Figure(f"{name}: {resource}", used, at_most=there))
        slowest = found.paths[0].nanoseconds
        figures.append(Figure(f"{name}: the slowest path", slowest, "ns", at_most=PERIOD_NS))
    for extension in EXTENSIONS:
        area = synthesise(Config().with_extensions(extension)).area
        for resource, used, before in zip(RESOURCES, area, default.area, strict=True):
            if used != before:
                figures.append(Figure(f"{extension} adds: {resource}", used - before))
    return figures


if __name__ == "__main__":
    report(measure())
