"""AutoTVM's log records: reading formats 0.1 and 0.2, and writing 0.2."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vtasim.compiler import Conv2D, Conv2DTranspose, Dense, Operator, Schedule
from vtasim.compiler.schedule import KNOBS, TVM_KNOBS
from vtasim.errors import FileError, VtaError
from vtasim.isa import Config
from vtasim.schedules.records import AUTOTVM, Record, operator_of, schedule_of
from vtasim.timing.parameters import USUAL_CLOCK_HZ

#: How a record's line begins.
OPENINGS = ('{"i":', '{"input":')
#: Each operator's names, that of format 0.2 first.
_CONV2D_NAMES = ("conv2d_packed.vta", "topi_nn_conv2d", "conv2d")
_DENSE_NAMES = ("dense_packed.vta", "topi_nn_dense", "dense")
_TRANSPOSED_NAMES = (
    "conv2d_transpose_packed.vta",
    "topi_nn_conv2d_transpose_nchw",
    "conv2d_transpose",
)
_PADS = ("hpad", "wpad", "hpad_end", "wpad_end")
_DESIGN = re.compile(r"(?:^|_)(?P<batch>\d+)x(?P<block>\d+)(?:x(?P<block_out>\d+))?(?P<rest>_.*)")
#: A model that starts with a simulator, or with no board at all.
_SIMULATED = re.compile(r"t?sim(_|$)|\d")
#: AutoTVM logs a trial that failed as taking this long.
_FAILED_SECONDS = 1e9


class Unsupported(Exception):
    """A sound record that has no counterpart on the other side. Its text is the reason."""


def is_record(values: Mapping[str, Any]) -> bool:
    return "format" not in values and ("input" in values or "i" in values)


def to_record(values: Mapping[str, Any], design: Config | None = None) -> Record:
    """`design` is for a record whose target does not name one."""
    try:
        return _converted(values, design)
    except VtaError as error:
        raise Unsupported(str(error)) from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise FileError("it is not laid out as AutoTVM's records are") from None


def _converted(values: Mapping[str, Any], design: Config | None) -> Record:
    if "input" in values:
        task, entities, result = values["input"], values["config"]["entity"], values["result"]
    else:
        task, entities, result = values["i"], values["i"][5]["e"], values["r"]
    target, name, arguments = task[:3]
    if "-device=vta" not in target:
        raise Unsupported("it is for another target than VTA")
    costs, error_number, _, when = result
    if int(error_number):
        raise Unsupported("its trial failed")
    operator = _operator(name, arguments)
    found = re.search(r"-model=(\S+)", target)
    model = found[1].lower() if found else "unknown"
    config = _design(model, arguments, design)
    # TVM itself applies the entities and never looks at the index, which some logs have wrong.
    knobs = {knob: _knob_value(value) for knob, _, value in entities}
    if not knobs.keys() <= set(TVM_KNOBS):
        raise Unsupported("it has knobs of another template")
    if isinstance(operator, Conv2DTranspose):  # TVM tiles the output, and we tile one phase of it.
        for knob, stride in (("tile_h", operator.hstride), ("tile_w", operator.wstride)):
            knobs[knob] = -(-knobs[knob] // stride)
    seconds = math.fsum(map(float, costs)) / len(costs)
    if not 0 < seconds < _FAILED_SECONDS:
        raise Unsupported("it has no time")
    return Record(
        kind=operator.kind,
        workload=str(operator),
        design=config.name,
        hw_ver=config.hw_ver,
        timing="rtl" if _SIMULATED.match(model) else "pynq",
        backend=AUTOTVM,
        schedule=str(Schedule(**knobs)),
        seconds=seconds,
        time=float(when),
    )


def _knob_value(value: Any) -> Any:
    """A split is a list of extents, of which our knob is the innermost."""
    inner = value[-1] if isinstance(value, list) else value
    return int(inner) if isinstance(inner, str) else inner


def _design(model: str, arguments: Sequence[Any], given: Config | None) -> Config:
    """TVM puts the board and the design in `-model`. Its early versions put only the board."""
    if found := _DESIGN.search(model):
        if found["block_out"] not in (None, found["block"]):
            raise Unsupported(f"its -model={model[:60]} has blocks that are not square")
        return Config.from_name(f"{found['batch']}x{found['block']}{found['rest']}")
    if given is None:
        raise Unsupported(f"its -model={model[:40]} names no design; name it with --config")
    if isinstance(arguments[0], list):  # A packed tensor's last two axes are one tile.
        batch, block = arguments[0][1][-2:]
        if (batch, block) != (given.batch, given.block):
            raise Unsupported(f"its tiles are {batch}x{block}, unlike those of {given.name}")
    return given


def _operator(name: str, arguments: Sequence[Any]) -> Operator:
    """Packed templates take tensors; those of TVM's own tuning scripts take plain sizes."""
    packed = isinstance(arguments[0], list)
    data, kernel = (arguments[0][1], arguments[1][1]) if packed else ([], [])
    if name in _DENSE_NAMES:
        sizes = (
            [data[0] * data[2], data[1] * data[3], kernel[0] * kernel[2]] if packed else arguments
        )
        return Dense(rows=sizes[0], in_features=sizes[1], out_features=sizes[2])
    if name not in (*_CONV2D_NAMES, *_TRANSPOSED_NAMES):
        raise Unsupported(f"its operator is {name[:40]}")
    if packed:
        batch, channels, outputs = data[0] * data[4], data[1] * data[5], kernel[0] * kernel[4]
        (height, width), window, (strides, pads, *rest) = data[2:4], kernel[2:4], arguments[2:]
    elif name in _CONV2D_NAMES:
        batch, channels, height, width, outputs, *window = arguments[:7]
        strides, pads, *rest = arguments[7:]
    else:
        batch, height, width, channels, outputs, *window = arguments[:7]
        pads, strides, *rest = arguments[7:]
    settings = {
        **dict(zip(("hkernel", "wkernel"), window, strict=True)),
        **dict(zip(("hstride", "wstride"), strides, strict=True)),
        **dict(zip(_PADS, pads if len(pads) == 4 else pads * 2, strict=True)),
        "batch": batch,
        "in_filter": channels,
        "out_filter": outputs,
        "height": height,
        "width": width,
    }
    if name in _CONV2D_NAMES:
        return Conv2D(**settings, hdilation=rest[0][0], wdilation=rest[0][1])
    extra = next((value for value in rest if isinstance(value, list)), (0, 0))
    return Conv2DTranspose(**settings, houtput_pad=extra[0], woutput_pad=extra[1])


class _Template(NamedTuple):
    """TVM's task for an operator, and each knob's values in the order that its index counts."""

    name: str
    arguments: list[Any]
    choices: dict[str, list[int]]

    def offers(self, schedule: Schedule) -> bool:
        knobs = vars(schedule)
        return all(knobs[knob] in self.choices.get(knob, [usual]) for knob, usual in KNOBS.items())


def template(operator: Operator, config: Config) -> _Template:
    b, k = config.batch, config.block
    rest: list[Any]
    if type(operator) is Dense:
        name, rest, image = _DENSE_NAMES[0], [None, "int32"], {}
        threads = ["oc_nthread"]
    elif type(operator) is Conv2D and operator.groups == 1:
        name, threads = _CONV2D_NAMES[0], ["oc_nthread", "h_nthread"]
        image = {"tile_h": operator.output_shape[2], "tile_w": operator.output_shape[3]}
        rest = [
            [operator.hstride, operator.wstride],
            [getattr(operator, pad) for pad in _PADS],
            [operator.hdilation, operator.wdilation],
            f"NCHW{b}n{k}c",
            "int32",
        ]
    else:
        raise Unsupported("only dense layers and plain convolutions have TVM's knobs")
    (batch, inputs, *size), (outputs, _, *window) = operator.data_shape, operator.kernel_shape
    if batch % b or inputs % k or outputs % k:
        raise Unsupported("TVM needs a batch and channels that fill whole blocks")
    data = ["TENSOR", [batch // b, inputs // k, *size, b, k], "int8"]
    kernel = ["TENSOR", [outputs // k, inputs // k, *window, k, k], "int8"]
    extents = {"tile_b": batch // b, **image, "tile_ci": inputs // k, "tile_co": outputs // k}
    tiles = {knob: [d for d in range(1, n + 1) if n % d == 0] for knob, n in extents.items()}
    return _Template(name, [data, kernel, *rest], tiles | {knob: [1, 2] for knob in threads})


def to_line(record: Record) -> str:
    """The record in format 0.2."""
    if record.failure:
        raise Unsupported("its trial failed")
    operator, schedule = operator_of(record), schedule_of(record)
    if not operator or not schedule:
        raise Unsupported("this version lacks its operator, or one of its knobs")
    try:
        config = Config.from_name(record.design)
    except VtaError as error:
        raise Unsupported(str(error)) from None
    task = template(operator, config)
    if not task.offers(schedule):
        raise Unsupported("its schedule is beyond TVM's knobs")
    (name, arguments, choices), knobs = task, vars(schedule)
    index = 0
    for knob, offered in reversed(choices.items()):
        index = index * len(offered) + offered.index(knobs[knob])
    entities = [
        [knob, "sp", [-1, knobs[knob]]] if knob.startswith("tile") else [knob, "ot", knobs[knob]]
        for knob in choices
    ]
    # TVM prefers records of its own model, which keeps the RTL's times apart from a board's.
    model = f"{'pynq' if record.timing.startswith('pynq') else 'tsim'}_{config.name}"
    seconds = record.seconds or record.cost / USUAL_CLOCK_HZ
    return json.dumps(
        {
            "input": [f"ext_dev -device=vta -keys=cpu -model={model}", name, arguments, {}],
            "config": {"index": index, "code_hash": None, "entity": entities},
            "result": [[seconds], 0, 0.0, record.time or 0.0],
            "version": 0.2,
            "tvm_version": "vtasim",
        }
    )
