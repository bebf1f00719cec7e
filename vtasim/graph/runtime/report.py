"""What an inference gives back."""

from __future__ import annotations

from dataclasses import dataclass, field

from vtasim.graph.ir import FLOAT, Array

_MOST_SATURATED = 0.01


@dataclass
class LayerReport:
    """`placement` is "vta", "host", or "vta+host" where the host drives a loop of products.

    `seconds` is the device's own time. `host_seconds` is the host's work on the layer's values,
    and `host_bytes` what it moved to and from the device. `cycles` is None on the host, and where
    the device does not count them. `precision` is "int8", "wide", "int16" or "exact", and "float"
    on the host. `counters` are the device's, summed over the layer's runs. `saturated` is the share
    of the values that a "quantise" step found well beyond the range of calibration.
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

    @property
    def output(self) -> Array:
        """The first output."""
        return next(iter(self.outputs.values()))

    @property
    def cycles(self) -> int | None:
        counts = [layer.cycles for layer in self.layers if layer.runs]
        return None if None in counts else sum(filter(None, counts))

    @property
    def launches(self) -> int:
        """How many times the device was started."""
        return sum(layer.runs for layer in self.layers)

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
