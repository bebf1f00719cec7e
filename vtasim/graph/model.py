"""Compiling a model, and what can be done with the result."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from vtasim.compiler import Operator, Schedule
from vtasim.errors import ConfigError, FileError, VtaError
from vtasim.files import PathLike
from vtasim.graph.archive import read_archive, write_archive
from vtasim.graph.errors import InputError
from vtasim.graph.ir import Array, Graph, unused_name
from vtasim.graph.numeric import interpreter
from vtasim.graph.quantise.calibration import calibrate, nominal
from vtasim.graph.quantise.fusion import fuse
from vtasim.graph.quantise.quantiser import quantise
from vtasim.graph.runtime.plan import make_plan
from vtasim.graph.runtime.session import Session
from vtasim.graph.signature import Feed, Input, checked, fitted, named_arrays, with_dims
from vtasim.isa import Config, Device
from vtasim.schedules import Record, best_schedule
from vtasim.timing import Timing

if TYPE_CHECKING:
    from onnx import ModelProto

    from vtasim.graph.frontend.onnx_file import OnnxModel


class CompiledModel:
    """A quantised network with a program for each layer on VTA, for one design and one shape.

    Get one from `compile_model` or `CompiledModel.load`.
    """

    def __init__(
        self,
        graph: Graph,
        config: Config,
        metadata: Mapping[str, str],
        choose: Callable[[Operator], Schedule],
    ) -> None:
        self._graph, self._plan = graph, make_plan(graph, config, choose)
        self.config, self.metadata = config, dict(metadata)
        self.inputs = [Input(name, *graph.values[name]) for name in graph.inputs]

    @property
    def operators(self) -> list[Operator]:
        """That of each layer on VTA, in order."""
        return [step.task for step in self._plan.steps if step.task]

    def open(self, device: Device) -> Session:
        if differences := self.config.differences(device.config):
            raise ConfigError(
                f"the model was compiled for {self.config.name}, and the device differs in "
                f"{', '.join(differences)}; compile it for {device.config.name}"
            )
        return Session(self._plan, self.inputs, device)

    def reference(self, inputs: Feed) -> dict[str, Array]:
        """The outputs by a plain NumPy run of the quantised graph. Devices match it exactly."""
        return interpreter.run(self._graph, checked(self.inputs, inputs))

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
                return Schedule.parse(saved) if saved else task.default_schedule(config)

            return cls(graph, config, about["metadata"], choose)
        except FileError:
            raise
        except (VtaError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise FileError(f"{path} is damaged ({error}); compile the model again") from None


def _key(task: Operator) -> str:
    return f"{task.kind} {task}"


def _read(model: PathLike | ModelProto | OnnxModel) -> OnnxModel:
    from vtasim.graph.frontend.onnx_file import OnnxModel  # A saved model runs without onnx.

    return model if isinstance(model, OnnxModel) else OnnxModel(model)


def compile_model(
    model: PathLike | ModelProto | OnnxModel,
    calibration: Iterable[Feed],
    config: Config | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    timing: Timing = "rtl",
    records: Iterable[Record] = (),
) -> CompiledModel:
    """Import an ONNX model, quantise it on the `calibration` inputs, and compile its layers.

    `dims`, then the first calibration input, give sizes to symbolic dimensions. Schedules are the
    best known for `timing`, from the tuning `records` if those have any.
    """
    source, design, logged = _read(model), config or Config(), list(records)
    if isinstance(calibration, np.ndarray | Mapping):
        raise InputError("calibration is a list of inputs; put a single one in brackets")
    inputs = with_dims(source.inputs, dims or {})
    feeds: Iterator[Feed] = iter(calibration)
    for first in feeds:
        inputs = fitted(inputs, named_arrays(inputs, first))
        feeds = itertools.chain([first], feeds)
        break
    graph = fuse(source.graph(inputs))
    graph = quantise(graph, calibrate(graph, (checked(inputs, feed) for feed in feeds)))
    return CompiledModel(
        graph, design, source.metadata, lambda task: best_schedule(task, design, timing, logged)
    )


def tuning_tasks(
    model: PathLike | ModelProto,
    config: Config | None = None,
    *,
    dims: Mapping[str, int] | None = None,
) -> dict[str, Operator]:
    """The model's different operators, each under the name of the first layer that has it."""
    source, design = _read(model), config or Config()
    inputs = with_dims(source.inputs, dims or {})
    graph = fuse(source.graph(inputs))
    # Which operators there are does not depend on calibration, so nothing has to run.
    plan = make_plan(
        quantise(graph, nominal(graph)), design, lambda task: task.default_schedule(design)
    )
    tasks: dict[str, Operator] = {}
    for step in plan.steps:
        if step.task and step.task not in tasks.values():
            tasks[unused_name(step.node.name, tasks)] = step.task
    return tasks
