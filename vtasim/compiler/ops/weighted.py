"""What convolutions, transposed convolutions and dense layers have in common."""

from __future__ import annotations

import dataclasses
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vtasim.compiler.lang import MAX_SHIFT, Example, Tracer, WorkloadError, arranged
from vtasim.compiler.ops.built_in import INT8_MAX, INT8_MIN, BuiltIn, fits_accumulator, random_int8
from vtasim.compiler.ops.conv2d_kernel import convolution
from vtasim.compiler.ops.epilogue import BiasPlan, Epilogue
from vtasim.compiler.ops.filters import Shape, room_for_taps
from vtasim.isa import Config, requant_records, scale_weights
from vtasim.isa.tensor import exact_cast

#: The standard deviation of a product of two uniform int8 values, and the one wanted of outputs.
_PRODUCT_SPREAD, _OUTPUT_SPREAD = 256**2 / 12, 22
_TABLE_ENTRIES = 256
_EPILOGUE = [field.name for field in dataclasses.fields(Epilogue)]


@dataclass(frozen=True, kw_only=True)
class Weighted(BuiltIn):
    """Sums of products of `data` and a `kernel`, run as a convolution, then an epilogue.

    With no `epilogue`, it has the benchmark's, with a shift that keeps random data unclipped.
    """

    epilogue: Epilogue | None = None

    # In the operator's text, the epilogue's settings stand among the others.

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [name for name in super()._setting_names() if name != "epilogue"] + _EPILOGUE

    @classmethod
    def _from_settings(cls, values: dict[str, Any]) -> Self:
        if finishing := {name: values.pop(name) for name in _EPILOGUE if name in values}:
            shift = 0 if finishing.get("requantise") else cls(**values)._natural_shift
            values["epilogue"] = Epilogue(**{"shift": shift, **finishing})
        return cls(**values)

    def _shown_settings(self) -> dict[str, Any]:
        shown, plain = super()._shown_settings(), vars(Epilogue())
        finishing = vars(shown.pop("epilogue")) if self.epilogue else {}
        return shown | {n: v for n, v in finishing.items() if v != plain[n] or n == "shift"}

    @property
    @abstractmethod
    def data_shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def kernel_shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def output_shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def sums(self, data: NDArray[np.int8], kernel: NDArray[np.int8]) -> NDArray[np.int32]:
        """The result before the epilogue, by NumPy."""

    @abstractmethod
    def _convolution(self, config: Config) -> Shape:
        """The convolution that runs."""

    @abstractmethod
    def _arrange_kernel(self, config: Config, kernel: NDArray[np.int8]) -> NDArray[np.int8]:
        """That convolution's kernel."""

    def _arrange_channels(self, config: Config, vector: NDArray[Any]) -> NDArray[Any]:
        """A value per output channel, for that convolution's output channels."""
        return vector

    def _room_seen(self, config: Config) -> int:
        return room_for_taps(self._convolution(config), config)

    def define(self, k: Tracer) -> None:
        shape = self._convolution(k.config)
        convolution(k, shape, self._epilogue, self.data_shape, self.output_shape)

    @property
    def _natural_shift(self) -> int:
        """The epilogue's shift where none is given: one that leaves random data unclipped."""
        products = max(1, self.operations / 2 / math.prod(self.output_shape))
        return round(math.log2(_PRODUCT_SPREAD * math.sqrt(products) / _OUTPUT_SPREAD))

    @property
    def _epilogue(self) -> Epilogue:
        return self.epilogue or Epilogue(shift=self._natural_shift)

    def parameters(
        self,
        config: Config,
        kernel: ArrayLike,
        bias: ArrayLike | None = None,
        shifts: ArrayLike | None = None,
        scales: ArrayLike | None = None,
        *,
        multipliers: ArrayLike | None = None,
        zero_point: int = 0,
        table: ArrayLike | None = None,
    ) -> dict[str, NDArray[Any]]:
        """The arrays for the program's constant buffers. The vectors are per channel.

        `table` has the output for each int8 result, indexed as NumPy would: negative ones last.
        Constants with which some int8 data would overflow the accumulator are refused.
        """
        arrays = self._arrays(config, kernel, bias, shifts, scales, multipliers, zero_point, table)
        channels = self.output_shape[1]
        vectors = (np.zeros(channels, int) if v is None else v for v in (bias, shifts, scales))
        self._require_room(config, np.asarray(kernel), *(np.asarray(v, np.int64) for v in vectors))
        return arrays

    def _require_room(self, config: Config, kernel: NDArray[Any], *vectors: NDArray[Any]) -> None:
        products = self._convolution(config).products
        plan, largest = BiasPlan(self._epilogue, products), products * INT8_MIN**2
        if fits_accumulator(*plan.stages(np.array([[-largest], [largest]]), *vectors)):
            return  # Whatever the weights, which take time to add up.
        weights = self._by_output(kernel).reshape(self.output_shape[1], -1)
        up, down = (side(weights, 0).sum(1, np.int64) for side in (np.maximum, np.minimum))
        sums = np.array([up * INT8_MIN + down * INT8_MAX, up * INT8_MAX + down * INT8_MIN])
        if not fits_accumulator(*plan.stages(sums.clip(-largest, largest), *vectors)):
            raise WorkloadError(
                "with this kernel and bias, some data would overflow the 32-bit accumulator; "
                "scale them down, or split the input channels between two layers"
            )

    def _arrays(
        self,
        config: Config,
        kernel: ArrayLike,
        bias: ArrayLike | None,
        shifts: ArrayLike | None = None,
        scales: ArrayLike | None = None,
        multipliers: ArrayLike | None = None,
        zero_point: int = 0,
        table: ArrayLike | None = None,
    ) -> dict[str, NDArray[Any]]:
        epilogue, channels = self._epilogue, self.output_shape[1]
        for name, values, flag in (
            ("shifts", shifts, "per_channel"),
            ("scales", scales, "residual"),
            ("multipliers", multipliers, "requantise"),
            ("table", table, "lookup"),
        ):
            if (values is not None) != getattr(epilogue, flag):
                raise WorkloadError(f"give {name} if, and only if, the epilogue has {flag}=1")

        if zero_point and not epilogue.requantise:
            raise WorkloadError("only an epilogue with requantise=1 has a zero point")

        kernel = _shaped("kernel", kernel, "int8", self.kernel_shape)
        if epilogue.lift and shifts is not None:
            given = np.zeros(channels, np.int32) if bias is None else bias
            given = _shaped("bias", given, "int32", (channels,))
            self._require_lift(kernel, given, _shaped("shifts", shifts, "int32", (channels,)))

        def vector(name: str, values: ArrayLike | None, dtype: str) -> NDArray[Any]:
            values = np.zeros(channels, dtype) if values is None else values
            return self._arrange_channels(config, _shaped(name, values, dtype, (channels,)))

        arrays: dict[str, NDArray[Any]] = {"kernel": self._arrange_kernel(config, kernel)}
        if table is not None:
            arrays["table"] = self._table(table)[None]
        if multipliers is not None:
            if np.shape(multipliers) not in ((), (1,), (channels,)):
                raise WorkloadError(f"give one multiplier, or {channels}: one for each channel")
            ratios = self._arrange_channels(config, np.broadcast_to(multipliers, channels))
            bounds = epilogue.clip_min, epilogue.clip_max
            records = requant_records(ratios, vector("bias", bias, "int32"), zero_point, *bounds)
            arrays["records"] = records.view(np.int8)[None]
            if scales is not None:
                factors = np.pad(vector("scales", scales, "int32"), (0, -channels % config.block))
                arrays["scales"] = scale_weights(factors.reshape(-1, config.block)).reshape(
                    -1, config.block
                )
            return arrays

        amounts = vector("shifts", shifts, "int32")
        if not 0 <= amounts.min() <= amounts.max() <= MAX_SHIFT:
            raise WorkloadError(f"shifts must be from 0 to {MAX_SHIFT}; put the rest in shift")
        plan = BiasPlan(epilogue, self._convolution(config).products)
        vectors = plan.vectors(vector("bias", bias, "int32"), amounts)
        arrays |= {
            name: np.tile(values.astype(np.int32), (config.batch, 1))
            for name, values in vectors.items()
        }
        arrays["bias"] = arranged(arrays["bias"], plan.form)
        if scales is not None:
            diagonal = vector("scales", scales, "int8")
            lanes = np.arange(len(diagonal))[:, None] % config.block == np.arange(config.block)
            arrays["scales"] = diagonal[:, None] * lanes
        return arrays

    def _table(self, table: ArrayLike) -> NDArray[np.int8]:
        return _shaped("table", table, "int8", (_TABLE_ENTRIES,))

    def lifted(self, kernel: NDArray[Any], bias: NDArray[Any], shifts: NDArray[Any]) -> Self:
        """With the epilogue that `Epilogue.lifted` gives for these constants."""
        plain = dataclasses.replace(self._epilogue, lift=0)
        return dataclasses.replace(
            self, epilogue=plain.lifted(self._by_output(kernel), bias, shifts)
        )

    def _by_output(self, kernel: NDArray[np.int8]) -> NDArray[np.int8]:
        """The kernel with its output channels on the first axis."""
        return kernel

    def _require_lift(self, *constants: NDArray[Any]) -> None:
        if self.lifted(*constants) != self:
            raise WorkloadError("these constants do not suit this lift; take it from lifted()")

    def example(self, config: Config, seed: int = 0) -> Example:
        random, epilogue = np.random.default_rng(seed), self._epilogue
        data, kernel = random_int8(random, self.data_shape), random_int8(random, self.kernel_shape)
        bias, constants = epilogue.typical_constants(
            random, self.output_shape[1], self._natural_shift
        )
        inputs: dict[str, Any] = (
            {"residual": random_int8(random, self.output_shape)} if epilogue.residual else {}
        )
        expected = epilogue.reference(self.sums(data, kernel), bias, **constants, **inputs)
        # Random sums stay far from the worst case, for which `parameters` might refuse these.
        parameters = self._arrays(config, kernel, bias, **constants)
        return Example({"data": data, **inputs, **parameters}, expected)


def _shaped(name: str, values: ArrayLike, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    if np.shape(values) != shape:
        raise WorkloadError(f"the {name} must have the shape {shape}, not {np.shape(values)}")
    return exact_cast(values, dtype)
