"""TVM's second VTA tutorial: a blocked matrix multiply, `a @ b.T`, shifted and clipped.

vtasim bench kernel examples/matmul.py --workload rows=100
"""

from vtasim.compiler.lang import kernel


@kernel(reference=lambda op, a, b: (a @ b.T >> op.shift).clip(-128, 127))
def matmul(k, rows=64, depth=1024, columns=1024, shift=12):
    a = k.input("a", (rows, depth))
    b = k.weights("b", (columns, depth))
    out = k.output((rows, columns))
    row_tiles = k.split(out.blocks[0], "tile_rows")
    column_tiles = k.split(out.blocks[1], "tile_columns")

    for i, j in k.loop(row_tiles, column_tiles, order="order"):
        total = k.acc.zeros(i, j, buffers="acc_buffers")
        for r in k.loop(k.split(a.blocks[1], "tile_depth")):
            x = k.inp(a[i, r], buffers="load_buffers", keep="keep_a")
            w = k.wgt(b[j, r], buffers="load_buffers", keep="keep_b")
            total += x @ w.T
        out[i, j] = (total >> shift).clip(-128, 127)
