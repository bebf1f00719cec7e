"""Compiling a model, and what can be done with the result."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vtasim.compiler import Operator, PooledConv2D, Schedule, ScheduleError
from vtasim.display import counted
from vtasim.errors import ConfigError, FileError, VtaError
from vtasim.estimate import Costs
from vtasim.files import PathLike
from vtasim.graph import accuracy, interpreter
from vtasim.graph.accuracy import Accuracy
from vtasim.graph.archive import read_archive, write_archive
from vtasim.graph.errors import AccuracyWarning, InputError, ModelError
from vtasim.graph.gradient.marks import GRADIENTS
from vtasim.graph.gradient.precision import GradientChooser
from vtasim.graph.ir import EXACT, INT8, Array, Graph, Names
from vtasim.graph.ops.own_integers import integers_for, with_int8_weights
from vtasim.graph.ops.prequantised import without_rounding
from vtasim.graph.profiling.network_profile import NetworkProfile, profile_stages
from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.folding import fold
from vtasim.graph.quantise.precision import Chooser, matched_pins, require_mode
from vtasim.graph.runtime.launches import Launch, make_itinerary
from vtasim.graph.runtime.plan import Choices, make_plan
from vtasim.graph.runtime.report import Inference
from vtasim.graph.runtime.session import Session
from vtasim.graph.signature import Feed, Input, checked, fitted, named_arrays, with_dims
from vtasim.isa import Config, Device, Program
from vtasim.schedules import Record, best_schedule
from vtasim.timing import Timing, cycles

if TYPE_CHECKING:
    from onnx import ModelProto

    from vtasim.graph.frontend.onnx_file import OnnxModel


class _Original(NamedTuple):
    """What a model was compiled from: its ONNX, and that as a folded float graph."""

    onnx: OnnxModel
    graph: Graph


class CompiledModel:
    """A quantised network with a program for each layer on VTA, for one design and one shape.

    Get one from `compile_model` or `CompiledModel.load`.
    """

    def __init__(
        self,
        graph: Graph,
        config: Config,
        metadata: Mapping[str, str],
        choices: Choices,
        original: _Original | None = None,
    ) -> None:
        self._original = original
        self._graph, self._plan = graph, make_plan(graph, config, choices)
        self._itinerary = make_itinerary(self._plan, config)
        self.config, self.metadata = config, dict(metadata)
        self.inputs = [Input(name, *graph.values[name][:2]) for name in graph.inputs]
        #: By name. A shape that depends on the inputs' values is None.
        self.output_shapes = {
            public: graph.shape(name) if graph.values[name].fixed else None
            for public, name in graph.outputs.items()
        }

    def __repr__(self) -> str:
        inputs = ", ".join(f"{one.name!r} {one.shape}" for one in self.inputs)
        layers = counted(len(self._plan.steps), "layer")
        return f"<CompiledModel of {layers} for {self.config.name}: {inputs}>"

    @property
    def operators(self) -> list[Operator]:
        """The operator of each layer on VTA, as logs know it."""
        return [step.task for step in self._plan.steps if step.task]

    @property
    def programs(self) -> dict[str, Program]:
        """What the device is given to run, in order, each named by its first and last layer.

        `vtasim.isa.count` gives a program's counters.
        """
        programs: dict[str, Program] = {}
        names = Names(programs)
        for stage in self._itinerary.stages:
            if stage.program:
                steps = stage.steps if isinstance(stage, Launch) else [stage]
                ends = dict.fromkeys((steps[0].node.name, steps[-1].node.name))
                programs[names.unused(" to ".join(ends))] = stage.program
        return programs

    def profile(self, timing: Timing = "rtl", costs: Costs | None = None) -> NetworkProfile:
        """Each layer's cycles, counters, bottleneck and estimated energy, without running it."""
        stages, graph = self._itinerary.stages, self._plan.graph
        return profile_stages("the model", stages, graph, self.config, timing, costs)

    @property
    def has_floats(self) -> bool:
        """Whether there is a float model to compare with. A saved model holds none."""
        return self._original is not None

    def open(self, device: Device) -> Session:
        if differences := self.config.obstacles(device.config):
            raise ConfigError(
                f"the model was compiled for {self.config.name}, and the device differs in "
                f"{', '.join(differences)}; compile it for {device.config.name}"
            )
        return Session(self._itinerary, self.inputs, device)

    def reference(self, inputs: Feed) -> dict[str, Array]:
        """The outputs of the quantised graph, with NumPy for VTA. Devices match it exactly."""
        return interpreter.run(self._graph, checked(self.inputs, inputs))

    def verify(self, inputs: Feed, inference: Inference) -> bool:
        """Whether a device's outputs are the very same as `reference` gives for those inputs."""
        return all(
            np.array_equal(inference.outputs[name], exact, equal_nan=exact.dtype.kind == "f")
            for name, exact in self.reference(inputs).items()
        )

    def _require_original(self) -> _Original:
        if not self._original:
            raise ModelError("a saved model has no floats to compare with; give the ONNX file")
        return self._original

    def float_outputs(self, inputs: Feed) -> dict[str, Array]:
        """What onnxruntime gives for the model as it was exported.

        If it cannot run that whole, as with a user's operator, the nodes run one by one.
        """
        original, feed = self._require_original(), checked(self.inputs, inputs)
        return original.onnx.run(feed) or interpreter.run(original.graph, feed)

    def accuracy(self, inputs: Iterable[Feed], *, layers: bool = True) -> Accuracy:
        """Against `float_outputs`: the error of each output, and with `layers`, of each layer.

        The outputs are measured on all the inputs, and the layers on the first few.
        """
        graph, kept = self._require_original().graph, list[Mapping[str, Array]]()
        feeds = _keeping(_checked_all(self.inputs, inputs, "inputs"), kept)
        pairs = ((self.float_outputs(feed), self.reference(feed)) for feed in feeds)
        outputs = accuracy.compare_outputs(graph, pairs)
        if not kept:
            raise InputError("there is nothing to measure on; give at least one input")
        samples = accuracy.affordable(graph, kept)[: accuracy.MAX_LAYER_SAMPLES]
        by_layer = accuracy.layer_errors(graph, self._graph, samples) if layers else []
        count = len(next(iter(outputs.values())).errors)
        return Accuracy(count, accuracy.output_errors(outputs), by_layer)

    def save(self, path: PathLike) -> None:
        steps = self._plan.steps
        about = {
            "config": self.config.to_json(),
            "metadata": self.metadata,
            "schedules": {_key(step.task): str(step.schedule) for step in steps if step.task},
        }
        write_archive(path, self._graph, about)

    @classmethod
    def load(cls, path: PathLike) -> CompiledModel:
        """The file holds schedules, not instructions: those are emitted again, with no search."""
        try:
            graph, about = read_archive(path)
            config, schedules = Config.from_json(about["config"]), about["schedules"]

            def choose(task: Operator) -> Schedule:
                saved = schedules.get(_key(task))
                if not saved and isinstance(task, PooledConv2D):
                    raise ScheduleError("the model was saved with this pool on its own")
                return task.schedule_type.parse(saved) if saved else task.default_schedule(config)

            # If every program costs the same, what was saved as fused is fused again.
            return cls(graph, config, about["metadata"], Choices(choose, lambda program: 1))
        except (FileError, ModelError):
            raise
        except (VtaError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise FileError(f"{path} is damaged ({error}); compile the model again") from None


def _key(task: Operator) -> str:
    return f"{task.kind} {task}"


def _read(model: PathLike | ModelProto | OnnxModel) -> OnnxModel:
    from vtasim.graph.frontend.onnx_file import OnnxModel  # A saved model runs without onnx.

    return model if isinstance(model, OnnxModel) else OnnxModel(model)


def _listed(feeds: Iterable[Feed], what: str) -> Iterator[Feed]:
    if isinstance(feeds, np.ndarray | Mapping):
        raise InputError(f"{what} is a list of inputs; put a single one in brackets")
    return iter(feeds)


def _checked_all(
    inputs: Sequence[Input], feeds: Iterable[Feed], what: str
) -> Iterator[Mapping[str, Array]]:
    return (checked(inputs, feed) for feed in _listed(feeds, what))


def _keeping(
    feeds: Iterable[Mapping[str, Array]], kept: list[Mapping[str, Array]]
) -> Iterator[Mapping[str, Array]]:
    """The feeds, with copies of the first few put in `kept`: they may come from a stream."""
    for feed in feeds:
        if len(kept) < accuracy.MAX_SAMPLES:
            kept.append({name: array.copy() for name, array in feed.items()})
        yield feed


def float_graph(
    source: OnnxModel, inputs: Sequence[Input], precision: str, config: Config
) -> Graph:
    require_mode(precision)
    if precision == "exact":
        return with_int8_weights(fold(source.graph(inputs, integers_for(config))), config)
    return fold(without_rounding(source.graph(inputs)))


def chooser_for(
    source: OnnxModel, graph: Graph, seen: Calibration, config: Config, pins: Mapping[str, str]
) -> Chooser:
    if GRADIENTS in source.metadata:
        return GradientChooser(graph, seen.uncentred(), config, pins)
    return Chooser(graph, seen, config, pins)


def compile_model(
    model: PathLike | ModelProto | OnnxModel,
    calibration: Iterable[Feed],
    config: Config | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    timing: Timing = "rtl",
    records: Iterable[Record] = (),
    precision: str = "auto",
    pins: Mapping[str, str] | None = None,
) -> CompiledModel:
    """Import an ONNX model, quantise it on the `calibration` inputs, and compile its layers.

    `dims`, then the first calibration input, give sizes to symbolic dimensions. Schedules are the
    best known for `timing`, from the tuning `records` if those have any. `precision` is "auto",
    "fast" or "exact". `pins` gives layers, by name or pattern, a precision or "host". An
    `AccuracyWarning` says so if the first calibration input ends far from the float answer.
    """
    source, design, logged = _read(model), config or Config(), list(records)
    inputs, feeds = with_dims(source.inputs, dims or {}), _listed(calibration, "calibration")
    for first in feeds:
        inputs = fitted(inputs, named_arrays(inputs, first))
        feeds = itertools.chain([first], feeds)
        break
    graph, samples = float_graph(source, inputs, precision, design), list[Mapping[str, Array]]()
    pinned = matched_pins(graph, pins or {})
    seen = Calibration(graph).observe(_keeping(_checked_all(inputs, feeds, "calibration"), samples))
    chooser = chooser_for(source, graph, seen, design, pinned)
    if precision == "auto":
        quantised = chooser.measured(samples)
    else:
        quantised = chooser.quantised(EXACT if precision == "exact" else INT8)
    compiled = CompiledModel(
        quantised,
        design,
        source.metadata,
        Choices(
            lambda task: best_schedule(task, design, timing, logged),
            lambda program: cycles(program, timing),
        ),
        _Original(source, graph),
    )
    if samples and compiled.operators and compiled.accuracy(samples[:1], layers=False).warning:
        warnings.warn(str(compiled.accuracy(samples[:1]).warning), AccuracyWarning, stacklevel=2)
    return compiled
