"""Contents for REQUANT that reach its corners, yet seldom only saturate."""

import numpy as np


def random_records(rng, count):
    """Bytes `[count, 16]`, with garbage in every bit that a record ignores."""

    def one_of(*choices):
        return np.choose(rng.integers(len(choices), size=count), choices)

    def below(limit):
        return rng.integers(limit, size=count)

    # A multiplier of few bits makes ties. The shift suits sums of one of the usual sizes.
    multiplier_bits = one_of(1, 2, 8, 24, 24)
    multiplier = one_of(below(1 << multiplier_bits), (1 << multiplier_bits) - 1)
    multiplier <<= below(25 - multiplier_bits) * one_of(0, 1)
    length = np.frexp(multiplier)[1]
    sum_bits = one_of(7, 7, 8, 16, 17, 31, 32)
    suited = np.maximum(length + sum_bits - 7, 0)
    shift = one_of(suited, suited, suited, length, below(64))
    bias = one_of(0, below(64) - 32, (below(1 << 32) - (1 << 31)) >> 32 - sum_bits)

    records = rng.integers(256, size=(count, 16), dtype=np.uint8)
    words = records.view("<u4")
    words[:, 0] = bias.astype(np.uint32)
    words[:, 1] = words[:, 1] & 0xFF000000 | multiplier
    records[:, 8] = records[:, 8] & 0xC0 | shift
    for byte, usual in ((9, 0), (10, 0x80), (11, 0x7F)):  # the zero point and the limits
        records[:, byte] = one_of(usual, usual, usual, records[:, byte])
    return records
