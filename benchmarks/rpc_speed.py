"""What distance adds to a run."""

import numpy as np

from benchmarks.harness import Figure, best_seconds, report
from tests.support.services import Service
from vtasim import rpc
from vtasim.compiler import resnet18_layer
from vtasim.fsim import Fsim
from vtasim.isa import Config, Loaded, execute


def measure() -> list[Figure]:
    config = Config()
    layer = resnet18_layer("C2")
    program, example = layer.compile(config), layer.example(config)
    times = {}
    with Service("server", "--port", 0) as server, rpc.connect(server.address) as remote:
        for _ in range(10):  # alternating, so that both sides meet the same noise
            for side, device in (("local", Fsim(config)), ("remote", remote)):
                outputs, _ = execute(device, program, example.inputs)
                assert np.array_equal(outputs["output"], example.expected)
                with Loaded(device, program.with_data(example.inputs)) as loaded:
                    times.setdefault((side, "run"), []).append(best_seconds(loaded.run, 20))
                whole = best_seconds(lambda d=device: execute(d, program, example.inputs), 20)
                times.setdefault((side, "all"), []).append(whole)

    def ratio(what: str) -> float:
        return min(times["remote", what]) / min(times["local", what])

    return [
        Figure("a remote run of C2 on fsim, over a local one", ratio("run"), "x", at_most=3),
        Figure(
            "the same with allocating, writing warm data and reading", ratio("all"), "x", at_most=3
        ),
    ]


if __name__ == "__main__":
    report(measure())
