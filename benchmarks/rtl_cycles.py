"""The RTL's cycles on the ten layers: TVM's recorded programs if present, or else ours."""

from benchmarks.harness import Figure, recorded_layers, report
from benchmarks.tsim_speed import layer_images
from vtasim.tsim import Tsim


def measure() -> list[Figure]:
    with Tsim() as device:
        cycles = [image.run(device)[1].cycles for image in layer_images()]
    source = "recorded" if recorded_layers() else "compiled"
    return [
        Figure(f"RTL, the {source} C2", cycles[0], "cycles", at_most=550_000),
        Figure(f"RTL, the ten {source} layers", sum(cycles), "cycles", at_most=3_050_000),
    ]


if __name__ == "__main__":
    report(measure())
