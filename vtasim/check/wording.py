"""The words for each fault that `accesses.cpp` reports."""

from vtasim._native import check as native
from vtasim.check.findings import Finding
from vtasim.check.tokens import Tokens, mention
from vtasim.isa import AluOp, Memory, Opcode, Program
from vtasim.isa.codec import Columns

_RUNS_IN_A_MESSAGE = 3

# By the fault's code: its kind, what is wrong, and the fix.
_WORDS = {
    "reads-unfinished": (
        "race",
        "{this} reads {place} and does not wait for {other} to write there",
        "{ordering}",
    ),
    "overwrites-unread": (
        "race",
        "{this} writes {place} and does not wait for {other} to read there",
        "{ordering}",
    ),
    "early-finish": ("finish", "{this} does not wait for {other} to write {place}", "{ordering}"),
    "no-finish": (
        "finish",
        "the program has no FINISH, so a board never reports that it is done",
        "end it with a FINISH that waits for the last STORE",
    ),
    "after-finish": (
        "finish",
        "{this} runs after {other} has told the host that the program is done",
        "keep one FINISH, as the last compute instruction",
    ),
    "unwritten": (
        "unwritten",
        "{this} reads {place} before anything has written there, and gets what the last program "
        "left",
        "{filling} first, or correct the indices",
    ),
    "outside-scratchpad": (
        "out-of-range",
        "{this} reaches {place}, and that scratchpad has {depth} elements",
        "lower its {indices}, or use smaller tiles",
    ),
    "outside-dram": (
        "out-of-range",
        "{this} spans {place}, which no one buffer holds",
        "correct its dram_base, sizes or stride; all count elements, not bytes",
    ),
    "unknown-opcode": (
        "invalid",
        "{this} has an unknown opcode",
        "see that the program was encoded for this design, HW_VER and EXTENSIONS",
    ),
    "unknown-alu-opcode": (
        "invalid",
        "{this} has an unknown ALU operation",
        "use one of {operations}",
    ),
    "unknown-memory": (
        "invalid",
        "{this} has a memory type that it cannot move",
        "LOAD takes one of {loadable}, and STORE takes OUT",
    ),
    "invalid-rows": (
        "invalid",
        "{this} has an unknown map, reduce or source, or LENGTH with a map that multiplies",
        "use known codes, and LENGTH only with KEEP or ADD",
    ),
    "overlapping-rows": (
        "out-of-range",
        "{this} uses {place} for two of its lines, operands and results",
        "move its base, operand or result, so that the three lie apart",
    ),
    "unexpected-pads": ("invalid", "{this} pads a memory that takes no pads", "clear its pads"),
    "unknown-micro-ops": (
        "unknown-micro-ops",
        "{this} cannot be checked: {other} fills {place} from memory whose contents are not known",
        "load micro-ops from a buffer that has data, at addresses that no STORE has written",
    ),
    "pynq-stale-out": (
        "pynq",
        "{this} stores {place}, last written by {other}; on the board only GEMM and ALU steps "
        "update what STORE reads",
        "run an ALU ADD of 0 over them before the STORE",
    ),
    "pynq-alu": (
        "pynq",
        "{this} changes {place}; the board has no {operation}",
        "use other ALU operations or a GEMM, or compile for a design with an extension, such as "
        "plus, and load a bitstream of our RTL",
    ),
    "pynq-extension": (
        "pynq",
        "{this} uses an extension, and the published bitstream has none",
        "compile for the design without extensions, or load a bitstream of our RTL",
    ),
    "pynq-acc-8bit": (
        "pynq",
        "{this} fills {place}; the board ignores ACC_8BIT loads",
        "load int32 values as ACC, or load them as INP and multiply by an identity matrix",
    ),
    "pynq-pads": (
        "pynq",
        "{this} pads its load of {place}; the board pads only INP loads",
        "put the zeros in DRAM and clear the pads",
    ),
    "pynq-uop-rows": (
        "pynq",
        "{this} has a y_size other than 1 for {place}; the board always loads one row of micro-ops",
        "use one LOAD for each row, and x_size=0 for none",
    ),
    "pynq-empty-load": (
        "pynq",
        "{this} has x_size=0 and pads; the board writes zeros to {place}, and a simulator nothing",
        "clear its pads, or use y_size=0 to write the zeros everywhere",
    ),
    "pynq-shift": (
        "pynq",
        "{this} shifts {place} by an amount outside -16 to 15; the board keeps its low five bits",
        "split it into several shifts within that range",
    ),
    "pynq-tensor-shift": (
        "pynq",
        "{this} shifts by {place}, which {other} may leave outside -16 to 15; the board keeps "
        "the low five bits",
        "shift by an immediate, or by constants in that range loaded straight into ACC",
    ),
    "pynq-write-distance": (
        "pynq",
        "{this} touches {place} within two steps of writing it; the board would read the old value",
        "reorder its loops so that two other steps come between, or split the instruction",
    ),
}


def explain(program: Program, tokens: Tokens, fault: native.Fault) -> Finding:
    kind, message, fix = _WORDS[fault.code]
    scratchpad = Memory(fault.memory) if fault.memory >= 0 else None
    memory = "DRAM" if scratchpad is None else scratchpad.name
    instructions = tuple(index for index in (fault.instruction, fault.other) if index >= 0)
    words = {
        "this": mention(program, fault.instruction) if fault.instruction >= 0 else "",
        "other": mention(program, fault.other) if fault.other >= 0 else "",
        "place": _place(memory, fault),
        "depth": 0 if scratchpad is None else program.config.depth(scratchpad),
        "loadable": ", ".join(
            m.name for m in Memory if m.row.loader is not None and program.config.has(m)
        ),
        "operations": ", ".join(op.name for op in AluOp if program.config.has(op)),
        "filling": "load it" + (" or reset it with a GEMM" if scratchpad == Memory.ACC else ""),
        "ordering": tokens.ordering(fault.other, fault.instruction) if fix == "{ordering}" else "",
    }
    columns = Columns(program.config, program.insn[fault.instruction :][:1])
    if "{operation}" in message:
        words["operation"] = AluOp(columns["alu_opcode"][0]).name
    if "{indices}" in fix:
        words["indices"] = "base, sizes, loop factors or micro-ops"
        if columns["opcode"][0] == Opcode.ROWS:
            words["indices"] = "base, operand, result, lines or length"
    return Finding(
        kind,
        message.format_map(words),
        fix.format_map(words),
        instructions,
        memory if fault.runs else None,
        tuple(fault.runs),
    )


def _place(memory: str, fault: native.Fault) -> str:
    """Such as "INP[0:8, 12]" or "DRAM[0x1000:0x1040]", with ends excluded as in Python."""
    style, unit = ("#x", "bytes") if memory == "DRAM" else ("d", "elements")
    shown = fault.runs[:_RUNS_IN_A_MESSAGE]
    runs = [f"{a:{style}}" + (f":{b:{style}}" if b > a + 1 else "") for a, b in shown]
    if len(shown) == len(fault.runs):
        return f"{memory}[{', '.join(runs)}]"
    return f"{memory}[{', '.join(runs)}, ...] ({fault.addresses:,} {unit})"
