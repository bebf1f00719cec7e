"""A model whose weights are on a device."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

from vtasim.compiler.operator import OUTPUT
from vtasim.errors import DeviceError
from vtasim.fsim.device import Fsim, WatchedResult
from vtasim.graph.errors import AccuracyWarning
from vtasim.graph.interpreter import evaluate, require_shapes, seeded
from vtasim.graph.ir import INT8, NOISE_SEED, Array, Node
from vtasim.graph.ops.conversions import saturated_share
from vtasim.graph.runtime.launches import Itinerary, Launch
from vtasim.graph.runtime.narrow_inputs import packed_input
from vtasim.graph.runtime.plan import Step
from vtasim.graph.runtime.report import Inference, LayerReport, Reports
from vtasim.graph.runtime.residence import Residence
from vtasim.graph.signature import Feed, Input, checked
from vtasim.graph.validity import Sighting, Validity, extremes
from vtasim.isa import Device
from vtasim.isa.guard import Guard
from vtasim.timing import RtlTiming, timing_of


class Session:
    """Made by `CompiledModel.open`. It sends the weights once, and frees them when closed."""

    def __init__(
        self,
        itinerary: Itinerary,
        inputs: Sequence[Input],
        device: Device,
        validity: Validity | None,
    ) -> None:
        self._plan, self._stages, self._inputs = itinerary.plan, itinerary.stages, inputs
        self._config, self._timing = device.config, timing_of(device) or RtlTiming()
        on_host = (stage for stage in self._stages if isinstance(stage, Step))
        self._last_reader = {name: step for step in on_host for name in step.node.inputs}
        for name in self._plan.graph.outputs.values():
            self._last_reader.pop(name, None)
        self._open, self._seeds = True, itertools.count()
        self._validity, self._watched = validity, validity.watched if validity else ()
        if validity and isinstance(device, Fsim):  # No hardware can report saturation.
            for launch in (stage for stage in self._stages if isinstance(stage, Launch)):
                device.watch_saturation(launch.program)
        self._turns = Guard(copyable=True)  # All runs share one stretch of activations.
        with contextlib.ExitStack() as cleanup:
            self._residence = Residence(itinerary, device, cleanup)
            self._cleanup = cleanup.pop_all()

    def run(self, inputs: Feed, *, check: bool | None = None, seed: int | None = None) -> Inference:
        """`inputs` is an array, or for a model with several inputs, their arrays by name.

        A run that is unlike calibration's is checked against floats, and if its output is lost, it
        raises an `AccuracyError`. With `check`, every run or none is checked. A model that draws
        random numbers takes them from `seed`, which by default counts the session's runs from 0.
        """
        feed = self._feed(inputs, seed)
        inference, seen = self._infer(feed)
        if self._validity and check is not False:
            self._validity.require(feed, seen, always=bool(check))
        if inference.warning:
            warnings.warn(inference.warning, AccuracyWarning, stacklevel=2)
        return inference

    def _feed(self, inputs: Feed, seed: int | None) -> dict[str, Array]:
        feed = checked(self._inputs, inputs)
        return seeded(self._plan.graph, feed, next(self._seeds) if seed is None else seed)

    def _infer(self, feed: Mapping[str, Array]) -> tuple[Inference, Sighting]:
        graph, reports = self._plan.graph, Reports(self._plan.steps, self._config)
        live = {**graph.constants, **feed}
        seen = Sighting({name: x for name, x in feed.items() if name in self._watched}, {})
        with self._turns:
            if not self._open:
                raise DeviceError("the session is closed; open the model on the device again")
            for stage in self._stages:
                if isinstance(stage, Launch):
                    self._launch(stage, reports, seen)
                else:
                    self._run_on_host(stage, live, reports, seen)
        outputs = {name: live[own] for name, own in graph.outputs.items()}
        return reports.inference(outputs, int(feed.get(NOISE_SEED, 0))), seen

    def _launch(self, launch: Launch, reports: Reports, seen: Sighting) -> None:
        result = self._residence.loaded[launch].run()
        reports.share(launch, result, launch.shares(self._timing))
        if self._validity and isinstance(result, WatchedResult):
            for name, (highest, lowest) in launch.by_output(result.extremes):
                seen.note(name, highest, lowest, self._plan.graph.values[name])

    def _run_on_host(
        self, step: Step, live: dict[str, Array], reports: Reports, seen: Sighting
    ) -> None:
        node, report, start = step.node, reports.of[step], time.perf_counter()
        residence = self._residence
        arrays = [live[name] if name in live else residence.read(name) for name in node.inputs]
        if step.program:
            results = self._drive(step, arrays, reports, seen)
        elif node.op == "Quantise":
            results = [self._quantise(node, arrays[0], report)]
        else:
            results = evaluate(node, arrays)
            require_shapes(self._plan.graph, node, results)
        if self._validity:
            self._watch(node, [*arrays, *results], seen)
        for name, result in zip(node.outputs, results, strict=True):
            if name not in residence.regions:
                live[name] = result
            elif "folds" in node.attrs:
                layout = self._plan.layouts[name]
                residence.write_packed(name, packed_input(result, layout, **node.attrs))
            else:
                residence.write(name, result)
        for name in (*node.inputs, *node.outputs):
            if name in residence.regions:
                report.host_bytes += residence.regions[name].nbytes
            elif self._last_reader.get(name) is step:
                live.pop(name, None)
        report.host_seconds += time.perf_counter() - start

    def _watch(self, node: Node, arrays: Sequence[Array], seen: Sighting) -> None:
        """`arrays` are the node's inputs and outputs."""
        is_models_own = node.op == "Quantise" and "zero" in node.attrs
        for name, array in zip((*node.inputs, *node.outputs), arrays, strict=True):
            if name in self._watched:
                seen.tensors[name] = array
            elif name in self._plan.layouts and name not in seen.saturated and not is_models_own:
                seen.note(name, *extremes(array), self._plan.graph.values[name])

    def _quantise(self, node: Node, floats: Array, report: LayerReport) -> Array:
        unfolded = {key: value for key, value in node.attrs.items() if key != "folds"}
        (quantised,) = evaluate(dataclasses.replace(node, attrs=unfolded), [floats])
        if "zero" not in node.attrs:  # Otherwise the model has put it on this grid itself.
            report.saturated = saturated_share(floats, node.attrs["scales"].max())
        return quantised

    def _drive(
        self, step: Step, arrays: list[Array], reports: Reports, seen: Sighting
    ) -> Sequence[Array]:
        loaded, report = self._residence.loaded[step], reports.of[step]

        def launch(buffers: Mapping[str, Array]) -> Array:
            for name, values in buffers.items():
                loaded.write(name, values)
            start = time.perf_counter()
            reports.add(step, loaded.run())
            report.host_seconds -= time.perf_counter() - start
            report.host_bytes += sum(loaded.region(name).nbytes for name in [*buffers, OUTPUT])
            result = loaded.read(OUTPUT)
            if self._validity and step.node.precision == INT8:
                for integers in (*buffers.values(), result):
                    seen.add(step.node.output, sum(extremes(integers)), integers.size)
            return result

        return evaluate(step.node, arrays, launch)

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._open = False
        self._cleanup.__exit__(*failure)
