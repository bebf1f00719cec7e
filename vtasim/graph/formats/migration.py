"""Reading `vta-model-1` and `vta-model-2`, whose nodes have an operator's name and attributes.

The second may hold the first's nodes, if it was saved from a model that was loaded.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vtasim.compiler.operator import OUTPUT
from vtasim.errors import ModelError
from vtasim.graph import ir
from vtasim.graph.accuracy.comparison import TOLERANCE
from vtasim.graph.accuracy.judged import batch_size
from vtasim.graph.accuracy.validity import Validity
from vtasim.graph.formats.released import FUNCTIONS, Released, window_of
from vtasim.graph.gradient.marks import GRADIENTS
from vtasim.graph.ir import Graph, Node
from vtasim.graph.reference import kernels
from vtasim.isa import Config

Attributes = dict[str, Any]
_FIRST, _ = FORMATS = ("vta-model-1", "vta-model-2")
_FORMS: Any = {"Conv": "conv", "ConvTranspose": "transposed", "Dense": "dense", "MatMul": "matmul"}
_MOVES = ("Channels", "Concat", "Reshape", "Transpose", "Upsample")
#: About what a value is, on average, if calibration's peak is 127.
_TYPICAL_STEPS = 40


def upgraded(found: str, document: Attributes, decode: Callable[[Any], Any]) -> Graph:
    values = {name: _value(*value) for name, value in decode(document["values"])}
    graph = Graph(tuple(document["inputs"]), dict(document["outputs"]), [], values)
    graph.constants = dict(decode(document["constants"]))
    computed = values.keys() - {*graph.inputs, *graph.constants}
    has_own_ranges = any(values[name].grid and not values[name].is_on_device for name in computed)
    for entry in document["nodes"]:
        op, attrs = entry.pop("op"), {k: decode(value) for k, value in entry.pop("attrs").items()}
        header = Node(**{key: decode(value) for key, value in entry.items()})
        if found == _FIRST:  # It had host operators of its own, and let infinities saturate.
            header = replace(header, precision=ir.INT8)
            if header.reason and op in FUNCTIONS:
                attrs["function"], op = op, "Released"
            elif op in ("Quantise", "QMatMul", "QScan"):
                attrs["lenient"] = True
            if op == "Quantise" or not (header.reason or op in ("QMatMul", "QScan")):
                values[header.output] = values[header.output]._replace(place=ir.Place.DEVICE)
        # Neither said whether a clip at an end of int8 is the model's own.
        is_int8 = header.precision == ir.INT8 and not header.reason
        if is_int8 and (has_own_ranges or "Clip" in header.label):
            attrs["limits"] = (ir.INT8_MIN, ir.INT8_MAX)
        node = _on_host(op, attrs) if header.reason else _on_vta(op, attrs, header, graph)
        node = node.standing_for(header)
        graph.nodes.append(node.on_host(node.reason) if node.reason else node)
    return graph


def _value(shape: ir.Shape, dtype: str, grid: Any = None, packed: Any = 0, *rest: Any) -> ir.Value:
    place = ir.Place.DEVICE if packed else ir.Place.HOST
    return ir.Value(shape, dtype, grid and ir.Grid(*grid), place, *rest)


def _cell(attrs: Attributes) -> ir.Cell:
    settings = {key: attrs[key] for key in ir.Cell._fields if key in attrs}
    return ir.Cell(**{"kind": "LSTM", **settings})


def _on_host(op: str, attrs: Attributes) -> Node:
    onnx = ir.Onnx(attrs["model"], attrs.get("loops", False)) if "model" in attrs else None
    match op:
        case "Released" if attrs["function"] not in FUNCTIONS:
            return _on_host(attrs.pop("function"), attrs)
        case "Released":
            return ir.Host(Released(attrs.pop("function"), tuple(attrs.items())))
        case "Registered":
            return ir.Call(attrs["kind"], attrs["attributes"], onnx, attrs.get("constants", ()))
        case _ if onnx:
            return ir.Host(onnx)
        case "Quantise":
            given = attrs["shape"], attrs["scales"], attrs.get("zero", 0)
            return ir.Convert(ir.Quantise(*given, "zero" in attrs, "lenient" in attrs))
        case "Dequantise":
            return ir.Convert(ir.Dequantise(**attrs))
        case "Snap":
            return ir.Convert(ir.Snap(ir.Grid(*attrs["grid"])))
        case "Unfold" | "Overlap":
            return ir.Move((ir.Unfold if op == "Unfold" else ir.Overlap)(window_of(**attrs)))
        case "Scan":
            kernel = attrs["kernel"]
            return ir.Scan(_cell(attrs), ir.Product("dense", kernel, np.zeros(len(kernel), "f")))
        case _ if op in _MOVES:
            return ir.Move(getattr(ir, op)(**attrs))
        case _ if op in _FORMS:
            return replace(_product(op, attrs), steps=attrs.get("steps"), is_whole="whole" in attrs)
    function: Any = op.lower()
    if function not in (*ir.ARITHMETIC, "clip", "leak"):
        raise ValueError(f"it has the unknown operator {op!r}")
    bounds = attrs.get("low", -math.inf), attrs.get("high", math.inf)
    return ir.Elementwise(function, activation=ir.Activation(bounds, attrs.get("slope", 0.0)))


def _product(op: str, attrs: Attributes) -> ir.Product:
    kernel, bias = (attrs.get(key, np.zeros(0)) for key in ("kernel", "bias"))
    window = ir.Window()
    if "strides" in attrs:
        window = window_of(**{"window": kernel.shape[2:], **attrs})
    return ir.Product(_FORMS[op], kernel, bias, window, attrs.get("groups", 1))


def _rescale(attrs: Attributes) -> ir.Rescale:
    """All of a bias that could be there to round the result is taken to be."""
    known = {key: attrs[key] for key in ir.Rescale._fields if key in attrs}
    if "multiplier" in attrs:
        known["multipliers"] = np.array(attrs["multiplier"], np.float32)
    shift, leak = attrs.get("shift", 0), attrs.get("leak", 0)
    if "shifts" in attrs:
        known["rounding"] = (1 << attrs["shifts"].astype(np.int64) + (0 if leak else shift)) // 2
    return ir.Rescale.by_shift(shift, leak)._replace(**known)


def _on_vta(op: str, attrs: Attributes, header: Node, graph: Graph) -> Node:
    first, result = graph.shape(header.inputs[0]), graph.shape(header.output)
    lenient, (count, shift) = attrs.get("lenient", False), attrs.get("read_out", (0, 0))
    match op:
        case "QConv" | "QConvTranspose" | "QDense":
            layer = replace(_product(op[1:], attrs), bias=np.zeros(0))
            return replace(layer, rescale=_rescale(attrs), pad_value=attrs.get("pad_value", 0))
        case "QChannels" | "QConcat" | "QUpsample":
            return ir.Move(getattr(ir, op[1:])(**{k: v for k, v in attrs.items() if k != "limits"}))
        case "QMaxPool":
            return ir.Pool("max", window_of(**attrs))
        case "QElementwise" | "QSum" if op == "QElementwise" or header.inputs[1:]:
            return ir.Elementwise("add", attrs["factors"], rescale=_rescale(attrs))
        case "QAveragePool" | "QSum":
            pool = ir.Pool("average", window_of(**attrs), factor=attrs.get("factor", 1))
            return replace(pool, rescale=_rescale(attrs), pad_value=attrs.get("pad_value", 0))
        case "QMatMul":
            fixed = ir.Fixed((attrs["a_scale"], attrs["b_scale"]), attrs["scale"], result, lenient)
            return ir.Product("matmul", rows=fixed, rescale=_rescale(attrs))
        case "QScan":
            fixed = ir.Fixed((attrs["hidden_scale"],), attrs["scale"], first[1:], lenient)
            layer = ir.Product("dense", attrs["kernel"], rows=fixed, rescale=_rescale(attrs))
            return ir.Scan(_cell(attrs), layer)
        case "WideMatMul":
            sizes = math.prod(result[:-2]), result[-2], first[-1], result[-1]
            wide = ir.Wide(attrs["bits"], sizes, count, shift, result, attrs["dtype"])
            return ir.Product("matmul", rows=wide._replace(grids=attrs.get("grids", ())))
        case "WideScan":
            return ir.Scan(_cell(attrs), ir.Product("dense", rows=_by_weights(attrs, first[1:])))
        case "WideLayer":
            layer = _product(attrs["layer"], attrs)
            image = ir.as_image(result if layer.form == "conv" else first)
            pixels = (image[0], *image[2:]) if layer.is_convolution else ()
            return replace(layer, rows=_by_weights(attrs, result)._replace(pixels=pixels))
        case "Kernel":
            return _call(attrs, (*map(graph.shape, header.inputs), result))
    raise ValueError(f"it has the unknown operator {op!r}")


def _by_weights(attrs: Attributes, shape: ir.Shape) -> ir.Wide:
    weights, bits = ir.Operand(*attrs["weights"]), attrs["bits"]
    stack, columns, _ = weights.totals.shape
    sizes = stack, attrs["sizes"][1] * 8 // bits[0], weights.depth, columns
    count, shift = attrs["read_out"]
    wide = ir.Wide(bits, sizes, count, shift, shape, attrs.get("dtype", "float32"), weights=weights)
    if "grid" in attrs:
        return wide._replace(grids=(attrs["grid"],))
    balance = ir.Balance(attrs["balance"], attrs["centres"], attrs["offsets"], False)
    return wide._replace(balance=balance)


def _call(attrs: Attributes, shapes: tuple[ir.Shape, ...]) -> Node:
    """These files hold only a kernel's name."""
    kind, settings, module = attrs["kernel"]
    if not (kernel := kernels.imported(kind, settings)):
        raise ModelError(kernels.missing_source(kind, module))
    buffers, _, scales = zip(*attrs["sources"], (OUTPUT, (), attrs["scale"]), strict=True)
    design = Config.from_name(attrs["design"])
    use = kernels.use_of(kernel, design, attrs["constants"], buffers, shapes, scales)
    return ir.Call("", kernel=use)


def validity(graph: Graph, metadata: Mapping[str, str]) -> Attributes | None:
    """Where such a model holds is found as it runs. A single score's size is told by its range."""
    if GRADIENTS in metadata:  # Its sizes are unknown, and it is all wide.
        return None
    blank = Validity(graph, batch_size(graph), TOLERANCE, None).to_json()
    for node in graph.nodes:
        match node:
            case ir.Convert(ir.Dequantise(shape, scales)) if math.prod(shape) == 1:
                blank["yardsticks"][node.output] = (float(scales.max()) * _TYPICAL_STEPS,) * 2
    return blank
