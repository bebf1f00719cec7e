"""TVM's third VTA tutorial: a padded convolution with ReLU, its output channels on two threads.

vtasim bench kernel examples/convolution.py --workload size=28,stride=2
"""

import numpy as np

from vtasim.compiler.lang import kernel


def by_numpy(op, data, weights):
    padded = np.pad(data, [(0, 0), (0, 0), (op.pad, op.pad), (op.pad, op.pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (op.taps, op.taps), axis=(2, 3))
    windows = windows[:, :, :: op.stride, :: op.stride]
    sums = np.einsum("nchwij,ocij->nohw", windows * 1.0, weights * 1.0, optimize=True)
    return (sums.astype(np.int64) >> op.shift).clip(0, 127)


@kernel(reference=by_numpy)
def convolution(k, batch=1, size=14, inputs=256, outputs=256, taps=3, pad=1, stride=1, shift=12):
    out_size = (size + 2 * pad - taps) // stride + 1
    data = k.input("data", (batch, inputs, size, size))
    weights = k.weights("weights", (outputs, inputs, taps, taps))
    out = k.output((batch, outputs, out_size, out_size))
    image = k.split(out.blocks[0]), k.split(out_size, "tile_h"), k.split(out_size, "tile_w")
    channels = k.split(out.blocks[1], "tile_co", threads="threads")
    kh, kw = k.span(taps, "kh"), k.span(taps, "kw")

    for n, h, w, co in k.loop(image, channels, order="channels_first"):
        total = k.acc.zeros(n, co, h, w, buffers="acc_buffers")
        for ci in k.loop(k.split(data.blocks[1], "tile_ci")):
            window = data[n, ci, h * stride + kh - pad, w * stride + kw - pad]
            x = k.inp(window, buffers="load_buffers")
            total += x @ k.wgt(weights[co, ci, kh, kw], buffers="load_buffers").T
        out[n, co, h, w] = (total >> shift).clip(0, 127)
