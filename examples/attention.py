"""One head of attention on a design with `rows`: a softmax and then a product, in one launch.

python examples/attention.py
vtasim bench kernel examples/attention.py:softmax --config plus+rows
"""

import numpy as np

from vtasim.compiler.lang import kernel, link
from vtasim.fsim import Fsim
from vtasim.isa import Config, curve_table, execute, requant_records

# The curve has 64 segments of 32 steps, and it doubles every 256 steps.
SEGMENT_BITS, DOUBLING, LAST_SEGMENT = 5, 256, 63
FACTOR_BITS = 16


@kernel
def softmax(k, tokens=100, depth=64, factor=1 << 12):
    """Each row's exponentials, of which the greatest is 127, and the logarithm of their sum."""
    queries, keys = k.input("queries", (tokens, depth)), k.weights("keys", (tokens, depth))
    out = k.output((tokens, tokens))
    logs = k.output((2, tokens, k.config.block), blocked=(1, 2), name="logs")
    powers, ones = k.table("powers"), k.requant(k.records("ones", k.config.block)[0])
    j, r = k.span(out.blocks[1], "j"), k.span(queries.blocks[1], "r")

    for i in k.loop(k.split(out.blocks[0], "tile_rows")):
        scores = k.acc.zeros(i, j, buffers="acc_buffers")
        scores += k.inp(queries[i, r], buffers="load_buffers") @ k.wgt(keys[j, r]).T
        row = scores.along(j, length=tokens)
        top = row.multiply(factor, FACTOR_BITS).max()
        row.curve(powers, SEGMENT_BITS, SEGMENT_BITS, minus=top, plus=LAST_SEGMENT << SEGMENT_BITS)
        log_of_sum = row.multiply(1, shift=8).sum().along().log_peak()
        out[i, j] = scores
        for byte in range(2):
            logs[byte, i, 0] = log_of_sum.requantise(ones, byte)


@kernel
def mix(k, tokens=100, depth=64):
    """The values, weighted by the exponentials, over the sum of those."""
    shares = k.input("shares", (tokens, tokens))
    logs = k.input("logs", (2, tokens, k.config.block), blocked=(1, 2))
    values, out = k.weights("values", (tokens, depth)), k.output((tokens, depth))
    j, c = k.span(shares.blocks[1], "j"), k.span(out.blocks[1], "c")

    for i in k.loop(k.split(out.blocks[0], "tile_rows")):
        total, log_of_sum = k.acc.zeros(i, c, buffers="acc_buffers"), k.acc.zeros(i)
        by_key = k.wgt(values[j, c], transposed=True)
        total += k.inp(shares[i, j], buffers="load_buffers") @ by_key.T
        for byte in range(2):
            log_of_sum += k.inp(logs[byte, i, 0], buffers="load_buffers") * 256**byte
        total.along(c).shrink(log_of_sum)
        out[i, c] = total.clip(-128, 127)


def attention(queries, keys, values, scale, config):
    """`softmax(scale * queries @ keys.T) @ values`, for int8 matrices of one shape."""
    tokens, depth = queries.shape
    factor = round(scale * np.log2(np.e) * DOUBLING * 2**FACTOR_BITS)
    places = (np.arange(LAST_SEGMENT + 2) - LAST_SEGMENT) << SEGMENT_BITS
    heights = np.rint(127 * 256 * np.exp2(places / DOUBLING)).astype(int)
    heights[:2] = 0  # The first segment goes on without end.
    constants = {
        "powers": curve_table(heights[:-1], np.diff(heights))[None],
        "ones": np.frombuffer(requant_records(np.ones(config.block)), np.int8)[None],
    }
    first = softmax(tokens=tokens, depth=depth, factor=factor).compile(config).with_data(constants)
    second = mix(tokens=tokens, depth=depth).compile(config)
    program = link(
        [
            (first, {"queries": "q", "keys": "k", "output": "shares", "logs": "logs"}),
            (second, {"shares": "shares", "logs": "logs", "values": "v", "output": "mixed"}),
        ]
    )
    return execute(Fsim(config), program, {"q": queries, "k": keys, "v": values})[0]["mixed"]


def in_floats(queries, keys, values, scale):
    scores = scale * queries @ keys.T
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True) @ values


if __name__ == "__main__":
    inputs = np.random.default_rng(0).integers(-128, 128, (3, 100, 64))
    error = attention(*inputs, 1e-4, Config.load("plus+rows")) - in_floats(*inputs, 1e-4)
    print(f"The largest error is {abs(error).max():.2f}, in values from -128 to 127.")
