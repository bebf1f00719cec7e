"""A model whose weights are on a device."""

import contextlib
import itertools
import time
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vtasim.data.signature import Feed, Input, checked
from vtasim.errors import DeviceError
from vtasim.fsim.device import Fsim, WatchedResult
from vtasim.graph import ir
from vtasim.graph.accuracy.validity import Sighting, Validity, extremes
from vtasim.graph.errors import AccuracyWarning
from vtasim.graph.ir import Array, Arrays
from vtasim.graph.reference.interpreter import evaluate, require_shape, seeded
from vtasim.graph.reference.recurrence import turns
from vtasim.graph.runtime import converts
from vtasim.graph.runtime.executable import Conversion, Executable, HostStep, Launch, Loop, Step
from vtasim.graph.runtime.report import Inference, Reports
from vtasim.graph.runtime.residence import Residence
from vtasim.isa import Device
from vtasim.isa.guard import Guard
from vtasim.timing import RtlTiming, timing_of


class _Run(NamedTuple):
    #: The host's tensors.
    live: dict[str, Array]
    #: Those of the dimensions that vary.
    sizes: dict[str, int]
    reports: Reports
    seen: Sighting


class Session(contextlib.AbstractContextManager["Session"]):
    """Made by `CompiledModel.open`. It sends the weights once, and frees them when closed."""

    def __init__(self, executable: Executable, device: Device, validity: Validity | None) -> None:
        self._executable, self._slots = executable, executable.tensors
        self._inputs = [Input(name, *self._slots[name].value[:2]) for name in executable.inputs]
        self._timing = timing_of(device) or RtlTiming()
        pool = executable.constants
        self._constants = {name: pool[name] for name in pool if not self._slots[name].layout}
        last_user = {name: step for step in executable.steps for name in step.tensors}
        #: The host's tensors that no later step needs.
        self._dead_after: dict[Step, list[str]] = {step: [] for step in executable.steps}
        for name in last_user.keys() - executable.outputs.values():
            self._dead_after[last_user[name]] += [] if self._slots[name].layout else [name]
        self._open, self._seeds = True, itertools.count()
        self._validity, self._watched = validity, validity.watched if validity else ()
        if validity and isinstance(device, Fsim):  # No hardware can report saturation.
            for launch in executable.launches:
                if not launch.layers[0].needs_host:
                    device.watch_saturation(launch.program)
        self._turns = Guard(copyable=True)  # All runs share one stretch of scratch memory.
        with contextlib.ExitStack() as cleanup:
            self._residence = Residence(executable, device, cleanup)
            self._cleanup = cleanup.pop_all()

    def run(self, inputs: Feed, *, check: bool | None = None, seed: int | None = None) -> Inference:
        """`inputs` is an array, or for a model with several inputs, their arrays by name.

        A run that is unlike calibration's is checked against floats, and if its output is lost, it
        raises an `AccuracyError`. With `check`, every run or none is checked. A model that draws
        random numbers takes them from `seed`, which by default counts the session's runs from 0.
        """
        feed = checked(self._inputs, inputs)
        feed = seeded(self._constants, feed, next(self._seeds) if seed is None else seed)
        inference, seen = self._infer(feed)
        if self._validity and check is not False:
            self._validity.require(feed, seen, always=bool(check))
        if inference.warning:
            warnings.warn(inference.warning, AccuracyWarning, stacklevel=2)
        return inference

    def _infer(self, feed: Arrays) -> tuple[Inference, Sighting]:
        axes = (zip(self._slots[n].value.dims, x.shape, strict=False) for n, x in feed.items())
        sizes = {dim.name: size for dim, size in itertools.chain(*axes) if dim}
        seen = Sighting({name: x for name, x in feed.items() if name in self._watched}, {})
        run = _Run({**self._constants, **feed}, sizes, Reports(self._executable), seen)
        with self._turns:
            if not self._open:
                raise DeviceError("the session is closed; open the model on the device again")
            self._take(self._executable.steps, run)
        outputs = {name: run.live[own] for name, own in self._executable.outputs.items()}
        return run.reports.inference(outputs, int(feed.get(ir.NOISE_SEED, 0))), seen

    def _take(self, steps: Iterable[Step], run: _Run) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step, run)
                case Loop():
                    for turn in turns(run.live[step.count], step.reverse):
                        run.live[step.index] = turn
                        self._take(step.body, run)
                case _:
                    self._compute(step, run)
            for name in self._dead_after.get(step, ()):
                run.live.pop(name, None)

    def _launch(self, launch: Launch, run: _Run) -> None:
        result = self._residence.run(launch, run.sizes)
        run.reports.add(launch, result, launch.ends(self._timing))
        if self._validity and isinstance(result, WatchedResult):
            # Each row has a STORE's index, and how many of its values were highest and lowest.
            rows, totals = result.extremes, np.zeros((len(launch.layers), 2), np.int64)
            np.add.at(totals, np.searchsorted(launch.last_stores, rows[:, 0]), rows[:, 1:])
            for layer, (highest, lowest) in zip(launch.layers, totals.tolist(), strict=True):
                name = layer.node.output
                run.seen.note(name, highest, lowest, self._slots[name].value)

    def _compute(self, step: Conversion | HostStep, run: _Run) -> None:
        node, report, start = step.node, run.reports.of[step.layer], time.perf_counter()
        live, residence, how = run.live, self._residence, ir.quantising(node)
        inputs = [live[name] if name in live else residence.read(name) for name in node.inputs]
        results = evaluate(node, inputs)
        for name, result in zip(node.outputs, results, strict=True):
            if (slot := self._slots[name]).layout:
                residence.write(name, converts.packed(result, slot, how))
            else:
                require_shape(node, slot.value, result)
                live[name] = result
        if how and not how.is_exact:
            report.saturated = converts.saturated_share(inputs[0], how.scales.max())
        if self._validity:
            self._watch(step, [*inputs, *results], run.seen)
        regions = residence.regions
        report.host_bytes += sum(regions[name].nbytes for name in step.tensors if name in regions)
        report.host_seconds += time.perf_counter() - start

    def _watch(self, step: Conversion | HostStep, arrays: Sequence[Array], seen: Sighting) -> None:
        layer, how = step.layer.node, ir.quantising(step.node)
        for name, array in zip(step.tensors, arrays, strict=True):
            slot = self._slots[name]
            if name in self._watched:
                seen.tensors[name] = array
            elif slot.layout and layer.is_driven:  # Its buffers count together, as its output.
                if layer.precision == ir.INT8:
                    seen.add(layer.output, sum(extremes(array)), array.size)
            elif slot.layout and name not in seen.saturated and not (how and how.is_exact):
                seen.note(name, *extremes(array), slot.value)

    def close(self) -> None:
        """Frees all that it holds on the device, which stays open."""
        self.__exit__(None, None, None)

    def __exit__(self, *failure: Any) -> None:
        self._open = False
        self._cleanup.__exit__(*failure)
