"""The part of a kernel that starts each tile of sums, and applies the epilogue to it."""

from __future__ import annotations

from vtasim.compiler.lang import MAX_SHIFT, AccTile, Index, Outgoing, Span, Tracer
from vtasim.compiler.ops.epilogue import BiasPlan, Epilogue
from vtasim.compiler.ops.leak import leaky


class AluFinisher:
    """It shifts and clips in the accumulator."""

    def __init__(
        self, k: Tracer, epilogue: Epilogue, channels: int, products: int, shape: tuple[int, ...]
    ) -> None:
        self.k, self.epilogue, self.plan = k, epilogue, BiasPlan(epilogue, products)
        bias = k.per_channel("bias", channels, within=self.plan.within, form=self.plan.form)
        self.vectors = {"bias": bias}
        if epilogue.per_channel:
            self.vectors["shifts"] = k.per_channel("shifts", channels, within=(0, MAX_SHIFT))
        if self.plan.could_wrap:
            self.vectors |= {name: k.per_channel(name, channels) for name in ("floors", "ceilings")}
        if epilogue.residual:
            self.scales = k.weights("scales", (channels, k.config.block))
            self.residual = k.input("residual", shape)
        self.table = k.table("table") if epilogue.lookup else None

    def _vector(self, name: str, channel: Index) -> AccTile:
        return self.k.acc(self.vectors[name][channel], whole=True)

    def start(self, channel: Index, spans: tuple[Span, ...]) -> AccTile:
        first = self._vector("bias", channel) if self.plan.starts_tile else 0
        return self.k.acc.full(first, *spans, buffers="acc_buffers")

    def finish(
        self, total: AccTile, channel: Index, where: tuple[Index, ...], started: bool = True
    ) -> AccTile | Outgoing:
        """`started` says that the tile came from `start`, which may have added the bias."""
        k, epilogue, plan = self.k, self.epilogue, self.plan
        if plan.before_shift and not (plan.starts_tile and started):
            total += self._vector("bias", channel)
        if epilogue.per_channel:
            total >>= self._vector("shifts", channel)
        if epilogue.residual:  # Each block of `scales` is a diagonal matrix.
            total += k.inp(self.residual[where]) @ k.wgt(self.scales[channel, 0]).T
        if epilogue.leak:
            total = leaky(total, epilogue.leak, not epilogue.shift) + (1 << epilogue.shift) // 2
        total >>= epilogue.shift
        if plan.could_wrap:
            total.minimise(self._vector("ceilings", channel))
            total.maximise(self._vector("floors", channel))
        if not plan.before_shift:
            total += self._vector("bias", channel)
        total = total.clip(plan.offset + epilogue.clip_min, plan.offset + epilogue.clip_max)
        return total.lookup(self.table) if self.table is not None else total


class StoreFinisher:
    """It leaves all to a requantising store, so the ALU has nothing to do."""

    def __init__(
        self, k: Tracer, epilogue: Epilogue, channels: int, shape: tuple[int, ...]
    ) -> None:
        self.k, self.records, self.residual = k, k.records("records", channels), None
        if epilogue.residual:
            block = k.config.block
            self.scales = k.weights("scales", (self.records.blocks[0] * block, block))
            self.residual = k.input("residual", shape)
        self.table = k.table("table") if epilogue.lookup else None

    def start(self, channel: Index, spans: tuple[Span, ...]) -> AccTile:
        return self.k.acc.zeros(*spans, buffers="acc_buffers")

    def finish(
        self, total: AccTile, channel: Index, where: tuple[Index, ...], started: bool = True
    ) -> AccTile | Outgoing:
        k = self.k
        if self.residual:
            total += k.inp(self.residual[where]) * k.wgt(self.scales[channel, 0])
        result = total.requantise(
            k.requant(self.records[channel], whole=True, buffers="acc_buffers")
        )
        return result.lookup(self.table) if self.table is not None else result


def finisher_for(
    k: Tracer, epilogue: Epilogue, channels: int, products: int, shape: tuple[int, ...]
) -> AluFinisher | StoreFinisher:
    """`products` are summed for each output, and `shape` is the output's."""
    if epilogue.requantise:
        return StoreFinisher(k, epilogue, channels, shape)
    return AluFinisher(k, epilogue, channels, products, shape)


def tile_axes(
    epilogue: Epilogue | None, batch: Span, channels: tuple[Span, ...], image: tuple[Span, ...]
) -> tuple[Span, ...]:
    """A requantising store takes one block of channels, which must then lie together."""
    channels_first = epilogue and epilogue.requantise
    return (*channels, batch, *image) if channels_first else (batch, *channels, *image)
