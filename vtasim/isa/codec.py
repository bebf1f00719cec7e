"""Between field values and instruction bits, for one instruction or for whole arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Iterable, Iterator, Mapping

import numpy as np

from vtasim.errors import ProgramError
from vtasim.isa.config import Config
from vtasim.isa.extensions import lacking
from vtasim.isa.fields import INSTRUCTION_BYTES, KINDS, WORD_BITS, Field, kinds, layout
from vtasim.isa.table import EXTRA_FIELDS, Memory, Opcode

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    Bytes = NDArray[np.uint8]
    Column = NDArray[np.int64]
    Words = NDArray[np.uint64]

_EVERY_OPCODE = -1
_EXTRA_NAMES = frozenset(extra.name for extra in EXTRA_FIELDS)


def words_of(insn: Bytes) -> Words:
    """Instructions as `[n, 2]` 64-bit words, sharing their memory."""
    return insn.view("<u8")


def extract(words: Words, field: Field) -> Column:
    """One field of every instruction."""
    if field.width == 0:
        return np.zeros(len(words), np.int64)
    word, shift = divmod(field.offset, WORD_BITS)
    values = words[:, word].view(np.int64) >> shift
    values &= field.mask
    return ((values - field.minimum) & field.mask) + field.minimum if field.signed else values


def deposit(words: Words, name: str, field: Field, values: ArrayLike) -> None:
    """Overwrite one field of every instruction, refusing values that do not fit."""
    column = _checked(name, field, values)
    if field.width:
        word, shift = divmod(field.offset, WORD_BITS)
        half = words[:, word]
        half &= ~np.uint64(field.mask << shift)
        half |= (column & field.mask).astype(np.uint64) << np.uint64(shift)


def _checked(name: str, field: Field, values: ArrayLike) -> Column:
    column = np.asarray(values)
    if column.size:
        if column.dtype.kind not in "biuO":
            raise ProgramError(f"{name} must be a whole number, not {column.dtype}")
        # On short columns, these take a third of the time of min and max.
        _check_range(name, field, int(column.item(column.argmin())))
        _check_range(name, field, int(column.item(column.argmax())))
    return column.astype(np.int64, copy=False)


def _check_range(name: str, field: Field, value: int) -> None:
    if not field.minimum <= value <= field.maximum:
        raise ProgramError(
            f"{name} is {value}, but its {field.width} bits hold {field.minimum} to {field.maximum}"
        )


def _stores_have_no_type(config: Config) -> bool:
    """The oldest encoding has no room for OUT's number, and writes 0 in its place."""
    return layout(config)["memory"]["memory_type"].maximum < Memory.OUT


def _pack_fields(fields: Mapping[str, Field], values: Mapping[str, int], what: str) -> int:
    bits = 0
    for name, value in values.items():
        field = fields.get(name)
        if field is None:
            known = ", ".join(key for key in fields if key != "opcode")
            raise ProgramError(f"{what} has no field {name!r}; it has {known}")
        if not isinstance(value, (int, np.integer, np.bool_)):
            raise ProgramError(f"{name} must be a whole number, not {value!r}")
        if value:  # Most are zero, which fits any field.
            _check_range(name, field, int(value))
            bits |= (int(value) & field.mask) << field.offset
    return bits


def lacks_extension(config: Config, what: str, extension: str | None) -> ProgramError:
    return ProgramError(lacking(config.name, what, extension))


def _require_extensions(config: Config, opcodes: Iterable[int], fields: Iterable[str]) -> None:
    needs = {extra.name: extra.extension for extra in EXTRA_FIELDS if extra.name in fields}
    for opcode in map(Opcode, opcodes):
        if opcode.row.extension:
            needs[opcode.name] = opcode.row.extension
    for what, extension in needs.items():
        if extension not in config.extensions:
            raise lacks_extension(config, what, extension)


def pack(config: Config, opcode: Opcode, values: Mapping[str, int]) -> int:
    """One instruction as a 128-bit number. Fields left out are zero."""
    if opcode.row.extension or not _EXTRA_NAMES.isdisjoint(values):
        _require_extensions(config, [opcode], values)
    values = {**values, "opcode": opcode}
    stores_out = opcode == Opcode.STORE and values.get("memory_type") == Memory.OUT
    if stores_out and _stores_have_no_type(config):
        values["memory_type"] = 0
    return _pack_fields(layout(config)[KINDS[opcode]], values, opcode.name)


def pack_micro_op(config: Config, values: Mapping[str, int]) -> int:
    return _pack_fields(layout(config)["uop"], values, "a micro-op")


def from_numbers(numbers: Iterable[int]) -> Bytes:
    """Instructions from the numbers that `pack` returns."""
    data = bytearray().join(number.to_bytes(INSTRUCTION_BYTES, "little") for number in numbers)
    return np.frombuffer(data, np.uint8).reshape(-1, INSTRUCTION_BYTES)


def as_instructions(insn: ArrayLike) -> Bytes:
    array = np.asarray(insn)
    if array.dtype != np.uint8 or array.shape[1:] != (INSTRUCTION_BYTES,):
        raise ProgramError(
            f"instructions must be uint8 [n, {INSTRUCTION_BYTES}], "
            f"not {array.dtype} {list(array.shape)}"
        )
    return np.ascontiguousarray(array)


def decode(config: Config, insn: ArrayLike) -> dict[str, Column]:
    """A column for each field name. A field is zero in instructions that do not have it."""
    return dict(Columns(config, insn))


class Columns(Mapping[str, "Column"]):
    """What `decode` gives, with each column made only when it is first asked for."""

    def __init__(self, config: Config, insn: ArrayLike) -> None:
        self._config, self._places = config, _places(config)
        self._words = np.asfortranarray(words_of(as_instructions(insn)))
        opcodes = extract(self._words, layout(config)["common"]["opcode"])
        self._made = {"opcode": opcodes}
        self._having: dict[int, Words] = {_EVERY_OPCODE: self._words}

    def __getitem__(self, name: str) -> Column:
        if name not in self._made:
            first, *others = (
                extract(self._of(codes), at) for at, codes in self._places[name].items()
            )
            column = self._made[name] = sum(others, first)
            if name == "memory_type" and _stores_have_no_type(self._config):
                column[(self["opcode"] == Opcode.STORE) & (column == 0)] = Memory.OUT
        return self._made[name]

    def _of(self, opcodes: int) -> Words:
        """The words, with zeros for every instruction whose opcode is not among these bits."""
        if opcodes not in self._having:
            kept = -(opcodes >> self["opcode"] & 1)
            self._having[opcodes] = (self._words.T & kept.view(np.uint64)).T
        return self._having[opcodes]

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@lru_cache(maxsize=256)
def _places(config: Config) -> dict[str, dict[Field, int]]:
    """Each place where a field may lie, with a bit for each opcode that has it there."""
    table = layout(config)
    places = {name: {field: _EVERY_OPCODE} for name, field in table["common"].items()}
    for opcode, kind in kinds(config).items():
        for name, field in table[kind].items():
            by_field = places.setdefault(name, {})
            by_field[field] = by_field.get(field, 0) | 1 << opcode
    return places


def encode(config: Config, columns: Mapping[str, ArrayLike]) -> Bytes:
    """The inverse of `decode`. Columns broadcast, and those left out are zero."""
    table = layout(config)
    _require_extensions(config, [], columns)
    unknown = set(columns) - {name for kind in KINDS.values() for name in table[kind]}
    if unknown:
        raise ProgramError(f"no instruction has a field {min(unknown)!r}")
    arrays = [np.atleast_1d(values) for values in columns.values()]
    if "opcode" not in columns or len({a.shape for a in arrays} - {(1,)}) > 1:
        raise ProgramError("give an opcode column, and the same length to every column")
    given = dict(zip(columns, np.broadcast_arrays(*arrays)))
    opcodes = given["opcode"]
    if not np.isin(opcodes, list(KINDS)).all():
        raise ProgramError(f"opcode must be from 0 to {max(KINDS):d}")
    _require_extensions(config, np.unique(opcodes).tolist(), [])
    if "memory_type" in given and _stores_have_no_type(config):
        stores = (opcodes == Opcode.STORE) & (given["memory_type"] == Memory.OUT)
        given["memory_type"] = np.where(stores, 0, given["memory_type"])
    words = np.zeros((len(opcodes), 2), np.uint64)
    for opcode, kind in kinds(config).items():
        rows = np.flatnonzero(opcodes == opcode)
        chosen = words[rows]
        for name, values in given.items():
            if name in table[kind]:
                deposit(chosen, name, table[kind][name], values[rows])
            elif values[rows].any():
                raise ProgramError(f"{opcode.name} has no field {name!r}")
        words[rows] = chosen
    return words.view(np.uint8)


def encode_micro_ops(
    config: Config, dst: ArrayLike, src: ArrayLike = 0, wgt: ArrayLike = 0
) -> NDArray[np.uint32]:
    """Packs indices into ACC, INP and WGT as 32-bit micro-ops. The three arrays broadcast."""
    bits = np.zeros(1, np.int64)
    for (name, field), values in zip(layout(config)["uop"].items(), (dst, src, wgt)):
        bits = bits | _checked(f"a micro-op's {name}", field, values) << field.offset
    return bits.astype(np.uint32)


def decode_micro_ops(config: Config, micro_ops: ArrayLike) -> dict[str, Column]:
    """Splits 32-bit micro-ops into a column for each of `dst`, `src` and `wgt`."""
    words = np.asarray(micro_ops).astype(np.uint64).reshape(-1, 1)
    return {name: extract(words, field) for name, field in layout(config)["uop"].items()}
