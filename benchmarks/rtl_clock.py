"""The clock that the RTL reaches on an ECP5, with and without extensions. It takes an hour."""

from benchmarks.harness import Figure, report
from hw.syn.route import DESIGN, LEAST_MHZ, route
from vtasim.isa import Config


def measure() -> list[Figure]:
    plain = Config.from_name(DESIGN)
    designs = {"1x8": plain, "1x8 with the extensions of `plus`": plain.with_extensions("plus")}
    return [
        Figure(f"{name}, routed", route(config).mhz, "MHz", at_least=LEAST_MHZ)
        for name, config in designs.items()
    ]


if __name__ == "__main__":
    report(measure())
