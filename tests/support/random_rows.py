"""Fields and data for ROWS that reach its corners, yet seldom only saturate."""

import random

import numpy as np

from vtasim.isa import Builder, Memory, RowMap, RowReduce, RowSource, rows

_FACTORS = (rows.MOST_FACTOR, rows.MOST_FACTOR + 1, -rows.MOST_FACTOR, -rows.MOST_FACTOR - 1)
_EXPONENTS = (rows.LEAST_EXPONENT, rows.MOST_EXPONENT, -16 * rows.OCTAVE, -rows.OCTAVE, 1023)
_EDGES = (-(1 << 31), (1 << 31) - 1, -1, 0, 1, 2, 1 << 30, *_FACTORS, *_EXPONENTS)
_EDGES += (rows.LEAST_EXPONENT - 1, rows.MOST_EXPONENT + 1, rows.LEAST_WIDE, rows.MOST_WIDE + 1)


def random_values(rng, elements, lanes):
    """int32 `[elements, lanes]`, in stretches of one size. Some hold edge values, or zeros."""

    def by_stretch(choices):
        return rng.choice(choices, elements).repeat(rng.integers(1, 12, elements))[:elements, None]

    bits = by_stretch([0, 2, 6, 8, 11, 13, 14, 15, 16, 17, 20, 24, 25, 32])
    values = rng.integers(-(1 << 31), 1 << 31, (elements, lanes)) >> 32 - bits
    values = np.where(by_stretch([0, 0, 0, 0, 1]), -abs(values), values) * (bits > 0)
    is_edge = rng.random(values.shape) < by_stretch([0, 0, 0, 0.05, 0.5])
    return np.where(is_edge, rng.choice(_EDGES, values.shape), values).astype(np.int32)


def random_codes(chooser, config):
    """Every field of a valid ROWS but its sizes and places."""
    kind = chooser.choice(list(RowMap))
    reductions = [r for r in RowReduce if r != RowReduce.LENGTH]
    if kind in (RowMap.KEEP, RowMap.ADD):
        reductions += [RowReduce.LENGTH] * 2
    anything = chooser.randrange(-(1 << 23), 1 << 23)
    edge = chooser.choice((-(1 << 23), (1 << 23) - 1, -1, 1, *_EXPONENTS))
    return {
        "map": kind,
        "reduce": chooser.choice(reductions),
        "source": chooser.choice((*RowSource, RowSource.EACH)),
        **{flag: chooser.random() < 0.4 for flag in ("negate", "interleaved", "accumulate")},
        "shift": chooser.choice(
            (0, 1, chooser.randrange(25), chooser.randint(30, 33), chooser.randrange(64))
        ),
        "segment_bits": chooser.randrange(16),
        "lanes": chooser.choice((0, chooser.randrange(config.block))),
        "imm": chooser.choice((0, 0, edge, anything, anything >> 9, anything >> 14)),
    }


def parts(fields):
    """How many accumulators a ROWS uses from each field's on. Those with none are left out."""
    lines, reads = fields["lines"], fields["map"] != RowMap.KEEP
    operands = {RowSource.NONE: 0, RowSource.EACH: lines, RowSource.SHARED: 1}[fields["source"]]
    counts = {"base": lines * fields["length"], "operand": operands * reads}
    counts["result"] = lines * (fields["reduce"] != RowReduce.NONE)
    return {name: count for name, count in counts.items() if count}


def random_places(chooser, config, fields, first, room):
    """Places for its parts, apart and often touching, in `room` elements. None if too few."""
    counts = list(parts(fields).items())
    spare = room - sum(count for _, count in counts)
    if spare < 0:
        return None
    # The places that it does not use may be anywhere.
    places = {n: chooser.randrange(config.depth(Memory.ACC)) for n in ("base", "operand", "result")}
    chooser.shuffle(counts)
    for name, count in counts:
        gap = chooser.choice((0, 0, spare, chooser.randint(0, spare)))
        places[name], first, spare = first + gap, first + gap + count, spare - gap
    return places


def faulty_rows(config, seed):
    """A program whose instruction 0 is a ROWS with one fault: "invalid" or "out-of-range"."""
    chooser, depth = random.Random(seed), config.depth(Memory.ACC)
    fields = random_codes(chooser, config)
    fields.update(lines=chooser.randint(2, 4), length=chooser.randint(1, 4))
    fields.update(random_places(chooser, config, fields, 0, depth))
    counts, flaw = parts(fields), chooser.choice(("code", "pair", "beyond", "huge", "overlap"))
    if flaw == "code":
        name, codes = chooser.choice((("map", (5, 7)), ("reduce", (5, 7)), ("source", (3, 3))))
        fields[name] = chooser.randint(*codes)
    elif flaw == "pair":
        kind = chooser.choice((RowMap.MULTIPLY, RowMap.GROW, RowMap.CURVE))
        fields.update(map=kind, reduce=RowReduce.LENGTH)
    elif flaw == "huge":  # The product's low bits are zero.
        fields.update(lines=depth, length=chooser.choice((2, depth)))
    elif flaw == "overlap" and len(counts) > 1:
        # One part starts on the last element of another.
        earlier, later = chooser.sample(list(counts), 2)
        fields[later] = fields[earlier] + counts[earlier] - 1
    else:
        name = chooser.choice([name for name, count in counts.items() if count > 1])
        fields[name] = depth - counts[name] + 1
    build = Builder(config)
    build.rows(**fields)
    build.finish()
    return build.build(), "invalid" if flaw in ("code", "pair") else "out-of-range"
