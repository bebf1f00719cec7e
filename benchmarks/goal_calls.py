"""What `goals.py` times inside a version's own process. It imports only the public API."""

import time
import warnings

import numpy as np
import onnxruntime

from vtasim.compiler import resnet18_layer
from vtasim.fsim import Fsim
from vtasim.graph import compile_model
from vtasim.isa import Config
from vtasim.schedules import best_schedule

_ROUNDS = 30


def best_times(*actions) -> list[float]:
    """Taking turns, so that a busy machine slows each alike. Each is warmed just before."""
    times = np.empty((_ROUNDS, len(actions)))
    for row in times:
        for place, action in enumerate(actions):
            action()
            start = time.thread_time()
            action()
            row[place] = time.thread_time() - start
    return times.min(axis=0).tolist()


def warm_seconds(
    path: str, rival: str, samples: str, precision: str, design: str = ""
) -> list[float]:
    """Of a run on fsim, and of onnxruntime's run of the rival, both on the first sample."""
    warnings.simplefilter("ignore")  # Random weights leave some channels far off.
    with np.load(samples) as arrays:
        feeds = [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
    options, config = onnxruntime.SessionOptions(), Config.load(design) if design else Config()
    options.intra_op_num_threads = 1
    model, feed = compile_model(path, feeds, config, precision=precision), feeds[0]
    theirs = onnxruntime.InferenceSession(rival, options)
    with Fsim(config) as device, model.open(device) as session:
        times = best_times(lambda: session.run(feed), lambda: theirs.run(None, feed))
        assert model.verify(feed, session.run(feed)), "fsim differs from NumPy"
    return times


def first_run_seconds(path: str, image: str) -> list[float]:
    """Of the first run on a new device, which has recorded and planned nothing."""
    warnings.simplefilter("ignore")
    feed, times = np.load(image), []
    model = compile_model(path, [feed], precision="fast")
    for _ in range(_ROUNDS // 3):
        with Fsim() as device, model.open(device) as session:
            start = time.thread_time()
            session.run(feed)
            times.append(time.thread_time() - start)
    return [min(times)]


def compile_seconds(shipped: bool) -> list[float]:
    """Of each of the ten layers' first compile. C1 goes before them, and pays for the imports."""
    config, times = Config(), []
    for number in range(1, 12):
        layer = resnet18_layer(f"C{number}")
        schedule = best_schedule(layer, config) if shipped else None
        start = time.thread_time()
        layer.compile(config, schedule)
        times.append(time.thread_time() - start)
    return times[1:]
