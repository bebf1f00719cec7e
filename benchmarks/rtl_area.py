"""Area and the slowest path on an XC7Z020 by Yosys, for the default design, `plus` and `rows`."""

from benchmarks.harness import Figure, report
from hw.syn.synthesise import PERIOD_NS, RESOURCES, XC7Z020, synthesise
from tests.support.designs import DEFAULT, PLUS, ROWS

MOST_LUTS_WITH_ROWS = 45_000


def measure() -> list[Figure]:
    figures, slowest = [], {}
    for name, config in (("default", DEFAULT), ("plus", PLUS), ("rows", ROWS)):
        found = synthesise(config)
        slowest[name] = found.paths[0].nanoseconds
        limits, period = XC7Z020, PERIOD_NS
        if config == ROWS:
            limits, period = [MOST_LUTS_WITH_ROWS, *XC7Z020[1:]], min(period, slowest["plus"])
        for resource, used, most in zip(RESOURCES, found.area, limits, strict=True):
            figures.append(Figure(f"{name}: {resource}", used, at_most=most))
        figures.append(Figure(f"{name}: the slowest path", slowest[name], "ns", at_most=period))
    return figures


if __name__ == "__main__":
    report(measure())
