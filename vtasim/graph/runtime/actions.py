"""An executable's steps as functions, with all that does not change from run to run worked out."""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from vtasim.errors import ModelError
from vtasim.fsim.device import WatchedResult
from vtasim.graph import ir
from vtasim.graph.accuracy.validity import Sighting, extremes
from vtasim.graph.ir import Array
from vtasim.graph.reference.interpreter import FAULTS, as_tuple, blamed, function_of, require_shape
from vtasim.graph.reference.recurrence import turns
from vtasim.graph.runtime.converts import Converted, converter
from vtasim.graph.runtime.executable import Conversion, Executable, HostStep, Launch, Loop, Step
from vtasim.graph.runtime.report import Account
from vtasim.graph.runtime.residence import Residence


class Run(NamedTuple):
    #: The host's tensors.
    live: dict[str, Array]
    #: Those of the dimensions that vary.
    sizes: dict[str, int]
    account: Account
    seen: Sighting


Action = Callable[[Run], None]


def bound(executable: Executable, residence: Residence, watched: Container[str] | None) -> Action:
    """All the steps. Unless `watched` is None, they show a run those tensors, and saturation."""
    return _Binder(executable, residence, watched).in_turn(executable.steps)


class _Binder:
    def __init__(
        self, executable: Executable, residence: Residence, watched: Container[str] | None
    ) -> None:
        self._slots, self._residence, self._watched = executable.tensors, residence, watched
        self._layers = {layer: place for place, layer in enumerate(executable.layers)}
        self._launches = {launch: place for place, launch in enumerate(executable.launches)}
        last_user = {name: step for step in executable.steps for name in step.tensors}
        #: The host's tensors that no later step needs.
        self._dead_after: dict[Step, list[str]] = {step: [] for step in executable.steps}
        for name in last_user.keys() - executable.outputs.values():
            self._dead_after[last_user[name]] += [] if self._slots[name].layout else [name]

    def in_turn(self, steps: Iterable[Step]) -> Action:
        actions = [(self._action(step), self._dead_after.get(step, ())) for step in steps]

        def take(run: Run) -> None:
            live = run.live
            for action, dead in actions:
                action(run)
                for name in dead:
                    live.pop(name, None)

        return take

    def _action(self, step: Step) -> Action:
        if isinstance(step, Launch):
            return self._launch(step)
        if isinstance(step, Loop):
            return self._loop(step)
        if any(self._slots[name].layout for name in step.tensors):
            return self._conversion(step)
        return self._on_host(step)

    def _loop(self, loop: Loop) -> Action:
        body = self.in_turn(loop.body)

        def repeat(run: Run) -> None:
            for turn in turns(run.live[loop.count], loop.reverse):
                run.live[loop.index] = turn
                body(run)

        return repeat

    def _launch(self, launch: Launch) -> Action:
        start, place = self._residence.run, self._launches[launch]
        note = None if self._watched is None or launch.layers[0].needs_host else self._noter(launch)

        def run_program(run: Run) -> None:
            result = start(launch, run.sizes)
            run.account.add(place, result)
            if note and isinstance(result, WatchedResult):
                note(result.extremes, run.seen)

        return run_program

    def _noter(self, launch: Launch) -> Callable[[Array, Sighting], None]:
        names = [layer.node.output for layer in launch.layers]
        values = [self._slots[name].value for name in names]
        sizes = [math.prod(value.shape) for value in values]
        lowest_counts = np.array([*map(Sighting.minds_lowest, values)])

        def note(rows: Array, seen: Sighting) -> None:
            """Each row has a STORE's index, and how many of its values were highest and lowest."""
            layers = launch.last_stores.searchsorted(rows[:, 0])
            ends = rows[:, 1] + rows[:, 2] * lowest_counts[layers]
            totals = np.bincount(layers, ends, len(names)).astype(np.int64).tolist()
            seen.saturated.update(zip(names, zip(totals, sizes, strict=True), strict=True))

        return note

    def _keeper(self, node: ir.Node) -> Callable[[Run, Sequence[Array]], None]:
        """For the node's results on the host."""
        slots, watched = self._slots, self._watched or ()
        outputs = [(n, slots[n].value, n in watched) for n in node.outputs if not slots[n].layout]

        def keep(run: Run, results: Sequence[Array]) -> None:
            for (name, value, is_watched), result in zip(outputs, results, strict=True):
                require_shape(node, value, result)
                run.live[name] = result
                if is_watched:
                    run.seen.tensors[name] = result

        return keep

    def _on_host(self, step: Conversion | HostStep) -> Action:
        node, place = step.node, self._layers[step.layer]
        function, keep = function_of(node), self._keeper(node)

        def compute(run: Run) -> None:
            start = perf_counter()
            try:
                keep(run, as_tuple(function(*map(run.live.__getitem__, node.inputs))))
            except FAULTS as error:
                raise blamed(node, error) from None
            run.account.host_seconds[place] += perf_counter() - start

        return compute

    def _conversion(self, step: Conversion | HostStep) -> Action:
        node, place, residence = step.node, self._layers[step.layer], self._residence
        try:
            convert = converter(node, self._slots)
        except (ValueError, TypeError, LookupError) as error:
            raise ModelError(f"{node} is malformed ({error}); compile the model again") from None
        regions, keep, note = residence.regions, self._keeper(node), self._saturation_noter(step)
        sources = [(name, regions.get(name)) for name in node.inputs]
        targets = [regions[name] for name in node.outputs if name in regions]
        moved = sum(regions[name].nbytes for name in step.tensors if name in regions)

        def exchange(run: Run) -> None:
            start, live, account = perf_counter(), run.live, run.account
            inputs = [residence.read(region) if region else live[name] for name, region in sources]
            filled = [*map(residence.to_fill, targets)]
            try:
                converted = convert(inputs, filled)
            except FAULTS as error:
                raise blamed(node, error) from None
            for region, packed in zip(targets, filled, strict=True):
                residence.filled(region, packed)
            keep(run, converted.results)
            if converted.saturated:
                account.saturated[place] = converted.saturated
            if note:
                note(converted, [*inputs, *filled], run.seen)
            account.host_bytes[place] = account.host_bytes.get(place, 0) + moved
            account.host_seconds[place] += perf_counter() - start

        return exchange

    def _saturation_noter(
        self, step: Conversion | HostStep
    ) -> Callable[[Converted, Sequence[Array], Sighting], None] | None:
        """It is given the step's inputs, and then the bytes that it filled."""
        node, layer, how = step.node, step.layer.node, ir.quantising(step.node)
        is_exact = layer.precision != ir.INT8 if layer.is_driven else how and how.is_exact
        if self._watched is None or is_exact:
            return None
        names = *node.inputs, *(name for name in node.outputs if self._slots[name].layout)
        slots = [self._slots[name] for name in names]

        def note(converted: Converted, arrays: Sequence[Array], seen: Sighting) -> None:
            for name, slot, packed in zip(names, slots, arrays, strict=True):
                if slot.layout and (layer.is_driven or name not in seen.saturated):
                    ends = converted.extremes.get(name) or extremes(slot.layout.unpack(packed))
                    if layer.is_driven:  # Its buffers count together, as its output.
                        seen.add(layer.output, sum(ends), math.prod(slot.layout.shape))
                    else:
                        seen.note(name, *ends, slot.value)

        return note
