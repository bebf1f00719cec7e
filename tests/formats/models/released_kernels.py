"""The kernels and operators that vta-model-2-kernels.vta and vta-model-2-registered.vta name."""

import numpy as np

from vtasim.compiler.lang import kernel
from vtasim.graph import KernelCall, register_operator


@kernel
def released_leaky(k, rows, columns, shift):
    x, out = k.input("x", (rows, columns)), k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")):
        values = k.acc(x[i, j])
        out[i, j] = (values >> shift).maximise(values)


@kernel
def released_product(k, rows, depth, columns):
    a, b = k.input("a", (rows, depth)), k.weights("b", (columns, depth))
    out = k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")):
        total = k.acc.zeros(i, j)
        for d in k.loop(k.split(a.blocks[1], "tile_depth")):
            total += k.inp(a[i, d]) @ k.wgt(b[j, d]).T
        out[i, j] = (total >> 9).maximise(-128).minimise(127)


def lower_leaky(node):
    (rows, columns), shift = node.shapes[0], node.attributes["shift"]
    call = released_leaky(rows=rows, columns=columns, shift=shift)
    return KernelCall(call, inputs=["x"], output_scale=node.scales[0])


def lower_product(node):
    (rows, depth), (weights,) = node.shapes[0], node.constants
    step = float(np.abs(weights).max()) / 127
    call = released_product(rows=rows, depth=depth, columns=len(weights))
    integers = np.rint(weights / step).astype(np.int8)
    return KernelCall(call, ["a"], {"b": integers}, node.scales[0] * step * 2**9)


def register():
    register_operator(
        "Leaky", lower_leaky, domain="released", floats=lambda x, shift: np.maximum(x, x / 2**shift)
    )
    register_operator("Product", lower_product, domain="released", floats=lambda a, b: a @ b.T)
