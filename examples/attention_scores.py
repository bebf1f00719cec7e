"""The scores of multi-head attention: for each head, the queries times the transposed keys.

vtasim bench kernel examples/attention_scores.py --workload heads=12,tokens=197
"""

from vtasim.compiler.lang import kernel


@kernel(
    reference=lambda op, queries, keys: (queries @ keys.swapaxes(1, 2) >> op.shift).clip(-128, 127)
)
def attention_scores(k, heads=6, tokens=128, depth=64, shift=10):
    queries = k.input("queries", (heads, tokens, depth), blocked=(1, 2))
    keys = k.weights("keys", (heads, tokens, depth), blocked=(1, 2))
    out = k.output((heads, tokens, tokens), blocked=(1, 2))
    rows, columns = k.split(out.blocks[1], "tile_rows"), k.split(out.blocks[2], "tile_columns")

    for head in k.loop(k.split(heads, "tile_heads")):
        for i, j in k.loop(rows, columns, order="order"):
            total = k.acc.zeros(head, i, j, buffers="acc_buffers")
            for r in k.loop(k.split(queries.blocks[2], "tile_depth")):
                q = k.inp(queries[head, i, r], buffers="load_buffers", keep="keep_queries")
                total += q @ k.wgt(keys[head, j, r], buffers="load_buffers", keep="keep_keys").T
            out[head, i, j] = (total >> shift).clip(-128, 127)
