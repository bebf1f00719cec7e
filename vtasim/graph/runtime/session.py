"""A model whose weights are on a device."""

from __future__ import annotations

import contextlib
import dataclasses
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

from vtasim.errors import DeviceError
from vtasim.graph.errors import AccuracyWarning
from vtasim.graph.interpreter import evaluate, require_shapes
from vtasim.graph.ir import Array
from vtasim.graph.ops.conversions import saturated_share
from vtasim.graph.registry import OPS
from vtasim.graph.runtime.plan import Plan, Step
from vtasim.graph.runtime.report import Inference, LayerReport
from vtasim.graph.runtime.space_to_depth import folded_input
from vtasim.graph.signature import Feed, Input, checked
from vtasim.isa import Device, Loaded, Region


class Session:
    """Made by `CompiledModel.open`. It sends the weights once, and frees them when closed."""

    def __init__(self, plan: Plan, inputs: Sequence[Input], device: Device) -> None:
        self._plan, self._inputs, self._device = plan, inputs, device
        self._regions: dict[str, Region] = {}
        self._loaded: dict[Step, Loaded] = {}
        self._peak = 2 * device.config.batch * device.config.block**2
        self._last_reader = {name: step for step in plan.steps for name in step.node.inputs}
        for name in plan.graph.outputs.values():
            self._last_reader.pop(name, None)
        self._open = True
        with contextlib.ExitStack() as cleanup:
            self._allocate(cleanup)
            self._load(cleanup)
            self._cleanup = cleanup.pop_all()

    def _load(self, cleanup: contextlib.ExitStack) -> None:
        """Steps that share a program with no data of its own, as attention's do, share buffers."""
        shared: dict[tuple[object, ...], Loaded] = {}
        for step in self._plan.steps:
            if step.program:
                key = (id(step.program), *step.tensors.values())
                if key not in shared:
                    regions = {buffer: self._regions[n] for buffer, n in step.tensors.items()}
                    shared[key] = cleanup.enter_context(Loaded(self._device, step.program, regions))
                self._loaded[step] = shared[key]

    def _allocate(self, cleanup: contextlib.ExitStack) -> None:
        plan, owned = self._plan, list[Region]()

        def release(failure: object, *_: object) -> None:
            # A dead device must not hide the error that killed it.
            with contextlib.suppress(*([DeviceError] if failure else [])):
                for region in owned:
                    self._device.free(region)

        cleanup.push(release)
        for name, layout in plan.layouts.items():
            if name not in plan.places:
                owned.append(self._device.allocate(layout.nbytes))
                self._regions[name] = owned[-1]
        for name, (owner, offset) in plan.places.items():
            self._regions[name] = self._regions[owner].slice(offset, plan.layouts[name].nbytes)

    def run(self, inputs: Feed) -> Inference:
        """`inputs` is an array, or for a model with several inputs, their arrays by name."""
        if not self._open:
            raise DeviceError("the session is closed; open the model on the device again")
        graph = self._plan.graph
        live = {**graph.constants, **checked(self._inputs, inputs)}
        layers = [self._run_step(step, live) for step in self._plan.steps]
        inference = Inference(
            {public: live[name] for public, name in graph.outputs.items()}, layers
        )
        if inference.warning:
            warnings.warn(inference.warning, AccuracyWarning, stacklevel=2)
        return inference

    def _run_step(self, step: Step, live: dict[str, Array]) -> LayerReport:
        node = step.node
        report = LayerReport(node.name, node.label, "host" if node.reason else "vta", node.reason)
        report.precision = node.precision
        if step.program:
            report.schedule = str(step.schedule)
        if step.tensors:
            self._launch(step, report)
        elif not node.reason and not step.program:
            report.cycles, report.reason = 0, "its inputs are written side by side, with no copy"
        else:
            start = time.perf_counter()
            arrays = [self._read(name, live, report) for name in node.inputs]
            results = (self._drive if step.program else self._host)(step, arrays, report)
            for name, result in zip(node.outputs, results, strict=True):
                self._write(name, result, live, report)
            for name in node.inputs:
                if self._last_reader.get(name) is step:
                    live.pop(name, None)
            report.host_seconds += time.perf_counter() - start
        if report.cycles:
            report.utilisation = step.operations * report.runs / self._peak / report.cycles
        return report

    def _launch(self, step: Step, report: LayerReport) -> None:
        result = self._loaded[step].run()
        report.runs += 1
        report.seconds += result.seconds
        for name, count in result.counters.items():
            report.counters[name] = report.counters.get(name, 0) + count
        if result.cycles is not None:
            report.cycles = (report.cycles or 0) + result.cycles

    def _read(self, name: str, live: dict[str, Array], report: LayerReport) -> Array:
        if name not in self._regions:
            return live[name]
        report.host_bytes += self._regions[name].nbytes
        return self._plan.layouts[name].unpack(self._device.read(self._regions[name]))

    def _write(self, name: str, array: Array, live: dict[str, Array], report: LayerReport) -> None:
        if name in self._regions:
            report.host_bytes += self._regions[name].nbytes
            self._device.write(self._regions[name], self._plan.layouts[name].pack(array))
        else:
            live[name] = array

    def _host(self, step: Step, arrays: list[Array], report: LayerReport) -> Sequence[Array]:
        node = step.node
        if node.op != "Quantise":
            results = evaluate(node, arrays)
            require_shapes(self._plan.graph, node, results)
            return results
        plain = {key: value for key, value in node.attrs.items() if key != "patch"}
        (quantised,) = evaluate(dataclasses.replace(node, attrs=plain), arrays)
        report.saturated = saturated_share(arrays[0], node.attrs["scales"].max())
        return (folded_input(node, quantised, self._plan.layouts[node.output].shape),)

    def _drive(self, step: Step, arrays: list[Array], report: LayerReport) -> Sequence[Array]:
        loaded = self._loaded[step]
        report.placement, report.reason = "vta+host", OPS[step.node.op].note

        def launch(buffers: Mapping[str, Array]) -> Array:
            for name, values in buffers.items():
                loaded.write(name, values)
            start = time.perf_counter()
            self._launch(step, report)
            report.host_seconds -= time.perf_counter() - start
            report.host_bytes += sum(loaded.region(name).nbytes for name in [*buffers, "output"])
            return loaded.read("output")

        return evaluate(step.node, arrays, launch)

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._open = False
        self._cleanup.__exit__(*failure)
