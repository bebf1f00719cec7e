// The loop of reuse.py: the same instructions, with their fields where another design has them.
#include "vtasim/_native/bindings.h"

namespace vtasim::compiler {
namespace {

// The designs must differ only in their scratchpads. False if some value does not fit.
bool repack(const Design& from, const Design& to, Instructions insn,
            nb::ndarray<uint8_t, nb::shape<-1, 16>, nb::c_contig, nb::device::cpu> results) {
  nb::gil_scoped_release released;
  uint32_t lost = 0;
  for (size_t index = 0; index < std::min(insn.shape(0), results.shape(0)); index++) {
    const Bits bits = Bits::at(insn.data(), index);
    const uint32_t opcode = from.common.opcode.get(bits);
    if (!from.has_opcode(opcode)) return false;
    const Kind format = kOpcodeRows[opcode].kind;
    Bits moved = bits;  // No field of a LOAD or a STORE depends on a scratchpad.
    auto move = [&](const Field& old_place, const Field& new_place) {
      const uint32_t value = old_place.get(bits);
      lost |= value & ~new_place.mask;
      moved.word[new_place.word] |= uint64_t{value} << new_place.shift;
    };
#define VTASIM_MOVE_COMMON(name) move(from.common.name, to.common.name);
#define VTASIM_MOVE_GEMM(name) move(from.gemm.name, to.gemm.name);
#define VTASIM_MOVE_ALU(name) move(from.alu.name, to.alu.name);
#define VTASIM_MOVE_ROWS(name) move(from.rows.name, to.rows.name);
#define VTASIM_MOVE_EXTRA(kind, code, name) if (format == code) move(from.extra.name, to.extra.name);
    if (format == kGemmKind || format == kAluKind || format == kRowsKind) {
      moved = {};
      VTASIM_COMMON_FIELDS(VTASIM_MOVE_COMMON)
      if (format == kGemmKind) { VTASIM_GEMM_FIELDS(VTASIM_MOVE_GEMM) }
      else if (format == kRowsKind) { VTASIM_ROWS_FIELDS(VTASIM_MOVE_ROWS) }
      else { VTASIM_ALU_FIELDS(VTASIM_MOVE_ALU) }
      VTASIM_EXTRA_FIELDS(VTASIM_MOVE_EXTRA)
    }
    std::memcpy(results.data() + index * kInstructionBytes, &moved, kInstructionBytes);
  }
  return !lost;
}

}  // namespace
}  // namespace vtasim::compiler

VTASIM_BINDINGS(reuse, module) { module.def("repack", &vtasim::compiler::repack); }
