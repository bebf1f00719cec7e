"""What an inference gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from vtasim.display import Table, card, counted, milliseconds, percent
from vtasim.graph.ir import FLOAT, Array, Call, Node, Product, Scan, Wide
from vtasim.graph.runtime.executable import Executable, Launch, Layer, shared_out
from vtasim.isa import Result
from vtasim.timing.parameters import USUAL_CLOCK_HZ

_MOST_SATURATED = 0.01


@dataclass
class LayerReport:
    """`placement` is "vta", "host", or "vta+host" where the host drives a loop of products.

    `seconds` is the device's own time. `host_seconds` is the host's work on the layer's values,
    and `host_bytes` what it moved to and from the device. `cycles` is None on the host, and where
    the device does not count them. `precision` is "int8", "wide", "int16" or "exact", and "float"
    on the host. `counters` are the device's, summed over the layer's runs. `saturated` is the share
    of the values that a "quantise" step found well beyond the range of calibration.

    Layers that run in one launch share its cycles and seconds as the timing model says: each has
    the time from the last store of the layer before to its own.
    """

    name: str
    operator: str
    placement: str
    reason: str = ""
    schedule: str | None = None
    runs: int = 0
    cycles: int | None = None
    utilisation: float | None = None
    seconds: float = 0.0
    host_seconds: float = 0.0
    host_bytes: int = 0
    precision: str = FLOAT
    counters: dict[str, int] = field(default_factory=dict)
    saturated: float = 0.0


@dataclass(frozen=True)
class Inference:
    """The model's outputs by name, in its order, and what each layer cost."""

    outputs: dict[str, Array]
    layers: list[LayerReport]
    #: How many times the device was started.
    launches: int = 0
    #: What the model's random numbers, if any, were drawn from.
    seed: int = 0

    @property
    def output(self) -> Array:
        """The first output."""
        return next(iter(self.outputs.values()))

    @property
    def cycles(self) -> int | None:
        counts = [layer.cycles for layer in self.layers if layer.runs]
        return None if None in counts else sum(filter(None, counts))

    @property
    def warning(self) -> str | None:
        """What a user must be told, if anything."""
        worst = max(self.layers, key=lambda layer: layer.saturated, default=None)
        if not worst or worst.saturated <= _MOST_SATURATED:
            return None
        return (
            f"values of {worst.name!r} are beyond the range that calibration saw, and are clipped. "
            "Calibrate on samples like the inputs"
        )

    def __repr__(self) -> str:
        cycles = "" if self.cycles is None else f", {self.cycles:,} cycles"
        outputs = counted(len(self.outputs), "output")
        return f"<Inference: {outputs}, {placements(self.layers)}{cycles}>"

    def _repr_html_(self) -> str:
        facts = {
            "cycles": self.cycles,
            "launches": self.launches,
            "device time": milliseconds(sum(layer.seconds for layer in self.layers)),
            "host time": milliseconds(sum(layer.host_seconds for layer in self.layers)),
        }
        outputs = [(name, array.shape, array.dtype) for name, array in self.outputs.items()]
        layers = [
            [
                *(layer.name, layer.operator, layer.placement, layer.precision, layer.cycles),
                *(percent(layer.utilisation), milliseconds(layer.host_seconds)),
            ]
            for layer in (self.layers[place] for place in costliest_first(self.layers))
        ]
        headers = ["operator", "placement", "precision", "cycles", "utilisation", "host time"]
        return card(
            f"Inference of {placements(self.layers)}",
            self.warning,
            facts,
            Table(["output", "shape", "type"], outputs),
            Table(["costliest layer", *headers], layers),
        )


def placements(layers: Sequence[LayerReport]) -> str:
    on_vta = sum(layer.placement != "host" for layer in layers)
    return f"{counted(len(layers), 'layer')} ({on_vta:,} on VTA)"


def costliest_first(layers: Sequence[LayerReport]) -> list[int]:
    """The layers' places, by the host's time plus VTA's. A simulator's cycles give VTA's."""

    def seconds(layer: LayerReport) -> float:
        on_device = layer.seconds if layer.cycles is None else layer.cycles / USUAL_CLOCK_HZ
        return layer.host_seconds + on_device

    return sorted(range(len(layers)), key=lambda place: -seconds(layers[place]))


class Reports:
    """Collects the layers' reports during one inference."""

    def __init__(self, executable: Executable) -> None:
        self.of = {layer: blank_report(layer) for layer in executable.layers}
        self._peak, self._launches = 2 * executable.config.multipliers, 0

    def add(self, launch: Launch, result: Result, ends: Sequence[float]) -> None:
        """Each of the launch's layers ends this far through it."""
        self._launches += 1
        shares = shared_out(result.cycles or 0, ends)
        for layer, start, end, share in zip(launch.layers, [0, *ends], ends, shares, strict=False):
            report = self.of[layer]
            report.runs += 1
            report.seconds += result.seconds * (end - start)
            counters = layer.counters if launch.layers[1:] else result.counters
            report.counters = {k: report.counters.get(k, 0) + n for k, n in counters.items()}
            if result.cycles is not None:
                report.cycles = (report.cycles or 0) + share

    def inference(self, outputs: dict[str, Array], seed: int) -> Inference:
        for layer, report in self.of.items():
            if report.cycles:
                report.utilisation = layer.operations * report.runs / self._peak / report.cycles
        return Inference(outputs, list(self.of.values()), self._launches, seed)


def blank_report(layer: Layer) -> LayerReport:
    node = layer.node
    report = LayerReport(node.name, node.label, "vta", node.reason, layer.schedule)
    report.precision = node.precision
    if node.is_on_host:
        report.placement = "host"
    elif not layer.program:
        report.cycles, report.reason = 0, "its tensors share their bytes, with no copy"
    elif node.is_driven:
        report.placement, report.reason = "vta+host", _hosts_part(node)
    return report


def _hosts_part(node: Node) -> str:
    match node:
        case Scan():
            return "VTA multiplies at each step, and the host applies sigmoid and tanh"
        case Call():
            return "the host packs the kernel's tensors, which do not lie as the layers' do"
        case Product(rows=Wide()):
            return "the host scales each row, and joins the sums' bytes"
    return "the host packs the second operand as weights"
