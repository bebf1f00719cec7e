"""The kinds of thing that a `Network` is read from. Each gives a quantised graph for a design."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vtasim.compiler import Operator, Schedule, ScheduleError
from vtasim.errors import ConfigError, FileError
from vtasim.files import PathLike
from vtasim.graph.archive import is_archive
from vtasim.graph.compilation import chooser_for, float_graph
from vtasim.graph.errors import InputError
from vtasim.graph.gradient.marks import GRADIENTS
from vtasim.graph.ir import EXACT, INT8, WIDE, Graph
from vtasim.graph.model import CompiledModel
from vtasim.graph.ops.kernels import REGISTERED
from vtasim.graph.quantise.calibration import Calibration
from vtasim.graph.quantise.precision import matched_pins, require_mode
from vtasim.graph.runtime.launches import Launch, make_itinerary
from vtasim.graph.runtime.plan import Choices, Compiler, Step, make_plan
from vtasim.graph.shapes.topology_file import read_topology
from vtasim.graph.signature import Input, with_dims
from vtasim.isa import Config, Program

if TYPE_CHECKING:
    from onnx import ModelProto

    from vtasim.graph.frontend.onnx_file import OnnxModel

TOPOLOGY_SUFFIXES = (".csv", ".tsv")
_PRECISIONS_OF_MODES = {"fast": [INT8], "auto": [INT8, WIDE], "exact": [EXACT]}
_OF_A_GRADIENT = {"fast": [WIDE], "auto": [WIDE, EXACT], "exact": [EXACT]}
#: Each holds a copy of the weights.
_GRAPHS_KEPT = 4
#: A few bytes of a topology can ask for a gigabyte of instructions and their timeline.
MAX_TOPOLOGY_INSTRUCTIONS = 1 << 24


class Options(NamedTuple):
    dims: dict[str, int]
    precision: str | None
    pins: dict[str, str]

    def require_none(self, path: PathLike, what: str) -> None:
        for flag, value in zip(("--dim", "--precision", "--pin"), self, strict=True):
            if value:
                raise InputError(f"{flag} cannot change {path}, which is {what}; drop it")


class Source(ABC):
    def __init__(self, name: str, notes: Sequence[str] = ()) -> None:
        self.name, self.notes, self.config = name, list(notes), Config()
        self.inputs: Sequence[Input] = ()

    @abstractmethod
    def graphs(self, config: Config) -> list[Graph]:
        """There is one, unless the precision is "auto"."""

    def stages(self, config: Config, choices: Choices) -> tuple[Graph, Sequence[Step | Launch]]:
        itinerary = make_itinerary(make_plan(self.graphs(config)[0], config, choices), config)
        return itinerary.plan.graph, itinerary.stages


class Exported(Source):
    """Which programs a model gets hardly depends on calibration, so nothing has to run."""

    def __init__(self, name: str, model: OnnxModel, options: Options) -> None:
        super().__init__(name, model.notes)
        self._model, self._pins, self._mode = model, options.pins, options.precision or "fast"
        require_mode(self._mode)
        self.inputs = with_dims(model.inputs, options.dims)
        for one in self.inputs:
            one.fixed_shape()
        self._quantised = functools.lru_cache(_GRAPHS_KEPT)(self._quantise)

    def graphs(self, config: Config) -> list[Graph]:
        # Only a user's own operator can ask for more of a design than its extensions.
        return self._quantised(config if REGISTERED else Config(extensions=config.extensions))

    def _quantise(self, config: Config) -> list[Graph]:
        graph = float_graph(self._model, self.inputs, self._mode, config)
        pins, assumed = matched_pins(graph, self._pins), Calibration(graph).assume()
        chooser = chooser_for(self._model, graph, assumed, config, pins)
        modes = _OF_A_GRADIENT if GRADIENTS in self._model.metadata else _PRECISIONS_OF_MODES
        return [chooser.quantised(usual) for usual in modes[self._mode]]


class Saved(Source):
    """On its own design it keeps its schedules. On another, it keeps only its integers."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(Path(path).stem)
        self._model = CompiledModel.load(path)
        self.config, self.inputs = self._model.config, self._model.inputs

    def graphs(self, config: Config) -> list[Graph]:
        if config.extensions != self.config.extensions:
            own = "+".join(self.config.extensions) or "no extensions"
            raise ConfigError(
                f"{self.name} was quantised for {own}; give the ONNX file to try others"
            )
        return [self._model._graph]

    def stages(self, config: Config, choices: Choices) -> tuple[Graph, Sequence[Step | Launch]]:
        if config != self.config:
            return super().stages(config, choices)
        return self._model._plan.graph, self._model._itinerary.stages


class Listed(Source):
    """A topology's layers do not feed each other, so each is a launch, with its input in place."""

    def __init__(self, path: PathLike) -> None:
        self._layers, notes = read_topology(path)
        super().__init__(Path(path).stem, notes)

    def graphs(self, config: Config) -> list[Graph]:
        from vtasim.graph.shapes.topology_graph import topology_graph

        return [topology_graph(self._layers, config)]

    def stages(self, config: Config, choices: Choices) -> tuple[Graph, Sequence[Step | Launch]]:
        assert choices.bare
        choices = choices._replace(bare=_within_limit(choices.bare))
        plan = make_plan(self.graphs(config)[0], config, choices)
        # Only the rearranging of a narrow input is work that the file's network would need.
        kept = (s for s in plan.steps if s.node.op != "Quantise" or "folds" in s.node.attrs)
        return plan.graph, [_explained(step) for step in kept]


def _within_limit(compiler: Compiler) -> Compiler:
    """Layers that are alike share a program, and so count once."""
    instructions = 0

    @functools.cache
    def limited(operator: Operator, schedule: Schedule) -> Program:
        nonlocal instructions
        if instructions > MAX_TOPOLOGY_INSTRUCTIONS:
            raise ScheduleError(
                f"the layers before it have over {MAX_TOPOLOGY_INSTRUCTIONS:,} instructions; "
                "move it and the rest to another file"
            )
        program = compiler(operator, schedule)
        instructions += len(program)
        return program

    return limited


def _explained(step: Step) -> Step:
    if step.node.op != "Quantise":
        return step
    node = dataclasses.replace(step.node, label="fold", reason="its pixels become channels")
    return Step(dataclasses.replace(node, name=f"{node.name}.fold"))


def open_source(source: PathLike | ModelProto, options: Options) -> Source:
    """A file comes before a built-in network of the same name."""
    if not isinstance(source, str | os.PathLike):
        return _exported(source.graph.name or "model", source, options)
    if not os.path.isfile(source) and not Path(source).suffix:
        return _built_in(str(source), options)
    if is_archive(source):
        options.require_none(source, "compiled already")
        return Saved(source)
    if Path(source).suffix.lower() in TOPOLOGY_SUFFIXES:
        options.require_none(source, "a list of int8 layers")
        return Listed(source)
    return _exported(Path(source).stem, source, options)


def _exported(name: str, source: PathLike | ModelProto, options: Options) -> Source:
    from vtasim.graph.frontend.onnx_file import OnnxModel  # A saved model needs no onnx.

    return Exported(name, OnnxModel(source, needs_weights=False), options)


def _built_in(given: str, options: Options) -> Source:
    from vtasim.graph.shapes.architectures import ARCHITECTURES
    from vtasim.graph.shapes.sketch import BATCH

    if not (name := built_in_name(given)):
        close = difflib.get_close_matches(given.lower(), ARCHITECTURES, 1)
        hint = f"did you mean {close[0]}?" if close else f"those are {', '.join(ARCHITECTURES)}"
        raise FileError(f"{given!r} is neither a file nor a built-in network; {hint}")
    return _exported(name, ARCHITECTURES[name](), options._replace(dims={BATCH: 1} | options.dims))


def built_in_name(given: str) -> str | None:
    """`ResNet-18` and `mobilenetv2` are good spellings too."""
    from vtasim.graph.shapes.architectures import ARCHITECTURES

    bare = given.strip().lower().replace("-", "").replace("_", "")
    return next((name for name in ARCHITECTURES if name.replace("_", "") == bare), None)
