"""A finished sweep, and what it has to say."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vtasim.display import Table, card, counted, joules, milliseconds, percent
from vtasim.estimate import Chip, Costs
from vtasim.isa import Config
from vtasim.sweep.point import Point
from vtasim.sweep.ranking import NEGLIGIBLE, USUAL_CHIP, share_of

RESOURCES = {"luts": "LUTs", "flip_flops": "flip-flops", "dsps": "DSPs", "brams": "block RAMs"}
NOT_A_NETWORK = (
    "These are single layers, each counted once and run alone, so their sum is not a network's "
    "total, and may rank designs differently. For a total, name a network, such as resnet18."
)
_LEAST_DECIMALS, _SIGNIFICANT_DIGITS = 2, 3


@dataclass(frozen=True, eq=False)
class Sweep:
    """`points` are in the grid's order. `networks` is empty for a sweep of single layers.

    `resumed` is how many of the points an earlier sweep had measured.
    """

    points: list[Point]
    networks: list[str]
    base: Config
    chip: Chip | None
    costs: Costs
    resumed: int = 0

    @property
    def recommended(self) -> Point | None:
        """The smallest design that fits and is as quick as any, or within a hundredth of that."""
        return next((point for point in self.points if point.recommended), None)

    @property
    def title(self) -> str:
        chip = f" for {self.chip.name}" if self.chip else ""
        return f"{', '.join(self.networks) or 'single layers'}{chip}"

    def config_of(self, point: Point) -> Config:
        """A point's design. Its `to_json` is the `vta_config.json`."""
        sizes = Config.from_name(point.design)
        return dataclasses.replace(sizes, hw_ver=self.base.hw_ver, target=self.base.target)

    def quickest_first(self) -> list[Point]:
        """The points that ran."""
        ran = (point for point in self.points if point.reason is None)
        return sorted(ran, key=lambda point: point.comparable(point.seconds))

    def verdict(self) -> str:
        """The recommendation, or why there is none."""
        best, ran = self.recommended, self.quickest_first()
        if not ran:
            return "No design of the grid runs this work."
        if not best:
            smallest = min(ran, key=lambda point: share_of(point, self.chip))
            return (
                f"No design fits. The nearest is {describe(smallest)}, with an estimated "
                f"{self._binding(smallest)}. Try a smaller block or smaller scratchpads."
            )
        measure = "" if self.networks else " for each image"
        rivals = "the designs that fit" if self.chip else "these designs"
        return (
            f"Recommended: {describe(best)}. It takes {best.cycles:,} cycles and, by estimate, "
            f"{milliseconds(best.seconds or 0)} with the host's work, "
            f"{joules(best.energy_joules or 0)} and {self._binding(best)}. "
            f"None of {rivals} is more than {NEGLIGIBLE:.0%} quicker{measure}."
        )

    def _binding(self, point: Point) -> str:
        assert point.area
        chip = self.chip or USUAL_CHIP
        shares = chip.shares(point.area)
        resource = max(shares, key=shares.__getitem__)
        used = f"{amount(getattr(point, resource))} {RESOURCES[resource]}"
        return f"{used} of the {amount(getattr(chip, resource))} in {chip.name}"

    def caveats(self) -> list[str]:
        """What a reader must know before acting on the figures."""
        found, best, chip = [] if self.networks else [NOT_A_NETWORK], self.recommended, self.chip
        if len(self.networks) > 1:
            found.append("Totals are for one run of each network.")
        timings = {"pynq" if point.latency is None else "rtl" for point in self.points}
        found.append(
            f"Cycles are the timing model's, under {' and '.join(sorted(timings))} timing."
        )
        found.append(
            f"Time is for a clock of {self.costs.clock_mhz:g} MHz. Area, energy and the host's "
            "time are estimates, and the energy is the device's alone."
        )
        if partial := sum(bool(point.refused_layers) for point in self.points):
            found.append(
                f"Some layers are too large for {counted(partial, 'design')}, whose cycles and "
                "energy leave them out, and whose time has them on the host."
            )
        if any(point.latency is None and "+" in point.design for point in self.quickest_first()):
            found.append(
                "The pynq timing is fitted to the published bitstream, which has no extensions, so "
                "the cycles of a design that has some are a guess. Use --timing rtl for those."
            )
        if best and best.refused_layers:
            found.append(refusal(best))
        if best and chip and chip.port_bits and best.bus_bits > chip.port_bits:
            found.append(
                f"A port to DRAM on {chip.name} has {chip.port_bits} bits, so a bus of "
                f"{best.bus_bits} would need several."
            )
        return found

    def table(self, points: Sequence[Point]) -> Table:
        """The memory has a column for each of its settings that varies."""
        memory = {"bus": "bus_bits", "latency": "latency", "bandwidth": "bandwidth"}
        varied = {k: f for k, f in memory.items() if len({getattr(p, f) for p in self.points}) > 1}
        is_batched = any(point.cycles != point.cycles_per_image for point in self.points)
        is_partial = any(point.refused_layers for point in self.points)
        time = _thousandths([point.seconds for point in points])
        energy = _thousandths([point.energy_joules for point in points])
        totalled = self.networks if len(self.networks) > 1 else []

        def cells(point: Point) -> dict[str, object]:
            return {
                "design": point.short_name,
                **{header: getattr(point, name) for header, name in varied.items()},
                "cycles": point.cycles,
                **({"for each image": point.cycles_per_image} if is_batched else {}),
                "mark": _mark(point),
                **({"layers left out": len(point.refused_layers)} if is_partial else {}),
                "est. ms": time(point.seconds),
                "est. mJ": energy(point.energy_joules),
                f"est. % of {'chip' if self.chip else USUAL_CHIP.name}": (
                    f"{100 * share_of(point, self.chip):,.0f}"
                ),
                **{f"est. {RESOURCES[r]}": amount(getattr(point, r)) for r in RESOURCES},
                "utilisation": percent(point.utilisation),
                "multipliers": point.multipliers,
                "scratchpad bytes": point.scratchpad_bytes,
                **{f"{name} cycles": point.network_cycles.get(name) for name in totalled},
            }

        rows = [cells(point) for point in points]
        return Table([*rows[0]] if rows else ["design"], [[*row.values()] for row in rows])

    def left_out(self) -> Table:
        reasons = {point.short_name: point.reason for point in self.points if point.reason}
        return Table(["left out", "reason"], list(reasons.items()))

    def __repr__(self) -> str:
        best = f", best {describe(self.recommended)}" if self.recommended else ""
        return f"<Sweep of {self.title}: {counted(len(self.points), 'point')}{best}>"

    def _repr_html_(self) -> str:
        shown = sorted(self.quickest_first(), key=lambda point: not point.pareto)
        return card(f"Sweep of {self.title}", self.verdict(), *self.caveats(), self.table(shown))


def describe(point: Point) -> str:
    """The design and its memory."""
    memory = [f"a {point.bus_bits}-bit bus"]
    memory += [f"a latency of {point.latency:,}"] if point.latency else []
    memory += [f"at most {point.bandwidth:,} bytes a cycle"] if point.bandwidth else []
    listed = " and ".join(filter(None, (", ".join(memory[:-1]), memory[-1])))
    return f"{point.short_name} with {listed}"


def amount(count: float) -> str:
    """Of a resource. Block RAMs come in halves."""
    return f"{count:,.1f}".removesuffix(".0")


def _thousandths(column: Sequence[float | None]) -> Callable[[float | None], str]:
    """A format with enough decimals to tell the column's smallest values apart."""
    least = 1e3 * min(filter(None, column), default=1)
    decimals = max(_LEAST_DECIMALS, _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(least)))
    return lambda value: f"{1e3 * (value or 0):,.{decimals}f}"


def refusal(point: Point) -> str:
    names = ", ".join(map(repr, point.refused_layers))
    return f"{point.short_name} leaves to the host: {names}." if names else ""


def _mark(point: Point) -> str:
    if point.pareto:
        return "best" if point.recommended else "front"
    return "too big" if point.fits is False else ""
