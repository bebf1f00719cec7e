"""fsim's core as a program of its own. `standalone.h` is the other side."""

from tests.support.shared import ROOT
from vtasim._native import design_table

SOURCES = sorted(ROOT.glob("vtasim/fsim/core/*.cpp"))


def standard_input(config, programs):
    def sized(data):
        return b" %d %b" % (len(data), data)

    table = design_table(config)
    words = [len(table), *(word for item in table.items() for word in item), len(programs)]
    parts = [" ".join(map(str, words)).encode()]
    for program in programs:
        parts += [sized(program.insn.tobytes()), b" %d" % len(program.buffers)]
        for buffer in program.buffers:
            data = bytes(buffer.nbytes) if buffer.data is None else buffer.data.tobytes()
            parts.append(b" %d%b" % (buffer.address, sized(data)))
    return b"".join(parts)
