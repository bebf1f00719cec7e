"""What each value of an array is made from, and the C loops that work that out."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vtasim.graph.export.listing import Buffer, Listing
from vtasim.graph.export.spelling import c_type
from vtasim.graph.export.views import Strided, merged
from vtasim.graph.ir import Shape


@dataclass(frozen=True)
class View(Strided):
    buffer: Buffer


class Formula(NamedTuple):
    """`template` is a C expression with a `{0}` or the like for each operand."""

    template: str
    operands: tuple["Term", ...]
    dtype: np.dtype


#: A string is C already, and a buffer stands for a pointer to it.
Term = View | Formula | Buffer | str
_PRECEDENCE = {"({0} + {1})": 0, "({0} - {1})": 0, "({0} * {1})": 1, "({0} / {1})": 1}


def with_views(term: Term, change: Callable[[View], View]) -> Term:
    if isinstance(term, Formula):
        return term._replace(operands=tuple(with_views(one, change) for one in term.operands))
    return change(term) if isinstance(term, View) else term


def _uses(terms: Sequence[Term], found: Counter[Term]) -> Counter[Term]:
    for term in terms:
        found[term] += 1
        if isinstance(term, Formula) and found[term] == 1:
            _uses(term.operands, found)
    return found


def views_in(*terms: Term) -> list[View]:
    return [term for term in _uses(terms, Counter()) if isinstance(term, View)]


class _Nest:
    """Loops over a shape, and the terms' values within them."""

    def __init__(self, listing: Listing, shape: Shape, terms: Sequence[Term], split: int) -> None:
        """The axes from `split` on are merged only among themselves."""
        self._listing, self._uses = listing, _uses(terms, Counter())
        self._named: dict[Term, str] = {}
        strides = [view.strides for view in views_in(*terms)]
        self.outer = merged(shape[:split], strides)
        self.inner = merged((1,) * split + shape[split:], strides)
        axes = [axis for _, axis in self.outer + self.inner]
        self._counters = {axis: f"i{depth}" for depth, axis in enumerate(axes)}

    def headers(self, axes: list[tuple[int, int]]) -> Iterator[str]:
        for size, axis in axes:
            counter = self._counters[axis]
            yield f"for (ptrdiff_t {counter} = 0; {counter} < {size}; {counter}++)"

    def place(self, view: View) -> str:
        first = view[tuple(self._counters.get(axis, 0) for axis in range(view.rank))]
        return f"{self._listing.name(view.buffer)}[{first.place}]"

    def value(self, term: Term) -> str:
        """What is used twice is worked out once, on a line of its own."""
        if isinstance(term, str):
            return term
        if isinstance(term, Buffer):
            return self._listing.name(term)
        if term in self._named:
            return self._named[term]
        if isinstance(term, View):
            text, dtype = self.place(term), term.buffer.dtype
        else:
            operands = (
                self.value(one) if _needs_brackets(term, at) else self.whole(one)
                for at, one in enumerate(term.operands)
            )
            text, dtype = term.template.format(*operands), term.dtype
        if self._uses[term] > 1:
            name = self._named[term] = f"v{len(self._named)}"
            self._listing.add(f"const {c_type(dtype)} {name} = {_bare(term, text)};")
        return self._named.get(term, text)

    def whole(self, term: Term) -> str:
        """Its value, where it is no operand."""
        text = self.value(term)
        return text if term in self._named else _bare(term, text)


def _needs_brackets(formula: Formula, at: int) -> bool:
    """Whether this operand does. Only the usual rules of arithmetic are relied on."""
    if re.match(r"\w+\(", formula.template):
        return False
    inner = getattr(formula.operands[at], "template", "")
    if formula.template not in _PRECEDENCE or inner not in _PRECEDENCE:
        return True
    return _PRECEDENCE[inner] < _PRECEDENCE[formula.template] + at


def _bare(term: Term, text: str) -> str:
    return text[1:-1] if isinstance(term, Formula) and term.template.startswith("({0} ") else text


def write_loops(
    listing: Listing, shape: Shape, stores: Sequence[tuple[View, Term]], where: Term | None = None
) -> None:
    """At each place, a later store reads what was there before any was made."""
    if 0 in shape:
        return
    targets, terms = zip(*stores, strict=True)
    read = [*terms, *terms] if terms[1:] else terms  # Twice, so that each gets its own line first.
    nest = _Nest(listing, shape, [*targets, *read, where or ""], len(shape))
    with (
        listing.block(*nest.headers(nest.outer)),
        listing.block(f"if ({nest.whole(where)})") if where else contextlib.nullcontext(),
    ):
        for target, value in zip(targets, [*map(nest.whole, terms)], strict=True):
            listing.add(f"{nest.place(target)} = {value};")


def write_calls(
    listing: Listing, function: str, views: Sequence[View], settings: Sequence[str]
) -> None:
    """For each row, a call with where it starts in each view, its length, and the settings."""
    starts = [view[..., 0] for view in views]
    nest = _Nest(listing, starts[0].shape, starts, starts[0].rank)
    with listing.block(*nest.headers(nest.outer)):
        arguments = *(f"&{nest.place(one)}" for one in starts), str(views[0].shape[-1]), *settings
        listing.add(f"{function}({', '.join(arguments)});")


def write_reduction(
    listing: Listing, shape: Shape, target: View, kept: int, first: str, step: Formula
) -> None:
    """Over all but `kept` axes. A `total` starts at `first`, and each `step` gives the next."""
    nest = _Nest(listing, shape, [target, step], kept)
    with listing.block(*nest.headers(nest.outer)):
        listing.add(f"{c_type(step.dtype)} total = {first};")
        with listing.block(*nest.headers(nest.inner)):
            listing.add(f"total = {nest.whole(step)};")
        listing.add(f"{nest.place(target)} = total;")
