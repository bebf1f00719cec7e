"""The kernel of vta-tuning-3.jsonl. If its fingerprint changed, users' logs would seem edited."""

from vtasim.compiler.lang import kernel


@kernel
def stored_product(k, rows=4, depth=32, columns=32):
    a, b = k.input("a", (rows, depth)), k.weights("b", (columns, depth))
    out = k.output((rows, columns))
    for i, j in k.loop(k.split(out.blocks[0], "tile_rows"), k.split(out.blocks[1], "tile_columns")):
        total = k.acc.zeros(i, j)
        for d in k.loop(k.split(a.blocks[1], "tile_depth")):
            total += k.inp(a[i, d]) @ k.wgt(b[j, d]).T
        out[i, j] = ((total + 100_000) >> 12).maximise(0)
