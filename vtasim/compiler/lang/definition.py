"""A kernel as an `Operator`: everything but its function is derived."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import math
import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtasim.compiler.errors import KernelError, Line, ScheduleError
from vtasim.compiler.lang import arrays, passes
from vtasim.compiler.lang.cost.model import CostModel
from vtasim.compiler.lang.cost.search import CAREFUL, QUICK, THOROUGH, Effort, Search
from vtasim.compiler.lang.interpreter import interpret
from vtasim.compiler.lang.ir import Array, Trace
from vtasim.compiler.lang.printing import format_trace
from vtasim.compiler.lang.tracer import Tracer, located, trace
from vtasim.compiler.lang.useful import useful_multiplies
from vtasim.compiler.operator import OUTPUT, Example, Operator
from vtasim.compiler.registry import register, restore
from vtasim.compiler.schedule import KNOB_NAME, KNOBS, Knobs, Schedule
from vtasim.compiler.settings import check_settings, setting
from vtasim.compiler.space import Rates, Space
from vtasim.display import Listing, Table, card
from vtasim.errors import VtaError
from vtasim.fsim import Fsim
from vtasim.isa import Config, Device, Memory, Program, execute
from vtasim.isa.table import EXTENSIONS
from vtasim.isa.terms import Terms

_MAX_SETTING = (1 << 31) - 1
#: A layer has two, one to search and one to compile, and a sweep may have several networks.
_TRACES_KEPT = 512
#: A schedule that alone costs this many times the least does not make that up once linked.
_SHORTLIST_MARGIN = 1.1


class Kernel(Operator):
    """An operator written in the tile language.

    `@kernel` makes one from a function. To have methods too, subclass this as a frozen dataclass
    with a `kind` and a `define`.
    """

    #: `Schedule` for a kernel whose knobs are among those of the built-in operators.
    schedule_type: ClassVar[type[Schedule]] = Knobs
    #: Whether no result depends on the padding of its int8 data, so that `link` need not clear it.
    ignores_padding: ClassVar[bool] = False
    #: The same of its weights. Most kernels ignore their data's padding only thanks to zeros there.
    _ignores_padding_of_weights: ClassVar[bool] = False
    #: NumPy's answer, from the kernel and its inputs by name. Without one, the interpreter's.
    _reference: ClassVar[Callable[..., arrays.Answer] | None] = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            if not KNOB_NAME.fullmatch(cls.kind):
                raise KernelError(f"{cls.kind!r} cannot name a kernel; use a-z, digits and _")
            register(cls)

    def __post_init__(self) -> None:
        check_settings(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A tuner's worker gets its name and settings, and imports the user's file for itself."""
        module = sys.modules.get(type(self).__module__)
        return restore, (getattr(module, "__file__", None), self.kind, str(self))

    def _repr_html_(self) -> str:
        title, config = f"Kernel {self.kind}", Config()
        try:
            lowered, code = _lowered(self, config), format_trace(trace(self, config))
        except VtaError as error:  # It may be meant for another design.
            return card(title, str(self), f"On the default design: {error}")
        arrays = [(name, array.tensor.shape) for name, array in lowered.arrays.items()]
        knobs = [(name, knob.values[0], knob.values[-1]) for name, knob in lowered.knobs.items()]
        return card(
            title,
            str(self),
            Table(["array", "shape"], arrays),
            Table(["knob", "from", "to"], knobs) if knobs else None,
            Listing("its statements on the default design", code.splitlines()),
        )

    @abstractmethod
    def define(self, k: Tracer) -> None:
        """The kernel's function. It runs once for each design, and records what to do."""

    def _seen_of(self, config: Config) -> Hashable:
        """All that `define` heeds of a design. Designs that agree in it share a trace."""
        return config

    @property
    def operations(self) -> int:
        """Two for each useful product, or without any, its output's values."""
        return 2 * self._multiplies or math.prod(self._on_any_design.arrays[OUTPUT].tensor.shape)

    @property
    def _multiplies(self) -> int:
        return useful_multiplies(self._on_any_design)

    @property
    def _on_any_design(self) -> Trace:
        """On the default sizes, with every extension."""
        return _lowered(self, Config(extensions=EXTENSIONS))

    def space(self, config: Config, rates: Rates | None = None) -> Space:
        model = _cost_model(shared_trace(self, config))
        search = Search(model, config, rates or Rates(), THOROUGH, model.resources.values())
        knobs = dict(zip(model.knobs, search.knobs, strict=True))
        costs = dict(zip(model.resources, search.amounts, strict=True))
        costs = {"cycles": search.cycles(), **costs}
        if self.schedule_type is Schedule:
            rows = len(costs["cycles"])
            knobs = {name: knobs.get(name, np.full(rows, usual)) for name, usual in KNOBS.items()}
        return Space(knobs, costs, self.schedule_type)

    def default_schedule(self, config: Config, rates: Rates | None = None) -> Schedule:
        """The best of a quick search, which tries every style on the most promising tiles only."""
        return self._best(config, rates or Rates(), QUICK)[0]

    def _shortlist(self, config: Config, rates: Rates, count: int) -> list[Schedule]:
        if type(self).default_schedule is not Kernel.default_schedule:  # Its author has chosen.
            return super()._shortlist(config, rates, count)
        return self._best(config, rates, CAREFUL, count, _SHORTLIST_MARGIN)

    def _best(
        self, config: Config, rates: Rates, effort: Effort, count: int = 1, margin: float = 1
    ) -> list[Schedule]:
        model = _cost_model(shared_trace(self, config))
        search = Search(model, config, rates, effort)
        chosen = search.knobs.T[search.best(count, margin)].tolist()
        return [self.schedule_type(**dict(zip(model.knobs, one, strict=True))) for one in chosen]

    def knob_values(self, config: Config, schedule: Schedule) -> Mapping[str, int]:
        """A value for each knob that the kernel declares. Those left out have their defaults."""
        given = vars(schedule)
        if self.schedule_type is Schedule:
            return given if type(schedule) is Schedule else vars(Schedule.parse(str(schedule)))
        declared = shared_trace(self, config).knobs
        for name, value in given.items():
            if name not in declared:
                names = ", ".join(declared) or "none"
                raise ScheduleError(f"{self.kind} has no knob {name}; it has {names}")
            if value not in (allowed := declared[name].values):
                raise ScheduleError(f"{name} is {value}; use {allowed[0]} to {allowed[-1]:,}")
        return {name: given.get(name, knob.default) for name, knob in declared.items()}

    def _scheduled(self, config: Config, schedule: Schedule | None) -> passes.Scheduled:
        schedule = self.default_schedule(config) if schedule is None else schedule
        knobs = self.knob_values(config, schedule)
        return passes.Scheduled(_lowered(self, config), knobs, schedule)

    def compile(self, config: Config, schedule: Schedule | None = None) -> Program:
        scheduled = self._scheduled(config, schedule)
        program: Program = passes.apply(passes.SCHEDULE_PASSES, scheduled)
        inputs = arrays.inputs_of(scheduled.trace)
        buffers = (
            dataclasses.replace(b, terms=self._terms(inputs[b.name])) if b.name in inputs else b
            for b in program.buffers
        )
        return Program(config, program.insn, tuple(buffers))

    def _terms(self, array: Array) -> Terms:
        ignored = {Memory.INP: self.ignores_padding, Memory.WGT: self._ignores_padding_of_weights}
        return array.terms._replace(ignores_padding=ignored.get(array.memory, False))

    def explain(self, config: Config, schedule: Schedule | None = None) -> dict[str, str]:
        """The kernel as text after each pass, by the pass's name."""
        traced = trace(self, config)
        texts = {"trace": format_trace(traced)}
        texts |= passes.shown(passes.TRACE_PASSES, traced)
        return texts | passes.shown(passes.SCHEDULE_PASSES, self._scheduled(config, schedule))

    def interpret(
        self, inputs: Mapping[str, ArrayLike], config: Config | None = None
    ) -> NDArray[np.int8]:
        """The output by NumPy, with nothing compiled. `inputs` has an array for each input."""
        return self.interpret_all(inputs, config)[OUTPUT]

    def interpret_all(
        self, inputs: Mapping[str, ArrayLike], config: Config | None = None
    ) -> dict[str, NDArray[np.int8]]:
        """As `interpret`, with every output by its name."""
        config = config or Config()
        _lowered(self, config)  # For its checks.
        traced = trace(self, config)
        return interpret(traced, arrays.for_buffers(traced, inputs))

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        device: Device | None = None,
        schedule: Schedule | None = None,
    ) -> NDArray[np.int8]:
        """Compiles it and runs it once. With no `device`, on fsim with the default design."""
        return self.run_all(inputs, device, schedule)[OUTPUT]

    def run_all(
        self,
        inputs: Mapping[str, ArrayLike],
        device: Device | None = None,
        schedule: Schedule | None = None,
    ) -> dict[str, NDArray[np.int8]]:
        """As `run`, with every output by its name."""
        with contextlib.ExitStack() as stack:
            device = device or stack.enter_context(contextlib.closing(Fsim(Config())))
            lowered = _lowered(self, device.config)
            given = arrays.for_buffers(lowered, inputs)
            buffers, _ = execute(device, self.compile(device.config, schedule), given)
            return {name: buffers[name] for name in lowered.outputs}

    def example(self, config: Config, seed: int = 0) -> Example:
        lowered, reference = _lowered(self, config), type(self)._reference
        inputs = arrays.random_inputs(lowered, np.random.default_rng(seed))
        outputs = {}
        if reference is not None:
            try:
                expected = reference(self, **arrays.widened(inputs))
            except Exception as error:
                raise located(error) from error
            outputs = arrays.as_outputs(lowered, expected)
        if len(outputs) < len(lowered.outputs):
            outputs = self.interpret_all(inputs, config) | outputs
        return Example(arrays.for_buffers(lowered, inputs), outputs.pop(OUTPUT), outputs)


@dataclasses.dataclass(frozen=True)
class _Alike:
    """Stands for every design on which a kernel has the same trace."""

    seen: Hashable
    example: Config = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=_TRACES_KEPT)
def _traced(kernel: Kernel, designs: _Alike) -> Trace:
    lowered: Trace = passes.apply(passes.TRACE_PASSES, trace(kernel, designs.example))
    return lowered


def shared_trace(kernel: Kernel, config: Config) -> Trace:
    """Its scratchpads may be another design's."""
    return _traced(kernel, _Alike(kernel._seen_of(config), config))


def _lowered(kernel: Kernel, config: Config) -> Trace:
    return shared_trace(kernel, config).on(config)


_cost_model = functools.lru_cache(maxsize=_TRACES_KEPT // 2)(CostModel)


def forget_lowered() -> None:
    _traced.cache_clear()
    _cost_model.cache_clear()


def agrees_with(kernel: Kernel, config: Config, example: Example) -> bool:
    """Whether its own statements give the example's answer, with no schedule involved."""
    outputs = interpret(trace(kernel, config), example.inputs)
    return all(np.array_equal(outputs[name], values) for name, values in example.outputs.items())


class KernelType(Protocol):
    """What `@kernel` gives. Calling it with settings makes a `Kernel`."""

    kind: str

    def __call__(self, **settings: int) -> Kernel: ...
    def parse(self, text: str, amended: str = "") -> Kernel: ...


Function = Callable[..., None]


@overload
def kernel(function: Function, /) -> KernelType: ...
@overload
def kernel(*, reference: Callable[..., arrays.Answer]) -> Callable[[Function], KernelType]: ...
def kernel(
    function: Function | None = None, /, *, reference: Callable[..., arrays.Answer] | None = None
) -> KernelType | Callable[[Function], KernelType]:
    """Makes a kind of operator from `function(k, **settings)`, whose settings are whole numbers.

    `reference(kernel, **inputs)` gives the right output by NumPy, from int64 arrays. `bench` and
    `tune` then hold the kernel to it, and not to its own interpreter. For several outputs it gives
    a dict by name, and the interpreter supplies any that it leaves out.
    """
    if function is None:
        return lambda decorated: _kernel_type(decorated, reference)
    return _kernel_type(function, reference)


def _kernel_type(function: Function, reference: Callable[..., arrays.Answer] | None) -> KernelType:
    line = Line(function.__code__.co_filename, function.__code__.co_firstlineno)
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters:
        raise KernelError("a kernel's function takes k, and then its settings", line)
    fields = []
    for parameter in parameters[1:]:
        name, default = parameter.name, parameter.default
        is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if not is_named or not KNOB_NAME.fullmatch(name) or hasattr(Kernel, name) or name == "kind":
            raise KernelError(f"{name!r} cannot name a setting; choose a name in a-z and _", line)
        if default is not parameter.empty and not isinstance(default, int):
            raise KernelError(f"the setting {name} must be a whole number, not {default!r}", line)
        default = dataclasses.MISSING if default is parameter.empty else default
        fields.append((name, int, setting(-_MAX_SETTING, _MAX_SETTING, default)))

    def define(self: Kernel, k: Tracer) -> None:
        function(k, **vars(self))

    members = {
        "kind": function.__name__,
        "define": define,
        "_reference": reference,
        "_shown_settings": lambda self: vars(self),  # A default may change after a log is written.
        "__doc__": function.__doc__ or "",
        "__module__": function.__module__,
    }
    made: Any = dataclasses.make_dataclass(
        function.__name__, fields, bases=(Kernel,), namespace=members, frozen=True, kw_only=True
    )
    made.__module__ = function.__module__
    return made  # type: ignore[no-any-return]
