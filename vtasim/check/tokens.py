"""Findings about tokens themselves, and advice on where to put one."""

from itertools import pairwise

import numpy as np

from vtasim._native import check as native
from vtasim.check.findings import Finding
from vtasim.isa import Program, Unit
from vtasim.isa.codec import extract, words_of
from vtasim.isa.disassembler import describe
from vtasim.isa.fields import layout
from vtasim.isa.table import COMMAND_QUEUE_DEPTH, TOKEN_QUEUE_DEPTH
from vtasim.isa.tokens import TokenQueue, token_queues, units

_DERIVE = "let vtasim.compiler.insert_tokens place them all"
_LISTED = 8


def mention(program: Program, index: int) -> str:
    """Such as "instruction 7 (LOAD INP)"."""
    words = [word for word in describe(program, index).split() if word.isupper() or word == "reset"]
    return f"instruction {index}" + (f" ({' '.join(words)})" if words else "")


def _bits(queue: TokenQueue) -> tuple[str, str]:
    forward = queue.sender < queue.receiver
    return ("push_next", "pop_prev") if forward else ("push_prev", "pop_next")


def _name(unit: int) -> str:
    return Unit(unit).name.lower()


def _tally(queue: TokenQueue) -> str:
    return (
        f"the {_name(queue.sender)}-to-{_name(queue.receiver)} queue has "
        f"{len(queue.pushes):,} pushed and {len(queue.pops):,} popped"
    )


class Tokens:
    """A program's four token queues."""

    def __init__(self, program: Program) -> None:
        self._program = program
        table, words = layout(program.config), words_of(program.insn)
        fields = {**table["common"], "memory_type": table["memory"]["memory_type"]}
        columns = {name: extract(words, field) for name, field in fields.items()}
        self.units = units(columns)
        self.queues = {(int(q.sender), int(q.receiver)): q for q in token_queues(columns)}

    def left_over(self) -> list[Finding]:
        return [self._surplus(q) for q in self.queues.values() if len(q.pushes) > len(q.pops)]

    def _surplus(self, queue: TokenQueue) -> Finding:
        unread = queue.pushes[len(queue.pops) :][:_LISTED].tolist()
        push, pop = _bits(queue)
        return Finding(
            "leftover-token",
            f"nothing pops the token of {mention(self._program, unread[0])}, so the next program "
            f"on a board would: {_tally(queue)}",
            f"set {pop} on the {_name(queue.receiver)} instruction that should wait for it, or "
            f"clear a surplus {push}",
            tuple(unread),
        )

    def deadlock(self, analysis: native.Analysis) -> Finding:
        """One finding that tells what every unit waits for, with the fix for the deepest cause."""
        program = self._program
        story, named, fixes = [], [], []
        for unit, stop in enumerate(analysis.stops):
            if stop.instruction < 0:
                continue
            named.append(stop.instruction)
            waiter, other = mention(program, stop.instruction), _name(stop.neighbour)
            if stop.pushing:
                story.append(
                    f"{waiter} cannot push to {other}, which has {TOKEN_QUEUE_DEPTH} unread"
                )
                fixes.append((1, f"let {other} pop its tokens sooner, or push fewer"))
                continue
            queue = self.queues[stop.neighbour, unit]
            turn = int(np.searchsorted(queue.pops, stop.instruction))
            if turn >= len(queue.pushes):
                story.append(f"{waiter} waits for a token that {other} never sends")
            else:
                sender = int(queue.pushes[turn])
                named.append(sender)
                story.append(f"{waiter} waits for the token of {mention(program, sender)}")
                if sender >= analysis.fetched:
                    fixes.append((2, f"move instruction {sender} ahead of {analysis.fetched}"))
        if analysis.fetched < len(program):
            story.append(
                f"fetch is stopped at instruction {analysis.fetched}, since the "
                f"{_name(self.units[analysis.fetched])} queue holds its {COMMAND_QUEUE_DEPTH}"
            )
        for queue in self.queues.values():
            if len(queue.pops) > len(queue.pushes):
                starved = _first_early_pop(queue)
                push, pop = _bits(queue)
                named.append(starved)
                advice = (
                    f"{_tally(queue)}, and instruction {starved} is the first to pop too early: "
                    f"set {push} on a {_name(queue.sender)} instruction before it, or clear a {pop}"
                )
                fixes.append((0, advice))
        circle = f"they wait in a circle: push each token before it is popped, or {_DERIVE}"
        fix = min(fixes)[1] if fixes else circle
        return Finding("deadlock", "; ".join(story), fix, tuple(dict.fromkeys(named)))

    def ordering(self, first: int, second: int) -> str:
        """How to make instruction `second` wait for instruction `first`, of another unit."""
        path = (int(self.units[first]), int(self.units[second]))
        if path not in self.queues:
            path_through = (path[0], Unit.COMPUTE, path[1])
            (push, pop), _ = (_bits(self.queues[hop]) for hop in pairwise(path_through))
            return (
                f"relay a token through compute: set {push} on {first}, {pop} and {push} on a "
                f"compute instruction between them and {pop} on {second}, or {_DERIVE}"
            )
        queue = self.queues[path]
        push, pop = _bits(queue)
        # Tokens are anonymous: a new push reaches a new pop only if no other is on its way.
        sent, taken = np.searchsorted(queue.pushes, first), np.searchsorted(queue.pops, second)
        if sent == taken and first not in queue.pushes and second not in queue.pops:
            return f"set {push} on instruction {first} and {pop} on instruction {second}"
        return (
            f"have a {pop} at or before instruction {second} take the token of a {push} at or "
            f"after instruction {first} (`vtasim disasm` shows the pairs), or {_DERIVE}"
        )


def _first_early_pop(queue: TokenQueue) -> int:
    """The first pop that stands ahead of its push in the program, or that has none."""
    early = np.flatnonzero(queue.pops[: len(queue.pushes)] < queue.pushes)
    return int(queue.pops[early[0] if len(early) else len(queue.pushes)])
