"""How a tile's spans become the lines of ROWS."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence

from vtasim.compiler.errors import KernelError
from vtasim.compiler.lang.indices import Index, Span
from vtasim.compiler.lang.ir import LineShape, Ref
from vtasim.compiler.lang.recorder import whole_number


def shape_of(ref: Ref, along: Sequence[Span], length: int | None, block: int) -> LineShape:
    if not all(isinstance(span, Span) for span in along) or len(set(along)) < len(along):
        raise KernelError("along takes different spans, from k.loop or k.span, and then length=")
    spans, chosen = _several(ref.spans), set(_several(along))
    if missing := chosen - set(spans):
        raise KernelError(f"this tile has no span {names(missing)}; it has {names(ref.spans)}")
    first = next((place for place, span in enumerate(spans) if span in chosen), len(spans))
    end = first + len(chosen)
    if set(spans[first:end]) != chosen:
        raise KernelError(
            f"{names(chosen)} are not neighbours in this tile, so they are not one line; "
            "put them next to each other where the tile is made"
        )
    lanes = 0
    if length is not None:
        if cut := [span for span in along if not span.is_held_whole]:
            raise KernelError(
                f"length needs a span that every tile holds whole, and a loop cuts {names(cut)}; "
                "use k.span(extent)"
            )
        most = math.prod(span.extent for span in along) * block
        what = "length, which must end in the line's last element,"
        lanes = whole_number(what, length, most - block + 1, most) % block
    return LineShape(tuple(spans[:first]), tuple(spans[first:end]), tuple(spans[end:]), lanes)


def require_no_knob(shape: LineShape) -> None:
    moving = (s for span in shape.along for s in span.loop_spans if not s.is_single)
    if cut := [span for span in moving if span.split and isinstance(span.split.tile, str)]:
        raise KernelError(
            f"this reduces over one tile of {names(cut)} only, so the result would change with "
            "the tile's size; use k.span(extent) for that axis"
        )


def for_each_line(ref: Ref, shape: LineShape, kept: Container[Span] = ()) -> Ref:
    """An operand or a starting value, without the spans of one position that are not `kept`."""
    if foreign := set(_several(ref.spans)) - set(shape.across):
        raise KernelError(
            f"each line takes one element, but this tile has the span {names(foreign)}; give one "
            f"with the lines' spans ({names(shape.across)}) or none, or choose other lines"
        )
    indices = (
        Index(tuple(t for t in index.terms if t[0] in kept or not t[0].is_single), index.constant)
        for index in ref.indices
    )
    return Ref(ref.tile, tuple(indices))


def lies_in_order(ref: Ref, spans: Sequence[Span]) -> bool:
    """Whether its elements follow one another as the positions of these spans do."""
    terms = [[term for term in index.terms if not term[0].is_single] for index in ref.indices]
    if [each for each in terms if each] != [[(span, 1)] for span in spans]:
        return False
    if not (ref.tile.whole and ref.tile.source):
        return True
    strides = [
        step for step, each in zip(ref.tile.source.array.strides, terms, strict=True) if each
    ]
    dense = [math.prod(span.extent for span in spans[at + 1 :]) for at in range(len(spans))]
    return strides == dense and all(span.is_held_whole for span in spans[1:])


def names(spans: Iterable[Span]) -> str:
    return ", ".join(sorted(span.name for span in spans)) or "none"


def _several(spans: Iterable[Span]) -> list[Span]:
    return [span for span in spans if not span.is_single]
