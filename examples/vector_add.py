"""TVM's first VTA tutorial: the sum of two int32 vectors, of which a store keeps the low bytes.

vtasim bench kernel examples/vector_add.py
"""

from vtasim.compiler.lang import kernel


@kernel(reference=lambda op, a, b: a + b)
def vector_add(k, length=1024):
    shape = (1, length)
    a, b, out = k.input("a", shape, "int32"), k.input("b", shape, "int32"), k.output(shape)
    for i in k.loop(k.split(out.blocks[1], "tile")):
        out[0, i] = k.acc(a[0, i], buffers="buffers") + k.acc(b[0, i])
